/* Reranking: how well each text answers a query, from a cross-encoder that reads the two together.
 *
 * A reranker is a BERT, RoBERTa, XLM-RoBERTa or MPNet checkpoint with a classifier of one label. It
 * is for one thread at a time, and the caller frees it. On one device and precision, a logit's bits
 * depend on its own query and text alone. */
#ifndef PLANISH_RERANKER_H
#define PLANISH_RERANKER_H

#include <planish/embedder.h>

typedef struct pln_reranker pln_reranker;

typedef struct pln_reranker_options {
    pln_precision precision;
    bool no_fusion;
    int max_tokens; /* of a query and a text, with [CLS] and [SEP]; by default the checkpoint's */

    /* For a longer pair. TRUNCATE shortens the longer of the two first, as transformers does. SPLIT
     * gives the best logit of the text's windows, each beside the whole query. */
    pln_long_texts long_texts;
    pln_progress_callback on_progress; /* both are called only while loading, on that thread */
    pln_warning_callback on_warning;
    void *user;
    uint64_t reserved[8];
} pln_reranker_options;

PLN_API pln_status pln_reranker_load(pln_device *device, const char *path,
                                     const pln_reranker_options *options, pln_reranker **reranker);
PLN_API void pln_reranker_free(pln_reranker *reranker);

typedef struct pln_reranker_info {
    int max_tokens;
    uint64_t weight_bytes; /* on the device */
    uint64_t reserved[6];
} pln_reranker_info;

PLN_API pln_status pln_reranker_describe(const pln_reranker *reranker, pln_reranker_info *info);

/* Gives each NUL-terminated UTF-8 text a logit in `logits` [count]: the higher, the better it
 * answers the query. Pass many at once: they run in batches. The options' token counts are of the
 * pairs, and their prompt goes before the query. */
PLN_API pln_status pln_reranker_score(pln_reranker *reranker, const char *query,
                                      const char *const *texts, size_t count,
                                      const pln_embedding_options *options, float *logits);

#endif
