/* The tokens that can start a match of a term. */
#ifndef PLANISH_TEXT_GRAMMAR_MASK_H
#define PLANISH_TEXT_GRAMMAR_MASK_H

#include "text/grammar/derive.h"
#include "text/tokenizer/token_table.h"

enum { PLN_KEPT_MASKS = 16 };

/* Masks have the table's `words`. */
typedef struct pln_masker {
    const pln_token_table *table;
    uint32_t *markers; /* the tokens that are symbols of their own, and never text */
    uint32_t *mask;    /* the latest */
    uint32_t *path;    /* of a walk: the row at each depth */

    /* Those that took long to make, the oldest giving way. */
    pln_term kept_for[PLN_KEPT_MASKS];
    uint32_t *kept[PLN_KEPT_MASKS];
    size_t kept_count;
} pln_masker;

/* Takes a zeroed masker, which the caller frees whatever this returns. The markers start as the
 * control tokens. */
pln_status pln_masker_start(pln_masker *masker, const pln_tokenizer *tokenizer);
void pln_masker_free(pln_masker *masker);

/* Fills masker->mask. The term is trimmed. */
pln_status pln_masker_fill(pln_masker *masker, pln_terms *terms, pln_term term);

/* For when the terms have been renumbered. */
void pln_masker_forget(pln_masker *masker);

#endif
