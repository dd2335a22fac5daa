/* Lists whose entries all differ, which no regular expression describes.
 *
 * A PLN_TERM_DISTINCT is an entry on its way, and all the entries after it. Once its text is known,
 * the next may be any other. But a derivative serves many symbols and cannot note which it was, or
 * a mask would make a term for every token. So whoever accepts a symbol calls pln_term_witness, and
 * until then a term whose entry has ended allows only what is safe whatever that entry was. A token
 * may thus end an entry and open the next, but go no further. */
#ifndef PLANISH_TEXT_GRAMMAR_DISTINCT_H
#define PLANISH_TEXT_GRAMMAR_DISTINCT_H

#include "text/grammar/term.h"

typedef struct pln_distinct {
    pln_term texts;   /* what an entry may start with. It holds no rule, nor the empty text */
    pln_term rest;    /* of each entry, which may repeat */
    pln_term between; /* entries */
    pln_term quote;   /* what a text may open with */
    uint32_t least, most;
} pln_distinct;

/* One entry or more. */
pln_term pln_term_distinct(pln_terms *terms, pln_distinct list);

/* Tells a derivative which symbol it was taken by. */
pln_term pln_term_witness(pln_terms *terms, pln_term term, uint32_t symbol);

#endif
