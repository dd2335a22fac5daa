/* Regular expressions that open and close the regions of a reply, matched as its text arrives. */
#ifndef PLANISH_TEXT_REPLY_ANCHOR_H
#define PLANISH_TEXT_REPLY_ANCHOR_H

#include "text/reply/transcript.h"

/* It remembers its latest match. Start from {0}, which matches nothing. */
typedef struct pln_anchor {
    pcre2_code *code;
    pcre2_match_data *data;
    pcre2_match_context *context;
    size_t base; /* where the text of the latest match began */
} pln_anchor;

/* In Python's syntax, with a dot that matches anything. */
pln_status pln_anchor_from_pattern(pln_anchor *anchor, const char *pattern);

/* Matches any of some texts, the longest if it can. */
pln_status pln_anchor_from_texts(pln_anchor *anchor, const char *const *texts, size_t count);

void pln_anchor_free(pln_anchor *anchor);

typedef enum pln_sighting {
    PLN_SIGHTING_NONE,
    PLN_SIGHTING_PARTIAL, /* more text may complete it, or lengthen it */
    PLN_SIGHTING_WHOLE,
} pln_sighting;

typedef struct pln_search {
    pln_range text; /* what the pattern can see */
    size_t from;
    bool may_grow;
} pln_search;

pln_status pln_anchor_find(pln_anchor *anchor, const pln_transcript *transcript, pln_search search,
                           pln_sighting *sighting, pln_range *where);

/* Where a named group of the latest match lay, if it took part. */
bool pln_anchor_group(const pln_anchor *anchor, const char *name, pln_range *where);

#endif
