/* Gemma 4's vision tower. The 12B model has no blocks, and embeds each token's pixels directly. */
#ifndef PLANISH_MODELS_VISION_GEMMA4_H
#define PLANISH_MODELS_VISION_GEMMA4_H

#include "models/vision/processor.h"

/* The smallest models were trained to hold each linear's input and output within bounds. */
enum { PLN_INPUT_MIN, PLN_INPUT_MAX, PLN_OUTPUT_MIN, PLN_OUTPUT_MAX, PLN_BOUNDS };

typedef struct pln_clipped_linear {
    pln_tensor *weight;
    const pln_tensor_info *stored_bounds[PLN_BOUNDS]; /* until they have loaded; or NULLs */
    float bounds[PLN_BOUNDS];
} pln_clipped_linear;

enum { PLN_Q, PLN_K, PLN_V, PLN_O, PLN_GATE, PLN_UP, PLN_DOWN, PLN_BLOCK_LINEARS };

typedef struct pln_gemma4_block {
    pln_tensor *before_attention, *after_attention, *q_norm, *k_norm, *before_mlp, *after_mlp;
    pln_clipped_linear linears[PLN_BLOCK_LINEARS];
} pln_gemma4_block;

typedef struct pln_gemma4_vision {
    bool has_blocks, is_clipped;
    bool channels_first; /* in the patch weight and its norm, as GGUF has them */
    int heads, kv_heads, head_size, mlp_size;
    int table_size, places_axis; /* the table has the places of x and of y along its other axis */
    float eps;
    double rope_theta;
    pln_affine patch_embedding;
    pln_affine pixel_norm, patch_norm, placed_norm; /* without blocks */
    pln_tensor *position_table, *mean, *scale;      /* the last two may be NULL */
    pln_tensor *projection;
    pln_gemma4_block blocks[];
} pln_gemma4_vision;

/* The members of its pln_tower_kind. */
pln_value pln_gemma4_record(const pln_vision_pass *pass, pln_value planes[PLN_MAX_PLANES]);
pln_status pln_gemma4_translate_projector(pln_checkpoint *projector);

extern const pln_tower_kind pln_gemma4_tower;

#endif
