/* A word is a linked list of symbols, and a queue holds the merges open to it, so that time keeps
 * in step with length however few spaces a text has. */
#include "text/tokenizer/word.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct symbol {
    int32_t id; /* -1 once merged into its left neighbour */
    int32_t previous, next;
    int32_t result; /* of merging with `next`, or -1 */
    uint32_t rank;  /* of that merge */
} symbol;

/* A queued merge: the rank above the left symbol's index, so that ties go leftmost first. */
typedef uint64_t candidate;

pln_status pln_bpe_prepare(pln_bpe *bpe, const pln_vocabulary *vocabulary, size_t merge_count) {
    if (merge_count > PLN_MAX_MERGES)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d merges", PLN_MAX_MERGES);
    size_t slots = 16;
    while (slots < merge_count + merge_count / 2)
        slots *= 2;
    bpe->merges = malloc(slots * sizeof *bpe->merges);
    if (!bpe->merges)
        return pln_out_of_memory();
    memset(bpe->merges, -1, slots * sizeof *bpe->merges);
    bpe->merge_mask = slots - 1;

    char text[8];
    for (int32_t character = 0; character < PLN_BYTE_CHARACTERS; character++) {
        size_t length = (size_t)utf8proc_encode_char(character, (uint8_t *)text);
        bpe->character_ids[character] =
            pln_vocabulary_find(vocabulary, (pln_substring){text, length});
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        snprintf(text, sizeof text, "<0x%02X>", byte);
        bpe->byte_ids[byte] = pln_vocabulary_find(vocabulary, pln_substring_of(text));
    }
    return PLN_OK;
}

