/* The tokens' spellings, by id and by text. */
#ifndef PLANISH_TEXT_TOKENIZER_VOCABULARY_H
#define PLANISH_TEXT_TOKENIZER_VOCABULARY_H

#include "text/tokenizer/substring.h"

#define PLN_MAX_TOKENS (1 << 20)
#define PLN_MAX_TOKEN_BYTES 4096

typedef struct pln_token {
    uint32_t offset; /* of the spelling in the pool; 0 if the id has no token */
    uint16_t length;
    bool control;
} pln_token;

typedef struct pln_vocabulary {
    pln_bytes pool; /* each spelling, between NULs */
    pln_token *tokens;
    int32_t size, capacity;
    int32_t *slots; /* open addressing: an id, or -1 */
    size_t slot_mask;
} pln_vocabulary;

/* Gives `id` a spelling. Only pln_vocabulary_index makes it one that a search finds. */
pln_status pln_vocabulary_set(pln_vocabulary *vocabulary, int64_t id, pln_substring spelling);

/* Indexes the tokens set so far. Call it once. */
pln_status pln_vocabulary_index(pln_vocabulary *vocabulary);

/* The id of an indexed token, or -1. */
int32_t pln_vocabulary_find(const pln_vocabulary *vocabulary, pln_substring spelling);

/* The same, for the token spelt `head` then `tail`. */
int32_t pln_vocabulary_find_joined(const pln_vocabulary *vocabulary, pln_substring head,
                                   pln_substring tail);

/* `data` is NULL if the id has no token. */
pln_substring pln_vocabulary_spelling(const pln_vocabulary *vocabulary, int32_t id);

void pln_vocabulary_free(pln_vocabulary *vocabulary);

#endif
