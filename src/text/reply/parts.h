/* What a parser gives out: it holds back white space that a marker may follow, and text that may be
 * the start of a stop string. */
#ifndef PLANISH_TEXT_REPLY_PARTS_H
#define PLANISH_TEXT_REPLY_PARTS_H

#include "text/reply/setup.h"

/* The text, or the reasoning. */
typedef struct pln_strand {
    pln_bytes held;
    const char *skipped; /* the bytes to drop from what comes next, or NULL */
    bool has_begun;
    bool follows_marker; /* with nothing but white space since */
    bool is_exact;       /* no white space at its end is dropped */
} pln_strand;

/* Start from {0}. */
typedef struct pln_parts {
    pln_strand strands[2]; /* by pln_part_kind */
    const char *gap;       /* the bytes that are dropped before an exact strand, or NULL */
    pln_bytes stops;       /* each ends with a NUL */
    bool has_stopped;
    size_t calls;
    pln_bytes list;    /* of pln_reply_part, whose texts are yet to be pointed at */
    pln_bytes strings; /* theirs, in order */
} pln_parts;

pln_status pln_parts_start(pln_parts *parts, const pln_reply_setup *setup);
void pln_parts_free(pln_parts *parts);

pln_status pln_parts_add_text(pln_parts *parts, pln_part_kind kind, pln_substring text);
pln_status pln_parts_add_call(pln_parts *parts, const char *name, const char *id,
                              pln_substring arguments);

/* At a marker, and at the end of the reply. */
pln_status pln_parts_break(pln_parts *parts);
pln_status pln_parts_flush(pln_parts *parts);

/* Lends the parts added since the list was last cleared. */
void pln_parts_lend(pln_parts *parts, const pln_reply_part **list, size_t *count);
void pln_parts_clear(pln_parts *parts);

#endif