/* The slot that holds this pair, or the empty one where it belongs. */
static pln_merge *merge_slot(const pln_bpe *bpe, int32_t left, int32_t right) {
    uint64_t key = ((uint64_t)left << 24 | (uint64_t)right) ^ (uintptr_t)bpe->merges;
    for (size_t slot = (key * 0x9E3779B97F4A7C15) >> 40;; slot++) {
        pln_merge *merge = &bpe->merges[slot & bpe->merge_mask];
        if (merge->left < 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}

pln_status pln_bpe_add_merge(pln_bpe *bpe, const pln_vocabulary *vocabulary, pln_substring left,
                             pln_substring right) {
    pln_merge merge = {.left = pln_vocabulary_find(vocabulary, left),
                       .right = pln_vocabulary_find(vocabulary, right),
                       .result = pln_vocabulary_find_joined(vocabulary, left, right),
                       .rank = bpe->merge_count++};
    if (merge.left < 0 || merge.right < 0 || merge.result < 0)
        return pln_fail(PLN_ERROR_FORMAT, "merge %u has a token that is not in the vocabulary",
                        merge.rank);
    *merge_slot(bpe, merge.left, merge.right) = merge;
    return PLN_OK;
}

pln_status pln_bpe_add_merge_line(pln_bpe *bpe, const pln_vocabulary *vocabulary,
                                  pln_substring line) {
    if (pln_substring_starts_with(line, pln_substring_of("#version")))
        return PLN_OK;
    const char *space = memchr(line.data, ' ', line.length);
    if (!space)
        return pln_fail(PLN_ERROR_FORMAT, "merge %u is not two tokens", bpe->merge_count);
    size_t middle = (size_t)(space - line.data);
    return pln_bpe_add_merge(bpe, vocabulary, pln_substring_cut(line, 0, middle),
                             pln_substring_cut(line, middle + 1, line.length));
}

void pln_bpe_free(pln_bpe *bpe) {
    free(bpe->merges);
    free(bpe->ranks);
}

static pln_merge find_merge(const pln_bpe *bpe, const pln_vocabulary *vocabulary, int32_t left,
                            int32_t right) {
    if (!bpe->ranks)
        return *merge_slot(bpe, left, right);
    int32_t id = pln_vocabulary_find_joined(vocabulary, pln_vocabulary_spelling(vocabulary, left),
                                            pln_vocabulary_spelling(vocabulary, right));
    if (id < 0 || vocabulary->tokens[id].control)
        return (pln_merge){.result = -1};
    return (pln_merge){.result = id, .rank = bpe->ranks[id]};
}

/* Works out, and queues, the merge of a symbol with the one after it. */
static pln_status consider(const pln_bpe *bpe, pln_word_run *run, int32_t index) {
    symbol *symbols = (symbol *)run->symbols.data, *left = &symbols[index];
    left->result = -1;
    if (left->next < 0)
        return PLN_OK;
    pln_merge merge = find_merge(bpe, run->vocabulary, left->id, symbols[left->next].id);
    if (!pln_word_allows(run, merge.result))
        return PLN_OK;
    left->result = merge.result;
    left->rank = merge.rank;
    return pln_queue_push(&run->queue, (candidate)merge.rank << 32 | (uint32_t)index);
}

static pln_status merge_all(const pln_bpe *bpe, pln_word_run *run, int32_t count) {
    symbol *symbols = (symbol *)run->symbols.data;
    symbols[count - 1].next = -1;
    pln_queue_expect(&run->queue, (size_t)count);
    for (int32_t i = 0; i < count; i++)
        PLN_TRY(consider(bpe, run, i));
    while (run->queue.count > 0) {
        candidate best = 0;
        PLN_TRY(pln_queue_pop(&run->queue, &best));
        int32_t index = (int32_t)(best & UINT32_MAX);
        symbol *left = &symbols[index];
        bool is_stale = left->id < 0 || left->result < 0 || left->rank != best >> 32;
        if (is_stale)
            continue;
        symbols[left->next].id = -1;
        left->id = left->result;
        left->next = symbols[left->next].next;
        if (left->next >= 0)
            symbols[left->next].previous = index;
        PLN_TRY(consider(bpe, run, index));
        if (left->previous >= 0)
            PLN_TRY(consider(bpe, run, left->previous));
    }
    return PLN_OK;
}

static pln_status add_symbol(pln_word_run *run, int32_t id) {
    int32_t index = (int32_t)(run->symbols.size / sizeof(symbol));
    symbol added = {.id = id, .previous = index - 1, .next = index + 1};
    return pln_bytes_append(&run->symbols, &added, sizeof added);
}

static bool has_bytes_for(const pln_bpe *bpe, pln_substring character) {
    for (size_t i = 0; i < character.length; i++)
        if (bpe->byte_ids[(uint8_t)character.data[i]] < 0)
            return false;
    return true;
}

static pln_status spell_out(const pln_bpe *bpe, pln_word_run *run, pln_substring word) {
    run->symbols.size = 0;
    bool after_unknown = false;
    for (size_t at = 0; at < word.length;) {
        size_t begin = at;
        int32_t character = pln_substring_next(word, &at);
        pln_substring bytes = pln_substring_cut(word, begin, at);
        int32_t id = character < PLN_BYTE_CHARACTERS ? bpe->character_ids[character]
                                                     : pln_vocabulary_find(run->vocabulary, bytes);
        bool fuses = after_unknown && bpe->fuse_unknown;
        after_unknown = false;
        if (pln_word_allows(run, id)) {
            PLN_TRY(add_symbol(run, id));
        } else if (bpe->byte_fallback && has_bytes_for(bpe, bytes)) {
            for (size_t i = 0; i < bytes.length; i++)
                PLN_TRY(add_symbol(run, bpe->byte_ids[(uint8_t)bytes.data[i]]));
        } else if (bpe->unknown >= 0) {
            after_unknown = true;
            if (!fuses)
                PLN_TRY(add_symbol(run, bpe->unknown));
        }
    }
    return PLN_OK;
}

pln_status pln_bpe_encode(const pln_bpe *bpe, pln_word_run *run, pln_substring word) {
    if (word.length >= INT32_MAX)
        return pln_fail(PLN_ERROR_LIMIT, "the text has a word of 2 GiB or more");
    int32_t whole = bpe->ignore_merges ? pln_vocabulary_find(run->vocabulary, word) : -1;
    if (pln_word_allows(run, whole))
        return pln_append_id(&run->ids, whole);

    PLN_TRY(spell_out(bpe, run, word));
    int32_t count = (int32_t)(run->symbols.size / sizeof(symbol));
    if (count == 0)
        return PLN_OK;
    PLN_TRY(merge_all(bpe, run, count));
    const symbol *symbols = (const symbol *)run->symbols.data;
    for (int32_t i = 0; i >= 0; i = symbols[i].next)
        PLN_TRY(pln_append_id(&run->ids, symbols[i].id));
    return PLN_OK;
}
