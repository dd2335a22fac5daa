/* An embedder: its encoder, its settings, and its recently used programs. */
#ifndef PLANISH_ENGINE_EMBEDDER_H
#define PLANISH_ENGINE_EMBEDDER_H

#include "engine/model.h"
#include "models/families/bert.h"
#include "models/sentence.h"

enum { PLN_KEPT_BATCHES = 12 };

/* A program for a fixed number of texts, each padded to a fixed length. */
typedef struct pln_batch pln_batch;

struct pln_embedder {
    pln_bert bert; /* its weights keep the device alive */
    bool on_host;
    pln_compile_options compiling;
    pln_sentence_settings settings; /* with the caller's choices and the defaults filled in */
    pln_tokenizer *tokenizer;
    pln_absence no_tokenizer;
    pln_batch *batches[PLN_KEPT_BATCHES]; /* the latest first, then NULLs */
};

/* Embeds lists of tokens that have been checked. */
pln_status pln_embed_in_batches(pln_embedder *embedder, const int32_t *const *tokens,
                                const size_t *lengths, size_t count, float *vectors);

/* Frees the batches from index `first` on. */
void pln_drop_batches(pln_embedder *embedder, int first);

#endif
