/* Inside a tokenizer. Encoding finds the added tokens, normalises the text between them, splits
 * that into words, turns each word into ids, and puts the opening and closing ids around them. */
#ifndef PLANISH_TEXT_TOKENIZER_PIPELINE_H
#define PLANISH_TEXT_TOKENIZER_PIPELINE_H

#include "text/tokenizer/added.h"
#include "text/tokenizer/split.h"
#include "text/tokenizer/token_table.h"
#include "text/tokenizer/word.h"

#include <stdatomic.h>

typedef enum pln_decoding_kind {
    PLN_DECODE_SPACED,     /* the file has no decoder: spellings, with spaces between them */
    PLN_DECODE_JOINED,     /* spellings, with `mark`, if any, turned into `unmarked` */
    PLN_DECODE_METASPACE,  /* the same, except that the first token loses its marks */
    PLN_DECODE_BYTE_LEVEL, /* each character stands for a byte */
    PLN_DECODE_WORDPIECE,  /* a space before each token that does not start with `mark` */
} pln_decoding_kind;

typedef struct pln_decoding {
    pln_decoding_kind kind;
    pln_affix mark, unmarked;
    bool byte_fallback; /* <0x41> stands for that byte */
    bool cleanup;       /* WordPiece's: no space before some punctuation and contractions */
    bool strip_space;   /* the text loses one leading space */
} pln_decoding;

typedef enum pln_word_model { PLN_BPE, PLN_WORDPIECE, PLN_UNIGRAM } pln_word_model;

struct pln_tokenizer {
    atomic_int owners;
    pln_vocabulary vocabulary;
    pln_added_set added;            /* every added token, as spelt */
    pln_added_set added_normalized; /* the normalised ones, in normal form */
    pln_normalizer normalizer;
    pln_splitter splitter;
    pln_word_model model;
    pln_bpe bpe;
    pln_wordpiece wordpiece;
    pln_unigram unigram;
    pln_bytes opening, closing; /* of int32_t */
    pln_bytes pair;             /* of pln_pair_piece */
    bool splits_control;        /* plain encoding leaves control tokens as text */
    pln_decoding decoding;
    _Atomic(pln_token_table *) table; /* NULL until someone needs it */
    pln_bytes names;                  /* of pln_token_name */
};

/* An empty tokenizer for a loader to fill, or NULL. */
pln_tokenizer *pln_tokenizer_new(void);

/* Makes a token of the vocabulary an added one. The normaliser must be complete. */
pln_status pln_tokenizer_add_token(pln_tokenizer *tokenizer, pln_added_token token,
                                   pln_normalize_scratch *scratch);

/* Gives a token a name, or moves the name to it. An id of -1 does nothing. */
pln_status pln_tokenizer_name(pln_tokenizer *tokenizer, const char *name, int32_t id);

/* Sets the pair to BERT's, [CLS] A [SEP] B [SEP], or to RoBERTa's, which has two [SEP] between. */
pln_status pln_tokenizer_set_pair(pln_tokenizer *tokenizer, int32_t cls, int32_t sep,
                                  bool is_roberta);

/* Fails unless the reserved tail of an options struct is zero. */
pln_status pln_tokenizer_check_reserved(const uint64_t *reserved, size_t size);

/* Appends what a token stands for when it follows other text. */
pln_status pln_tokenizer_append_bytes(const pln_tokenizer *tokenizer, int32_t id, pln_bytes *bytes);

/* The loaders. On failure the tokenizer is fit only to be freed. `config` may be NULL. */
struct pln_tokenizer_config;
pln_status pln_tokenizer_read_json(pln_tokenizer *tokenizer, pln_substring json,
                                   const struct pln_tokenizer_config *config);
pln_status pln_tokenizer_read_gguf(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint);

#endif
