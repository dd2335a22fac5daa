/* The bytes that each token stands for, by id and as tries, for those who must know which tokens
 * fit somewhere. A tokenizer builds its table when first asked.
 *
 * Most tokens are plain: a few whole characters that a JSON string can hold unescaped. Where any
 * such text fits, a ready mask covers them all, and only the few others need to be tried. */
#ifndef PLANISH_TEXT_TOKENIZER_TOKEN_TABLE_H
#define PLANISH_TEXT_TOKENIZER_TOKEN_TABLE_H

#include "text/tokenizer/substring.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

#define PLN_MAX_PLAIN_CHARACTERS 32

/* A trie is laid out in the order of a walk, so that its walk reads memory forwards. */
typedef struct pln_trie_node {
    uint32_t token; /* that ends here; or the table's size */
    uint32_t after; /* the first node that is not below this one */
    uint32_t depth : 24, byte : 8;
} pln_trie_node;

typedef struct pln_token_trie {
    pln_trie_node *nodes;
    uint32_t first[257]; /* where the tokens that start with each byte begin */
} pln_token_trie;

typedef struct pln_token_table {
    uint32_t size;
    size_t words;   /* in a mask, with a spare bit for `size` itself */
    size_t longest; /* token, in bytes */
    pln_bytes bytes;
    size_t *offsets; /* size + 1 of them */

    uint32_t *control; /* a mask of the tokens that are not text, and are in neither trie */
    uint32_t *plain;   /* masks of the plain tokens with at most 0, 1, 2... characters */
    pln_token_trie all, not_plain;
} pln_token_table;

/* Lends the table for as long as the tokenizer lives. */
pln_status pln_tokenizer_table(const pln_tokenizer *tokenizer, const pln_token_table **table);

/* Here, so that the tokenizer can free its table without depending on how one is built. */
static inline void pln_token_table_free(pln_token_table *table) {
    if (!table)
        return;
    pln_bytes_free(&table->bytes);
    free(table->offsets);
    free(table->control);
    free(table->plain);
    free(table->all.nodes);
    free(table->not_plain.nodes);
    free(table);
}

static inline pln_substring pln_token_bytes(const pln_token_table *table, uint32_t id) {
    return pln_substring_cut(pln_substring_of_buffer(&table->bytes), table->offsets[id],
                             table->offsets[id + 1]);
}

static inline void pln_mask_set(uint32_t *mask, uint32_t id) {
    mask[id / 32] |= 1u << id % 32;
}

static inline bool pln_mask_has(const uint32_t *mask, uint32_t id) {
    return mask[id / 32] >> id % 32 & 1;
}

#endif
