/* Added tokens: spellings that are found in the text whole, before anything splits it. */
#ifndef PLANISH_TEXT_TOKENIZER_ADDED_H
#define PLANISH_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/substring.h"
#include "text/tokenizer/tokenizer.h"

typedef struct pln_added_token {
    int32_t id;
    bool control;
    bool normalized;     /* looked for after the normaliser, not before */
    bool single_word;    /* only where no word character touches it */
    bool lstrip, rstrip; /* takes the white space on that side with it */
} pln_added_token;

/* A trie over the spellings' bytes. Start from {0}. */
typedef struct pln_added_set {
    int32_t first[256]; /* the node for each first byte, or 0 */
    pln_bytes nodes;
    size_t tokens, bytes; /* inserted so far */
} pln_added_set;

/* Which tokens a search sees. */
typedef bool pln_added_filter(const pln_added_token *token);

pln_status pln_added_insert(pln_added_set *set, pln_substring spelling, pln_added_token token);

/* The first token at or after `from`, the longest if several start there, or NULL. */
const pln_added_token *pln_added_next(const pln_added_set *set, pln_added_filter *sees,
                                      pln_substring text, size_t from, pln_range *where);

/* The token with just this spelling, or NULL. */
const pln_added_token *pln_added_find(const pln_added_set *set, pln_substring spelling);

/* Applies the token's own rules to a match in valid UTF-8: widens it, though not below `floor`, or
 * returns false if it does not count there. */
bool pln_added_claim(const pln_added_token *token, pln_substring text, size_t floor,
                     pln_range *where);

void pln_added_free(pln_added_set *set);

#endif
