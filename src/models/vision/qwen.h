/* The vision tower of Qwen3-VL and Qwen3.5. */
#ifndef PLANISH_MODELS_VISION_QWEN_H
#define PLANISH_MODELS_VISION_QWEN_H

#include "models/vision/processor.h"

/* The limits on an image's area that every released checkpoint has. */
enum { PLN_USUAL_MIN_PIXELS = 256 * 256, PLN_USUAL_MAX_PIXELS = 4096 * 4096 };

typedef struct pln_qwen_block {
    pln_affine attention_norm, qkv, output, mlp_norm, up, down;
} pln_qwen_block;

/* Joins each token's patches into one row of the text model's width. */
typedef struct pln_merger {
    pln_affine norm, up, down;
} pln_merger;

typedef struct pln_qwen {
    int mlp_size, heads;
    int frames;     /* the patch weight is made for video, and a still image fills every frame */
    int table_side; /* of the square table of positions */
    double rope_theta;
    pln_activation activation;
    const char *prefix; /* of the tensors' names */
    pln_affine patch_embedding;
    pln_tensor *position_table;
    pln_merger mergers[PLN_MAX_PLANES];
    pln_qwen_block blocks[];
} pln_qwen;

/* Reads the config and the processor's file, and makes vision->tower. */
pln_status pln_qwen_configure(pln_vision *vision, pln_config root, bool has_deep_stack);

/* The members of its pln_tower_kind. */
pln_value pln_qwen_record(const pln_vision_pass *pass, pln_value planes[PLN_MAX_PLANES]);
bool pln_qwen_projector_fits(const pln_checkpoint *projector, const pln_checkpoint *model);
pln_status pln_qwen_translate_projector(pln_checkpoint *projector);

extern const pln_tower_kind pln_qwen_tower, pln_qwen_deep_tower;

#endif
