/* The three ways to turn one word into ids: byte-pair encoding, WordPiece and Unigram. */
#ifndef PLANISH_TEXT_TOKENIZER_WORD_H
#define PLANISH_TEXT_TOKENIZER_WORD_H

#include "text/tokenizer/normalize.h"
#include "text/tokenizer/queue.h"
#include "text/tokenizer/vocabulary.h"

#define PLN_MAX_MERGES (1 << 20)

/* One thread's working memory and results. */
typedef struct pln_word_run {
    const pln_vocabulary *vocabulary;
    bool no_control; /* never build a control token out of text */
    pln_bytes ids;   /* of int32_t */
    pln_bytes symbols;
    pln_queue queue;
} pln_word_run;

static inline pln_status pln_append_id(pln_bytes *ids, int32_t id) {
    return pln_bytes_append(ids, &id, sizeof id);
}

/* Whether `id` is a token that this run may give. */
static inline bool pln_word_allows(const pln_word_run *run, int32_t id) {
    return id >= 0 && !(run->no_control && run->vocabulary->tokens[id].control);
}

typedef struct pln_merge {
    int32_t left, right; /* `left` is -1 in an empty slot */
    int32_t result;
    uint32_t rank; /* the lowest merges first */
} pln_merge;

typedef struct pln_bpe {
    /* Either a hash table of listed merges, */
    pln_merge *merges;
    size_t merge_mask;
    uint32_t merge_count;
    /* or, as in SentencePiece, a rank for each token: any two that spell it merge. */
    uint32_t *ranks;

    int32_t character_ids[PLN_BYTE_CHARACTERS];
    int32_t byte_ids[256]; /* of <0x00> to <0xFF> */
    int32_t unknown;       /* -1 drops what the vocabulary lacks */
    bool byte_fallback, fuse_unknown;
    bool ignore_merges; /* a word that is a token stays whole */
} pln_bpe;

/* Readies `bpe` for an indexed vocabulary and at most `merge_count` merges. */
pln_status pln_bpe_prepare(pln_bpe *bpe, const pln_vocabulary *vocabulary, size_t merge_count);

/* Adds the next merge, as two tokens or as one line with a space between them. */
pln_status pln_bpe_add_merge(pln_bpe *bpe, const pln_vocabulary *vocabulary, pln_substring left,
                             pln_substring right);
pln_status pln_bpe_add_merge_line(pln_bpe *bpe, const pln_vocabulary *vocabulary,
                                  pln_substring line);

pln_status pln_bpe_encode(const pln_bpe *bpe, pln_word_run *run, pln_substring word);
void pln_bpe_free(pln_bpe *bpe);

typedef struct pln_wordpiece {
    pln_affix prefix; /* marks the pieces after a word's first */
    size_t max_characters;
    int32_t unknown;
} pln_wordpiece;

pln_status pln_wordpiece_encode(const pln_wordpiece *wordpiece, pln_word_run *run,
                                pln_substring word);

typedef struct pln_unigram {
    pln_bytes scores; /* a double for each id: the token's log-probability */
    int32_t unknown;  /* or -1 */
    bool byte_fallback;

    double unknown_score;
    int32_t *sorted; /* the ids, by spelling */
    size_t count;
} pln_unigram;

/* Readies a model whose first three fields are set, for a vocabulary with no added token yet. */
pln_status pln_unigram_prepare(pln_unigram *unigram, const pln_vocabulary *vocabulary);
pln_status pln_unigram_encode(const pln_unigram *unigram, pln_word_run *run, pln_substring word);
void pln_unigram_free(pln_unigram *unigram);

#endif
