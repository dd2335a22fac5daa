/* BERT and its kin: encoders with learned positions and a norm after each residual add. */
#ifndef PLANISH_MODELS_BERT_H
#define PLANISH_MODELS_BERT_H

#include "models/blocks/affine.h"

typedef struct pln_encoder_family pln_encoder_family;

typedef struct pln_bert_layer {
    pln_affine query, key, value, output, attention_norm, up, down, mlp_norm;
} pln_bert_layer;

typedef struct pln_bert {
    const pln_encoder_family *family;
    int layer_count, vocabulary, hidden_size, mlp_size, heads;
    int types;       /* of token; 1 where there is no table for them */
    int positions;   /* rows of the table */
    int32_t padding; /* RoBERTa numbers positions from this id on; -1 for BERT */
    float norm_eps;
    pln_activation activation;

    pln_weight_list weights;
    pln_tensor *token_table, *position_table;
    pln_tensor *type_table, *distance_table; /* MPNet has the second in place of the first */
    pln_affine embedding_norm;
    pln_affine pooler, classifier; /* a reranker's */
    pln_bert_layer *layers;
} pln_bert;

/* NULL if the config's model_type is no encoder's. */
const pln_encoder_family *pln_find_encoder_family(const pln_checkpoint *checkpoint);

/* Whether the checkpoint holds a classifier, on whatever model. */
bool pln_has_classifier(const pln_checkpoint *checkpoint);

/* Reads the config of an encoder and lists its weights into a zeroed struct, which must not move
 * afterwards. Call pln_bert_free whatever this returns. */
pln_status pln_bert_plan(pln_bert *bert, const pln_checkpoint *checkpoint, pln_device *device,
                         bool with_classifier);
void pln_bert_free(pln_bert *bert);

/* The most tokens in a text. */
static inline int pln_bert_length(const pln_bert *bert) {
    return bert->positions - (bert->padding + 1);
}

void pln_bert_number_tokens(const pln_bert *bert, const int32_t *tokens, size_t count,
                            int32_t *positions);

/* Makes the i32 [length, length] from which MPNet takes its bias. Other families need none. */
pln_status pln_bert_new_buckets(const pln_bert *bert, size_t length, pln_tensor **tensor);

/* Each value is [texts, length]. */
typedef struct pln_bert_inputs {
    pln_value tokens, positions, types; /* i32 */
    pln_value mask;                     /* f32: minus infinity at padding, and zero elsewhere */
    pln_tensor *buckets;
} pln_bert_inputs;

/* Gives f32 [texts, length, hidden]. */
pln_value pln_bert_record(pln_graph *g, const pln_bert *bert, pln_bert_inputs inputs);

/* The first tokens' vectors [texts, hidden] to logits [texts, 1]. */
pln_value pln_bert_classify(pln_graph *g, const pln_bert *bert, pln_value x);

/* Gives a GGUF file of the architecture "bert" Hugging Face's names and config. */
pln_status pln_bert_from_gguf(pln_checkpoint *checkpoint);

#endif
