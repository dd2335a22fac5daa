#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>

static pln_status make_room_for(pln_vocabulary *vocabulary, int32_t id) {
    if (id < vocabulary->capacity)
        return PLN_OK;
    int32_t capacity = 2 * id + 256;
    pln_token *tokens = realloc(vocabulary->tokens, (size_t)capacity * sizeof *tokens);
    if (!tokens)
        return pln_out_of_memory();
    memset(tokens + vocabulary->capacity, 0,
           (size_t)(capacity - vocabulary->capacity) * sizeof *tokens);
    vocabulary->tokens = tokens;
    vocabulary->capacity = capacity;
    return PLN_OK;
}

pln_status pln_vocabulary_set(pln_vocabulary *vocabulary, int64_t id, pln_substring spelling) {
    if (id < 0 || id >= PLN_MAX_TOKENS)
        return pln_fail(PLN_ERROR_LIMIT, "token id %lld is not between 0 and %d", (long long)id,
                        PLN_MAX_TOKENS - 1);
    if (spelling.length > PLN_MAX_TOKEN_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "token %d is longer than %d bytes", (int)id,
                        PLN_MAX_TOKEN_BYTES);
    if (pln_substring_valid_length(spelling) < spelling.length)
        return pln_fail(PLN_ERROR_FORMAT, "token %d is not valid UTF-8", (int)id);
    if (vocabulary->pool.size > INT32_MAX)
        return pln_fail(PLN_ERROR_LIMIT, "the vocabulary is larger than 2 GiB");

    PLN_TRY(make_room_for(vocabulary, (int32_t)id));
    if (vocabulary->pool.size == 0)
        PLN_TRY(pln_bytes_append(&vocabulary->pool, "", 1));
    uint32_t offset = (uint32_t)vocabulary->pool.size;
    PLN_TRY(pln_substring_append(&vocabulary->pool, spelling));
    PLN_TRY(pln_bytes_append(&vocabulary->pool, "", 1));
    vocabulary->tokens[id] = (pln_token){.offset = offset, .length = (uint16_t)spelling.length};
    if (id >= vocabulary->size)
        vocabulary->size = (int32_t)id + 1;
    return PLN_OK;
}

static uint64_t hash_more(uint64_t hash, pln_substring text) {
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001B3;
    return hash;
}

/* The slot that holds this spelling, or the empty one where it belongs. The table's address seeds
 * the hash, so that no file can be made to collide everywhere. */
static size_t slot_of(const pln_vocabulary *vocabulary, pln_substring head, pln_substring tail) {
    uint64_t hash = hash_more(hash_more((uintptr_t)vocabulary->slots, head), tail);
    for (size_t slot = (hash * 0x9E3779B97F4A7C15) >> 32;; slot++) {
        slot &= vocabulary->slot_mask;
        if (vocabulary->slots[slot] < 0)
            return slot;
        pln_substring held = pln_vocabulary_spelling(vocabulary, vocabulary->slots[slot]);
        if (held.data && held.length == head.length + tail.length &&
            pln_substring_starts_with(held, head) &&
            memcmp(held.data + head.length, tail.data, tail.length) == 0)
            return slot;
    }
}

pln_status pln_vocabulary_index(pln_vocabulary *vocabulary) {
    if (vocabulary->size == 0)
        return pln_fail(PLN_ERROR_FORMAT, "the vocabulary is empty");
    size_t count = 16;
    while (count < 2 * (size_t)vocabulary->size)
        count *= 2;
    vocabulary->slots = malloc(count * sizeof *vocabulary->slots);
    if (!vocabulary->slots)
        return pln_out_of_memory();
    memset(vocabulary->slots, -1, count * sizeof *vocabulary->slots);
    vocabulary->slot_mask = count - 1;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        pln_substring spelling = pln_vocabulary_spelling(vocabulary, id);
        if (spelling.data)
            vocabulary->slots[slot_of(vocabulary, spelling, pln_substring_of(""))] = id;
    }
    return PLN_OK;
}

int32_t pln_vocabulary_find_joined(const pln_vocabulary *vocabulary, pln_substring head,
                                   pln_substring tail) {
    if (head.length + tail.length > PLN_MAX_TOKEN_BYTES)
        return -1;
    return vocabulary->slots[slot_of(vocabulary, head, tail)];
}

int32_t pln_vocabulary_find(const pln_vocabulary *vocabulary, pln_substring spelling) {
    return pln_vocabulary_find_joined(vocabulary, spelling, pln_substring_of(""));
}

pln_substring pln_vocabulary_spelling(const pln_vocabulary *vocabulary, int32_t id) {
    if (id < 0 || id >= vocabulary->size || vocabulary->tokens[id].offset == 0)
        return (pln_substring){0};
    const pln_token *token = &vocabulary->tokens[id];
    return (pln_substring){vocabulary->pool.data + token->offset, token->length};
}

void pln_vocabulary_free(pln_vocabulary *vocabulary) {
    pln_bytes_free(&vocabulary->pool);
    free(vocabulary->tokens);
    free(vocabulary->slots);
}
