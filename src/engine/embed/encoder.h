/* What embedders and rerankers share: a network that turns each list of tokens into one vector, its
 * tokenizer, and its recently used programs. */
#ifndef PLANISH_ENGINE_EMBED_ENCODER_H
#define PLANISH_ENGINE_EMBED_ENCODER_H

#include "engine/model.h"
#include "models/encoder_family.h"
#include "models/sentence.h"

enum { PLN_KEPT_BATCHES = 12 };

/* A program for a fixed number of texts, each padded to a fixed length. */
typedef struct pln_text_batch pln_text_batch;

typedef struct pln_encoder {
    /* One of these two has weights, which keep the device alive. */
    pln_encoder_network network;
    pln_network decoder;
    pln_cache *caches[PLN_LAYER_KINDS]; /* the decoder's, which each run fills anew */

    pln_weight_list *weights;
    int vocabulary, hidden_size;
    bool classifies; /* a result is the classifier's one logit, not the pooled vector */
    bool on_host;
    pln_compile_options compiling;
    pln_sentence_settings settings; /* with the caller's choices and the defaults filled in */
    pln_long_texts long_texts;
    pln_tokenizer *tokenizer;
    pln_absence no_tokenizer;
    pln_text_batch *batches[PLN_KEPT_BATCHES]; /* the latest first, then NULLs */
} pln_encoder;

/* The values in one result. */
static inline size_t pln_encoder_width(const pln_encoder *encoder) {
    return encoder->classifies ? 1 : (size_t)encoder->hidden_size;
}

/* Loads into a zeroed encoder, which must not move afterwards. Free it whatever this returns. */
pln_status pln_encoder_load(pln_encoder *encoder, pln_device *device, const char *path,
                            const pln_embedder_options *options, bool classifies);
void pln_encoder_free(pln_encoder *encoder);

#endif
