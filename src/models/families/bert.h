/* BERT and RoBERTa: encoders with learned positions and a norm after each residual add. */
#ifndef PLANISH_MODELS_BERT_H
#define PLANISH_MODELS_BERT_H

#include "models/blocks/affine.h"

typedef struct pln_bert_layer {
    pln_affine query, key, value, output, attention_norm, up, down, mlp_norm;
} pln_bert_layer;

typedef struct pln_bert {
    int layer_count, vocabulary, hidden_size, mlp_size, heads, types;
    int positions;   /* rows of the table */
    int32_t padding; /* RoBERTa numbers positions from this id on; -1 for BERT */
    float norm_eps;
    pln_activation activation;

    pln_weight_list weights;
    pln_tensor *token_table, *position_table, *type_table;
    pln_affine embedding_norm;
    pln_bert_layer *layers;
} pln_bert;

/* Reads the config and lists the weights into a zeroed encoder, which must not move afterwards.
 * Call pln_bert_free whatever this returns. */
pln_status pln_bert_plan(pln_bert *bert, const pln_checkpoint *checkpoint, pln_device *device);
void pln_bert_free(pln_bert *bert);

/* Gives a GGUF file of the architecture "bert" Hugging Face's names and config. */
pln_status pln_bert_from_gguf(pln_checkpoint *checkpoint);

/* The most tokens in a text. */
static inline int pln_bert_length(const pln_bert *bert) {
    return bert->positions - (bert->padding + 1);
}

void pln_bert_number_tokens(const pln_bert *bert, const int32_t *tokens, size_t count,
                            int32_t *positions);

/* i32 tokens and positions [texts, length] to f32 [texts, length, hidden]. The f32 mask, shaped as
 * they are, is minus infinity at padding and zero elsewhere. */
pln_value pln_bert_record(pln_graph *g, const pln_bert *bert, pln_value tokens, pln_value positions,
                          pln_value mask);

#endif
