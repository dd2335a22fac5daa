/* The normaliser: steps that rewrite a text before it is split. */
#ifndef PLANISH_TEXT_TOKENIZER_NORMALIZE_H
#define PLANISH_TEXT_TOKENIZER_NORMALIZE_H

#include "text/tokenizer/pattern.h"

#define PLN_MAX_STEPS 16
#define PLN_MAX_AFFIX_BYTES 31

/* A short text that a step puts in or takes out. */
typedef struct pln_affix {
    char text[PLN_MAX_AFFIX_BYTES + 1];
} pln_affix;

pln_status pln_affix_set(pln_affix *affix, const char *text);

typedef enum pln_normalize_kind {
    PLN_NORMALIZE_NFC,
    PLN_NORMALIZE_NFD,
    PLN_NORMALIZE_NFKC,
    PLN_NORMALIZE_NFKD,
    PLN_NORMALIZE_LOWERCASE,
    PLN_NORMALIZE_DROP_MARKS,
    PLN_NORMALIZE_DROP_NONSPACING_MARKS,
    PLN_NORMALIZE_CLEAN, /* BERT's: drops control characters and makes all white space a space */
    PLN_NORMALIZE_SPACE_IDEOGRAPHS,
    PLN_NORMALIZE_STRIP_LEFT,
    PLN_NORMALIZE_STRIP_RIGHT,
    PLN_NORMALIZE_PREPEND,  /* `affix` */
    PLN_NORMALIZE_REPLACE,  /* `pattern` by `affix` */
    PLN_NORMALIZE_CHARSMAP, /* by `charsmap` */
} pln_normalize_kind;

typedef struct pln_normalize_step {
    pln_normalize_kind kind;
    pln_pattern *pattern;
    pln_affix affix;
    pln_bytes charsmap;
} pln_normalize_step;

typedef struct pln_normalizer {
    pln_normalize_step steps[PLN_MAX_STEPS];
    int count;
} pln_normalizer;

/* One thread's working memory. Start from {0}. */
typedef struct pln_normalize_scratch {
    pln_bytes texts[2], characters;
    pln_matcher matcher;
    size_t work; /* the bytes that steps have read and written */
} pln_normalize_scratch;

/* Takes the step's pattern and charsmap, even on failure. */
pln_status pln_normalizer_add(pln_normalizer *normalizer, pln_normalize_step step);
pln_status pln_normalizer_add_bert(pln_normalizer *normalizer, bool clean, bool space_ideographs,
                                   bool strip_accents, bool lowercase);
void pln_normalizer_free(pln_normalizer *normalizer);

/* Replaces *text, valid UTF-8, by its normal form, which lasts until the scratch is next used. */
pln_status pln_normalize_text(const pln_normalizer *normalizer, pln_normalize_scratch *scratch,
                              pln_substring *text);
void pln_normalize_scratch_free(pln_normalize_scratch *scratch);

/* Fails if steps have made `original` bytes into unreasonably many. */
pln_status pln_check_growth(size_t original, size_t grown);

#endif
