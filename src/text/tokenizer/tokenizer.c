#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

#define MAX_NAMES 256
#define MAX_NORMALIZING_BYTES (8 << 20)

pln_tokenizer *pln_tokenizer_new(void) {
    pln_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return NULL;
    atomic_init(&tokenizer->owners, 1);
    return tokenizer;
}

pln_tokenizer *pln_tokenizer_retain(const pln_tokenizer *tokenizer) {
    pln_tokenizer *shared = (pln_tokenizer *)tokenizer;
    atomic_fetch_add(&shared->owners, 1);
    return shared;
}

void pln_tokenizer_free(pln_tokenizer *tokenizer) {
    if (!tokenizer || atomic_fetch_sub(&tokenizer->owners, 1) > 1)
        return;
    pln_vocabulary_free(&tokenizer->vocabulary);
    pln_added_free(&tokenizer->added);
    pln_added_free(&tokenizer->added_normalized);
    pln_normalizer_free(&tokenizer->normalizer);
    pln_splitter_free(&tokenizer->splitter);
    pln_bpe_free(&tokenizer->bpe);
    pln_unigram_free(&tokenizer->unigram);
    pln_bytes_free(&tokenizer->names);
    pln_bytes_free(&tokenizer->pair);
    pln_bytes_free(&tokenizer->opening);
    pln_bytes_free(&tokenizer->closing);
    pln_token_table_free(tokenizer->table);
    free(tokenizer);
}

pln_status pln_tokenizer_add_token(pln_tokenizer *tokenizer, pln_added_token token,
                                   pln_normalize_scratch *scratch) {
    pln_substring spelling = pln_vocabulary_spelling(&tokenizer->vocabulary, token.id);
    tokenizer->vocabulary.tokens[token.id].control = token.control;
    PLN_TRY(pln_added_insert(&tokenizer->added, spelling, token));
    if (!token.normalized)
        return PLN_OK;
    PLN_TRY(pln_normalize_text(&tokenizer->normalizer, scratch, &spelling));
    if (scratch->work > MAX_NORMALIZING_BYTES)
        return pln_fail(PLN_ERROR_LIMIT,
                        "normalising the added tokens goes over more than %d bytes",
                        MAX_NORMALIZING_BYTES);
    return pln_added_insert(&tokenizer->added_normalized, spelling, token);
}

int32_t pln_tokenizer_size(const pln_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->vocabulary.size : 0;
}

int32_t pln_tokenizer_find(const pln_tokenizer *tokenizer, const char *token) {
    if (!tokenizer || !token)
        return -1;
    const pln_added_token *added = pln_added_find(&tokenizer->added, pln_substring_of(token));
    return added ? added->id : pln_vocabulary_find(&tokenizer->vocabulary, pln_substring_of(token));
}

const pln_token_name *pln_tokenizer_names(const pln_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->names.size / sizeof(pln_token_name);
    return (const pln_token_name *)tokenizer->names.data;
}

static pln_token_name *find_name(const pln_tokenizer *tokenizer, const char *name) {
    pln_token_name *names = (pln_token_name *)tokenizer->names.data;
    for (size_t i = 0; i < tokenizer->names.size / sizeof *names; i++)
        if (strcmp(names[i].name, name) == 0)
            return &names[i];
    return NULL;
}

int32_t pln_tokenizer_named(const pln_tokenizer *tokenizer, const char *name) {
    const pln_token_name *found = find_name(tokenizer, name);
    return found ? found->id : -1;
}

pln_status pln_tokenizer_name(pln_tokenizer *tokenizer, const char *name, int32_t id) {
    pln_token_name entry = {.id = id}, *known = find_name(tokenizer, name);
    if (id < 0)
        return PLN_OK;
    if (known) {
        known->id = id;
        return PLN_OK;
    }
    if (strlen(name) >= sizeof entry.name || tokenizer->names.size == MAX_NAMES * sizeof entry)
        return pln_fail(PLN_ERROR_LIMIT, "tokens have more than %d names, or one of over %zu bytes",
                        MAX_NAMES, sizeof entry.name - 1);
    memcpy(entry.name, name, strlen(name) + 1);
    return pln_bytes_append(&tokenizer->names, &entry, sizeof entry);
}

const pln_pair_piece *pln_tokenizer_pair(const pln_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->pair.size / sizeof(pln_pair_piece);
    return (const pln_pair_piece *)tokenizer->pair.data;
}

pln_status pln_tokenizer_set_pair(pln_tokenizer *tokenizer, int32_t cls, int32_t sep,
                                  bool is_roberta) {
    const pln_pair_piece first[] = {{cls, 0}, {PLN_FIRST_TEXT, 0}, {sep, 0}, {sep, 0}};
    const pln_pair_piece second[] = {{PLN_SECOND_TEXT, !is_roberta}, {sep, !is_roberta}};
    PLN_TRY(pln_bytes_append(&tokenizer->pair, first, (is_roberta ? 4 : 3) * sizeof *first));
    return pln_bytes_append(&tokenizer->pair, second, sizeof second);
}

const char *pln_tokenizer_spelling(const pln_tokenizer *tokenizer, int32_t id) {
    return pln_vocabulary_spelling(&tokenizer->vocabulary, id).data;
}

bool pln_tokenizer_is_control(const pln_tokenizer *tokenizer, int32_t id) {
    return tokenizer && id >= 0 && id < tokenizer->vocabulary.size &&
           tokenizer->vocabulary.tokens[id].control;
}

size_t pln_tokenizer_opening_count(const pln_tokenizer *tokenizer) {
    return tokenizer->opening.size / sizeof(int32_t);
}

size_t pln_tokenizer_closing_count(const pln_tokenizer *tokenizer) {
    return tokenizer->closing.size / sizeof(int32_t);
}

pln_status pln_tokenizer_lowercase_first(pln_tokenizer *tokenizer) {
    pln_normalizer *normalizer = &tokenizer->normalizer;
    pln_normalize_step step = {.kind = PLN_NORMALIZE_LOWERCASE};
    PLN_TRY(pln_normalizer_add(normalizer, step));
    memmove(normalizer->steps + 1, normalizer->steps,
            (size_t)(normalizer->count - 1) * sizeof step);
    normalizer->steps[0] = step;
    return PLN_OK;
}

pln_status pln_tokenizer_check_reserved(const uint64_t *reserved, size_t size) {
    for (size_t i = 0; i < size / sizeof *reserved; i++)
        if (reserved[i] != 0)
            return pln_fail(PLN_ERROR_ARGUMENT, "the options' reserved fields must be zero");
    return PLN_OK;
}
