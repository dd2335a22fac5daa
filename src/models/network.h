/* A network is a checkpoint as its family understands it: sizes, weights, and how to record a pass
 * over them. The engine sees families only through this header. */
#ifndef PLANISH_MODELS_NETWORK_H
#define PLANISH_MODELS_NETWORK_H

#include <planish/ops.h>

#include "models/config.h"
#include "models/rope.h"
#include "models/weights.h"

typedef struct pln_projection {
    pln_tensor *weight;
    pln_tensor *bias; /* or NULL */
} pln_projection;

typedef struct pln_layer {
    int window; /* 0 for full attention */
    bool no_rope;
    pln_tensor *attention_norm, *mlp_norm;
    pln_tensor *query_norm, *key_norm; /* or NULL */
    pln_projection query, key, value, output;
    pln_projection gate, up, down;
} pln_layer;

typedef struct pln_family pln_family;

typedef struct pln_network {
    const pln_family *family;
    int layer_count, vocabulary, hidden_size, mlp_size;
    int heads, cache_heads, head_size;
    float norm_eps;
    bool qkv_bias, output_bias, mlp_bias, head_norms, tied;
    pln_rope_table rope;

    pln_weight_list weights;
    pln_tensor *embedding, *final_norm, *rope_frequencies;
    pln_tensor *head; /* NULL when tied to the embedding */
    pln_layer *layers;
} pln_network;

/* One recording of a network, over a batch of rows. */
typedef struct pln_pass {
    pln_graph *g;
    const pln_network *network;
    pln_cache *cache;
    pln_rows rows;
} pln_pass;

struct pln_family {
    const char *model_type; /* as config.json has it */
    void (*configure)(pln_network *network, pln_config config);
    void (*list_weights)(pln_network *network);

    /* i32 tokens [rows] to the residual stream [rows, hidden], and that to logits. They are apart
     * because most rows of a prompt need no logits. */
    pln_value (*body)(const pln_pass *pass, pln_value tokens);
    pln_value (*head)(const pln_pass *pass, pln_value hidden);
};

extern const pln_family pln_llama, pln_mistral, pln_ministral, pln_smollm3, pln_qwen2, pln_qwen3;

/* Reads the config and lists the weights into a zeroed network, which must not move afterwards.
 * Call pln_network_free whatever this returns. */
pln_status pln_network_plan(pln_network *network, const pln_checkpoint *checkpoint,
                            pln_device *device);
pln_status pln_network_load(pln_network *network, const pln_model_options *options);
void pln_network_free(pln_network *network);

/* The weight bytes that one decode step reads. */
uint64_t pln_network_step_bytes(const pln_network *network);

#endif
