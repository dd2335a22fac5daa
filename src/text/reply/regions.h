/* The kinds of region that a reply can have: from a dialect, or from a response template. */
#ifndef PLANISH_TEXT_REPLY_REGIONS_H
#define PLANISH_TEXT_REPLY_REGIONS_H

#include "text/reply/anchor.h"
#include "text/reply/setup.h"

enum { PLN_MAX_REGIONS = 16 };

typedef enum pln_region_role {
    PLN_REGION_DROPPED,
    PLN_REGION_TEXT,
    PLN_REGION_REASONING,
    PLN_REGION_CALLS,
} pln_region_role;

typedef struct pln_region {
    pln_region_role role;
    pln_anchor open, close;
    bool ends_at_next;     /* `close` is the next one's opening */
    const pln_json *field; /* of the response template; else NULL */
} pln_region;

/* The first holds whatever is in no other, and has no opening. Regions do not nest. */
typedef struct pln_regions {
    pln_region all[PLN_MAX_REGIONS];
    size_t count;
    pln_anchor turn_start; /* a response template's: what precedes a reply in the prompt */
} pln_regions;

/* Takes a zeroed struct, which the caller frees whatever this returns. */
pln_status pln_regions_start(pln_regions *regions, const pln_reply_setup *setup);
void pln_regions_free(pln_regions *regions);

#endif
