/* SentencePiece's Unigram model: of all the ways to cut a word into tokens, the one whose scores
 * add up highest, found by Viterbi's algorithm. */
#include "text/tokenizer/word.h"

#include "common/arithmetic.h"

#include <stdio.h>
#include <stdlib.h>

/* Bounds the work at each character. SentencePiece's tokens have 16 characters at most by default.
 */
#define MAX_PIECE_BYTES 1024
#define UNKNOWN_PENALTY 10.0

typedef struct piece {
    pln_substring spelling;
    int32_t id;
} piece;

static int compare_pieces(const void *left, const void *right) {
    const piece *a = left, *b = right;
    size_t m = a->spelling.length, n = b->spelling.length;
    int order = memcmp(a->spelling.data, b->spelling.data, pln_min(m, n));
    return order ? order : m != n ? (m > n) - (m < n) : a->id - b->id;
}

static pln_status sort_pieces(pln_unigram *unigram, const pln_vocabulary *vocabulary,
                              piece *pieces) {
    const double *scores = (const double *)unigram->scores.data;
    double lowest = 0;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        pln_substring spelling = pln_vocabulary_spelling(vocabulary, id);
        if (spelling.length > MAX_PIECE_BYTES)
            return pln_fail(PLN_ERROR_LIMIT, "token %d is longer than %d bytes", (int)id,
                            MAX_PIECE_BYTES);
        if (spelling.length == 0)
            continue;
        pieces[unigram->count++] = (piece){spelling, id};
        lowest = unigram->count == 1 || scores[id] < lowest ? scores[id] : lowest;
    }
    unigram->unknown_score = lowest - UNKNOWN_PENALTY;
    qsort(pieces, unigram->count, sizeof *pieces, compare_pieces);
    for (size_t i = 0; i < unigram->count; i++)
        unigram->sorted[i] = pieces[i].id;
    return PLN_OK;
}

pln_status pln_unigram_prepare(pln_unigram *unigram, const pln_vocabulary *vocabulary) {
    size_t size = (size_t)vocabulary->size;
    if (unigram->unknown >= vocabulary->size)
        return pln_fail(PLN_ERROR_FORMAT, "the unknown token's id is not in the vocabulary");
    piece *pieces = malloc(size * sizeof *pieces);
    unigram->sorted = malloc(size * sizeof *unigram->sorted);
    pln_status status =
        pieces && unigram->sorted ? sort_pieces(unigram, vocabulary, pieces) : pln_out_of_memory();
    free(pieces);
    return status;
}

void pln_unigram_free(pln_unigram *unigram) {
    pln_bytes_free(&unigram->scores);
    free(unigram->sorted);
}

/* The best way to cut a word's first bytes. There is one for each length. */
typedef struct path {
    double score;
    int32_t id;      /* of its last token; -1 is unknown if the model has no token for that */
    uint32_t length; /* of that token; 0 while no path is known */
} path;

static void offer(path *paths, size_t begin, size_t end, int32_t id, double score) {
    score += paths[begin].score;
    if (!paths[end].length || score > paths[end].score)
        paths[end] = (path){score, id, (uint32_t)(end - begin)};
}

/* Among sorted tokens that share `depth` bytes, the first whose next byte is `least` or more. One
 * that ends there has -1. */
static size_t first_from(const pln_unigram *unigram, const pln_vocabulary *vocabulary, size_t low,
                         size_t high, size_t depth, int least) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        pln_substring spelling = pln_vocabulary_spelling(vocabulary, unigram->sorted[middle]);
        if ((depth < spelling.length ? (uint8_t)spelling.data[depth] : -1) < least)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Offers every token that starts at `begin`, narrowing the sorted tokens a byte at a time. */
static void extend_paths(const pln_unigram *unigram, const pln_word_run *run, pln_substring word,
                         size_t begin, size_t next_character, path *paths) {
    const double *scores = (const double *)unigram->scores.data;
    bool knows_character = false;
    size_t low = 0, high = unigram->count;
    for (size_t end = begin + 1; end <= word.length && low < high; end++) {
        size_t depth = end - 1 - begin;
        int byte = (uint8_t)word.data[end - 1];
        low = first_from(unigram, run->vocabulary, low, high, depth, byte);
        high = first_from(unigram, run->vocabulary, low, high, depth, byte + 1);
        size_t longer = first_from(unigram, run->vocabulary, low, high, depth + 1, 0);
        if (longer == low || !pln_word_allows(run, unigram->sorted[longer - 1]))
            continue;
        offer(paths, begin, end, unigram->sorted[longer - 1], scores[unigram->sorted[longer - 1]]);
        knows_character |= end == next_character;
    }
    if (!knows_character)
        offer(paths, begin, next_character, unigram->unknown, unigram->unknown_score);
}

/* Appends, last first, the ids for a run of characters that have no token. */
static pln_status append_unknown(const pln_unigram *unigram, pln_word_run *run,
                                 pln_substring text) {
    size_t size_before = run->ids.size, at = text.length;
    for (; unigram->byte_fallback && at > 0; at--) {
        char name[8];
        (void)snprintf(name, sizeof name, "<0x%02X>", (uint8_t)text.data[at - 1]);
        int32_t id = pln_vocabulary_find(run->vocabulary, pln_substring_of(name));
        if (id < 0)
            break;
        PLN_TRY(pln_append_id(&run->ids, id));
    }
    if (at == 0)
        return PLN_OK;
    run->ids.size = size_before;
    if (unigram->unknown < 0)
        return pln_fail(PLN_ERROR_FORMAT, "the tokenizer has no token for a character of the text");
    return pln_append_id(&run->ids, unigram->unknown);
}

static pln_status append_best_path(const pln_unigram *unigram, pln_word_run *run,
                                   pln_substring word, const path *paths) {
    size_t first = run->ids.size / sizeof(int32_t);
    for (size_t end = word.length, begin; end > 0; end = begin) {
        begin = end - paths[end].length;
        if (paths[end].id != unigram->unknown) {
            PLN_TRY(pln_append_id(&run->ids, paths[end].id));
            continue;
        }
        while (begin > 0 && paths[begin].id == unigram->unknown)
            begin -= paths[begin].length;
        PLN_TRY(append_unknown(unigram, run, pln_substring_cut(word, begin, end)));
    }
    int32_t *ids = (int32_t *)run->ids.data;
    for (size_t last = run->ids.size / sizeof *ids; first + 1 < last; first++) {
        int32_t id = ids[first];
        ids[first] = ids[--last];
        ids[last] = id;
    }
    return PLN_OK;
}

pln_status pln_unigram_encode(const pln_unigram *unigram, pln_word_run *run, pln_substring word) {
    run->symbols.size = 0;
    PLN_TRY(pln_bytes_reserve(&run->symbols, (word.length + 1) * sizeof(path)));
    path *paths = memset(run->symbols.data, 0, (word.length + 1) * sizeof *paths);
    for (size_t begin = 0, next = 0; begin < word.length; begin = next) {
        pln_substring_next(word, &next);
        extend_paths(unigram, run, word, begin, next, paths);
    }
    return append_best_path(unigram, run, word, paths);
}
