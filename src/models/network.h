/* A network is a checkpoint as its family understands it: sizes, weights, and how to record a pass
 * over them. The engine sees families only through this header. */
#ifndef PLANISH_MODELS_NETWORK_H
#define PLANISH_MODELS_NETWORK_H

#include <planish/ops.h>

#include "models/blocks/config.h"
#include "models/blocks/rope.h"
#include "models/blocks/weights.h"

/* What a layer remembers of earlier tokens. The layers of one kind share a cache. */
typedef enum pln_layer_kind {
    PLN_LAYER_FULL,      /* every key and value */
    PLN_LAYER_SLIDING,   /* those within the window */
    PLN_LAYER_RECURRENT, /* a state of fixed size */
    PLN_LAYER_KINDS,
} pln_layer_kind;

/* The cache that the layers of one kind share. */
typedef struct pln_cache_plan {
    int layers;              /* 0 if there are none, and so no cache */
    int window;              /* of sliding layers: the positions that a query sees, with its own */
    pln_cache_layout layout; /* of attention layers; the context chooses the dtype or bits */
    pln_recurrent_layout state; /* of recurrent layers */
} pln_cache_plan;

typedef struct pln_projection {
    pln_tensor *weight;
    pln_tensor *bias; /* or NULL */
} pln_projection;

typedef struct pln_mlp {
    pln_projection gate, up, down;
} pln_mlp;

typedef struct pln_delta_weights {
    pln_projection qkv, gate, decay, beta, output;
    pln_tensor *convolution, *decay_bias, *decay_rate, *norm;
} pln_delta_weights;

/* A weight that the family does not use is NULL. */
typedef struct pln_layer {
    pln_layer_kind kind;
    int cache_layer; /* its number among the layers of its kind */
    bool no_rope, has_experts;
    pln_tensor *attention_norm, *mlp_norm;
    pln_tensor *attention_output_norm, *mlp_output_norm;
    pln_tensor *query_norm, *key_norm;
    pln_projection query, key, value, output_gate, output;
    pln_delta_weights delta;
    pln_mlp mlp; /* beside experts, the shared one */
    pln_mlp experts;
    pln_projection router, shared_gate;
} pln_layer;

typedef struct pln_expert_sizes {
    int count, used, size, shared_size;
    bool renormalize;
} pln_expert_sizes;

typedef struct pln_delta_sizes {
    pln_recurrent_layout state;
    int key_heads;
    bool tiled_heads;
} pln_delta_sizes;

typedef struct pln_family pln_family;

typedef struct pln_network {
    const pln_family *family;
    int layer_count, vocabulary, hidden_size;
    int context_length;         /* the most that a context may ask for */
    int default_context_length; /* what one gets that does not ask */
    pln_cache_plan caches[PLN_LAYER_KINDS];
    const char *end_of_turn; /* a token that ends a reply though no file may say so; or NULL */
    pln_weight_list weights;

    /* The rest is the family's own. */
    int mlp_size;
    int heads, cache_heads, head_size;
    int window; /* of the sliding layers */
    int layers_of_kind[PLN_LAYER_KINDS];
    float norm_eps;
    float score_scale, logit_cap; /* 0 for the usual scale, and for no cap */
    bool qkv_bias, output_bias, mlp_bias, head_norms, tied;
    bool offset_norms;    /* norms multiply by 1 + weight */
    bool gated_attention; /* a sigmoid gate on attention's result */
    bool gelu;            /* rather than SiLU */
    pln_expert_sizes experts;
    pln_delta_sizes delta;
    pln_rope_table rope;
    pln_rope_table sliding_rope; /* no pairs if the sliding layers use `rope` too */

    pln_tensor *embedding, *final_norm;
    pln_tensor *head; /* NULL when tied to the embedding */
    pln_layer *layers;
} pln_network;

/* The rows of a prompt chunk that are parts of images. */
typedef struct pln_image_rows {
    int planes;          /* 0 in a pass without images */
    pln_value indices;   /* i32 [rows]: a row of each plane, or -1 for text */
    pln_value *features; /* f32 [rows, hidden] each: the input, then what to add after each layer */
} pln_image_rows;

/* One recording of a network, over a batch of rows. */
typedef struct pln_pass {
    pln_graph *g;
    const pln_network *network;
    int context_length; /* the context's */
    pln_cache *caches[PLN_LAYER_KINDS];
    pln_rows rows[PLN_LAYER_RECURRENT]; /* of the two attention caches */
    pln_slot_rows slot_rows;
    pln_value rope_positions; /* i32 [rows], or with images [3, rows] */
    pln_image_rows images;
} pln_pass;

struct pln_family {
    const char *model_type; /* as config.json has it; the same with "_text" is accepted too */
    void (*configure)(pln_network *network, pln_config config);
    void (*list_layer)(pln_network *network, int index);
    pln_value (*body)(const pln_pass *pass, pln_value tokens);
};

extern const pln_family pln_llama, pln_mistral, pln_ministral, pln_smollm3, pln_gemma3;
extern const pln_family pln_qwen2, pln_qwen3, pln_qwen3_moe, pln_qwen3_vl, pln_qwen3_vl_moe;
extern const pln_family pln_qwen3_5, pln_qwen3_5_moe;

/* Reads the config and lists the weights into a zeroed network, which must not move afterwards.
 * Call pln_network_free whatever this returns. */
pln_status pln_network_plan(pln_network *network, const pln_checkpoint *checkpoint,
                            pln_device *device);
pln_status pln_network_load(pln_network *network, const pln_model_options *options);
void pln_network_free(pln_network *network);

/* The body takes i32 tokens [rows] to the residual stream [rows, hidden], and the head takes that
 * to logits. They are apart because most rows of a prompt need none. The head reads only the
 * pass's graph and network. */
pln_value pln_network_body(const pln_pass *pass, pln_value tokens);
pln_value pln_network_head(const pln_pass *pass, pln_value hidden);

/* The most values that one row has alive at once within any block, beside the residual stream. */
uint64_t pln_network_widest_block(const pln_network *network, bool no_fusion);

/* The weight bytes that one decode step reads. */
uint64_t pln_network_step_bytes(const pln_network *network);

#endif
