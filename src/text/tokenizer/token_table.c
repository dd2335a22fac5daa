#include "text/tokenizer/token_table.h"

#include "common/arithmetic.h"
#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

#define MAX_TABLE_BYTES (64 << 20)

typedef struct entry {
    pln_substring bytes;
    uint32_t id;
    bool is_plain;
} entry;

static pln_status decode_tokens(pln_token_table *table, const pln_tokenizer *tokenizer) {
    for (uint32_t id = 0; id < table->size; id++) {
        PLN_TRY(pln_tokenizer_append_bytes(tokenizer, (int32_t)id, &table->bytes));
        if (table->bytes.size > MAX_TABLE_BYTES)
            return pln_fail(PLN_ERROR_LIMIT, "the tokens stand for more than %d MiB of text",
                            MAX_TABLE_BYTES >> 20);
        table->offsets[id + 1] = table->bytes.size;
        if (pln_tokenizer_is_control(tokenizer, (int32_t)id))
            pln_mask_set(table->control, id);
    }
    return PLN_OK;
}

/* 0 if it is not plain. */
static size_t plain_characters(pln_substring bytes) {
    size_t count = 0;
    for (size_t i = 0; i < bytes.length; i++) {
        const uint8_t byte = (uint8_t)bytes.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\')
            return 0;
        count += (byte & 0xC0) != 0x80;
    }
    bool is_whole = pln_substring_valid_length(bytes) == bytes.length;
    return is_whole && count <= PLN_MAX_PLAIN_CHARACTERS ? count : 0;
}

/* Lists the tokens that are text, and fills the masks of the plain ones. */
static size_t list_tokens(pln_token_table *table, entry *entries) {
    size_t count = 0;
    for (uint32_t id = 0; id < table->size; id++) {
        const pln_substring bytes = pln_token_bytes(table, id);
        if (bytes.length == 0 || pln_mask_has(table->control, id))
            continue;
        const size_t characters = plain_characters(bytes);
        if (characters > 0)
            pln_mask_set(table->plain + characters * table->words, id);
        entries[count++] = (entry){bytes, id, characters > 0};
        table->longest = pln_max(table->longest, bytes.length);
    }
    for (size_t i = table->words; i < (PLN_MAX_PLAIN_CHARACTERS + 1) * table->words; i++)
        table->plain[i] |= table->plain[i - table->words];
    return count;
}

static int compare_entries(const void *a, const void *b) {
    const pln_substring x = ((const entry *)a)->bytes, y = ((const entry *)b)->bytes;
    int order = memcmp(x.data, y.data, pln_min(x.length, y.length));
    return order ? order : (x.length > y.length) - (x.length < y.length);
}

/* How many nodes a token shares with the one before. It always gets a last node of its own, since
 * two tokens can stand for the same bytes. */
static size_t shared_nodes(const entry *entries, size_t index) {
    const pln_substring own = entries[index].bytes, previous = entries[index - (index > 0)].bytes;
    size_t shared = 0;
    while (index > 0 && shared < own.length - 1 && shared < previous.length &&
           own.data[shared] == previous.data[shared])
        shared++;
    return shared;
}

static pln_status build_trie(const pln_token_table *table, const entry *entries, size_t count,
                             pln_token_trie *trie) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i].bytes.length - shared_nodes(entries, i);
    pln_trie_node *nodes = trie->nodes = calloc(total + 1, sizeof *nodes);
    if (!nodes)
        return pln_out_of_memory();
    for (size_t i = 0, at = 0; i < count; i++) {
        const pln_substring bytes = entries[i].bytes;
        for (size_t depth = shared_nodes(entries, i); depth < bytes.length; depth++)
            nodes[at++] =
                (pln_trie_node){.token = depth + 1 < bytes.length ? table->size : entries[i].id,
                                .depth = (uint32_t)depth,
                                .byte = (uint8_t)bytes.data[depth]};
    }
    for (size_t at = total; at-- > 0;) {
        nodes[at].after = (uint32_t)at + 1;
        while (nodes[nodes[at].after].depth > nodes[at].depth)
            nodes[at].after = nodes[nodes[at].after].after;
    }
    for (uint32_t byte = 0, at = 0; byte <= 256; byte++) {
        while (at < total && nodes[at].byte < byte)
            at = nodes[at].after;
        trie->first[byte] = at;
    }
    return PLN_OK;
}

static pln_status build_tries(pln_token_table *table, entry *entries) {
    const size_t count = list_tokens(table, entries);
    qsort(entries, count, sizeof *entries, compare_entries);
    PLN_TRY(build_trie(table, entries, count, &table->all));
    size_t others = 0;
    for (size_t i = 0; i < count; i++)
        if (!entries[i].is_plain)
            entries[others++] = entries[i];
    return build_trie(table, entries, others, &table->not_plain);
}

static pln_status build(pln_token_table *table, const pln_tokenizer *tokenizer) {
    table->size = (uint32_t)pln_tokenizer_size(tokenizer);
    table->words = table->size / 32 + 1;
    table->offsets = calloc(table->size + 1, sizeof *table->offsets);
    table->control = calloc(table->words, sizeof(uint32_t));
    table->plain = calloc((PLN_MAX_PLAIN_CHARACTERS + 1) * table->words, sizeof(uint32_t));
    if (!table->offsets || !table->control || !table->plain)
        return pln_out_of_memory();
    PLN_TRY(decode_tokens(table, tokenizer));
    entry *entries = calloc(table->size + 1, sizeof *entries);
    pln_status status = entries ? build_tries(table, entries) : pln_out_of_memory();
    free(entries);
    return status;
}

pln_status pln_tokenizer_table(const pln_tokenizer *tokenizer, const pln_token_table **table) {
    pln_tokenizer *shared = (pln_tokenizer *)tokenizer;
    *table = atomic_load(&shared->table);
    if (*table)
        return PLN_OK;
    /* Threads that come at once each build one, and all keep the first. */
    pln_token_table *built = calloc(1, sizeof *built), *earlier = NULL;
    pln_status status = built ? build(built, tokenizer) : pln_out_of_memory();
    if (status != PLN_OK || !atomic_compare_exchange_strong(&shared->table, &earlier, built))
        pln_token_table_free(built);
    *table = atomic_load(&shared->table);
    return status;
}

pln_status pln_tokenizer_bytes(const pln_tokenizer *tokenizer, int32_t id, const char **bytes,
                               size_t *length) {
    if (!tokenizer || !bytes || !length)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_tokenizer_bytes: an argument is NULL");
    const pln_token_table *table;
    PLN_TRY(pln_tokenizer_table(tokenizer, &table));
    pln_substring found =
        (uint32_t)id < table->size ? pln_token_bytes(table, (uint32_t)id) : pln_substring_of("");
    *bytes = found.data;
    *length = found.length;
    return PLN_OK;
}
