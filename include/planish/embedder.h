/* Embeddings: a vector for each text, from an encoder such as BERT or from a decoder, as
 * sentence-transformers computes it.
 *
 * An embedder holds the weights, the tokenizer and its compiled programs, and is for one thread at
 * a time. The caller frees it. On one device and precision, a vector's bits depend on its own text
 * alone. */
#ifndef PLANISH_EMBEDDER_H
#define PLANISH_EMBEDDER_H

#include <planish/checkpoint.h>
#include <planish/program.h>

typedef struct pln_embedder pln_embedder;

/* How the tokens' vectors become one. */
typedef enum pln_pooling {
    PLN_POOLING_DEFAULT = 0, /* the checkpoint's; else the mean, or a decoder's last token */
    PLN_POOLING_MEAN = 1,
    PLN_POOLING_FIRST = 2, /* [CLS] */
    PLN_POOLING_LAST = 3,
    PLN_POOLING_MAX = 4,
    PLN_POOLING_WEIGHTED_MEAN = 5, /* the nth token weighs n */
    PLN_POOLING_SQRT_MEAN = 6,     /* the sum over the square root of the count */
} pln_pooling;

typedef enum pln_normalization {
    PLN_NORMALIZATION_DEFAULT = 0, /* as the checkpoint does; on for GGUF, which does not say */
    PLN_NORMALIZATION_ON = 1,      /* to a length of one */
    PLN_NORMALIZATION_OFF = 2,
} pln_normalization;

/* What becomes of a text that has more than max_tokens. */
typedef enum pln_long_texts {
    PLN_LONG_DEFAULT = 0,  /* in a call, as was chosen at loading; there, to refuse */
    PLN_LONG_REFUSE = 1,   /* with PLN_ERROR_LIMIT */
    PLN_LONG_TRUNCATE = 2, /* its end is lost, as in sentence-transformers */
    PLN_LONG_SPLIT = 3,    /* into windows that fit, whose vectors are pooled */
} pln_long_texts;

typedef struct pln_embedder_options {
    pln_precision precision;
    bool no_fusion;
    pln_pooling pooling;
    pln_normalization normalization;
    int max_tokens; /* of a text, with [CLS] and [SEP]; by default the checkpoint's */
    pln_progress_callback on_progress; /* both are called only while loading, on that thread */
    pln_warning_callback on_warning;
    void *user;
    pln_long_texts long_texts;
    uint64_t reserved[7];
} pln_embedder_options;

PLN_API pln_status pln_embedder_load(pln_device *device, const char *path,
                                     const pln_embedder_options *options, pln_embedder **embedder);
PLN_API void pln_embedder_free(pln_embedder *embedder);

typedef struct pln_embedder_info {
    int dimensions;
    int max_tokens;
    pln_pooling pooling;
    bool normalized;
    uint64_t weight_bytes; /* on the device */
    uint64_t reserved[6];
} pln_embedder_info;

PLN_API pln_status pln_embedder_describe(const pln_embedder *embedder, pln_embedder_info *info);

typedef struct pln_embedding_options {
    size_t *token_counts;    /* if set, receives each text's whole length: [count] */
    const char *prompt_name; /* one of the checkpoint's prompts, such as "query", to put first */
    size_t texts_before;     /* of a longer list, so that a message gives a text's number in that */
    pln_long_texts long_texts;
    uint64_t reserved[4];
} pln_embedding_options;

/* Embeds NUL-terminated UTF-8 texts into `vectors` [count, dimensions]. Pass many at once: they run
 * in batches. */
PLN_API pln_status pln_embedder_embed(pln_embedder *embedder, const char *const *texts,
                                      size_t count, const pln_embedding_options *options,
                                      float *vectors);

/* The same for lists of from 1 to max_tokens ids, taken as they are. It needs no tokenizer. */
PLN_API pln_status pln_embedder_embed_tokens(pln_embedder *embedder, const int32_t *const *tokens,
                                             const size_t *token_counts, size_t count,
                                             float *vectors);

#endif
