/* The vision tower of Qwen3-VL and Qwen3.5: a transformer over an image's patches, whose results
 * stand in for the embeddings of the image's tokens. */
#ifndef PLANISH_MODELS_VISION_H
#define PLANISH_MODELS_VISION_H

#include "image/patches.h"
#include "models/blocks/affine.h"

enum { PLN_MAX_PLANES = 9, PLN_MAX_PATCH = 32 };

/* The limits on an image's area that every released checkpoint has. */
enum { PLN_USUAL_MIN_PIXELS = 256 * 256, PLN_USUAL_MAX_PIXELS = 4096 * 4096 };

typedef struct pln_vision_block {
    pln_affine attention_norm, qkv, output, mlp_norm, up, down;
} pln_vision_block;

/* Joins each token's patches into one row of the text model's width. */
typedef struct pln_merger {
    int block; /* the one whose result it reads */
    pln_affine norm, up, down;
} pln_merger;

typedef struct pln_vision {
    int32_t image_token;
    pln_patching patching;
    float scales[PLN_RGB], shifts[PLN_RGB]; /* from a pixel's bytes to the tower's input */
    int depth, hidden_size, mlp_size, heads, output_size;
    int frames;     /* the patch weight is made for video, and a still image fills every frame */
    int table_side; /* of the square table of positions */
    double rope_theta;
    pln_activation activation;

    /* Plane 0 replaces the embeddings. Plane k, a deep-stack feature, adds to text layer k - 1's
     * result. */
    int planes;
    pln_merger mergers[PLN_MAX_PLANES];

    pln_checkpoint *projector; /* a GGUF model's mmproj file, until the weights have loaded */
    const char *prefix;        /* of the tensors' names */
    pln_weight_list weights;
    pln_affine patch_embedding;
    pln_tensor *position_table;
    pln_vision_block *blocks;
} pln_vision;

/* Reads the settings and lists the weights into a zeroed tower, which must not move afterwards.
 * Call pln_vision_free whatever this returns. A failure leaves no weights listed. */
pln_status pln_vision_plan(pln_vision *vision, const pln_checkpoint *checkpoint, pln_device *device,
                           int text_hidden_size);
pln_status pln_vision_load(pln_vision *vision, const pln_model_options *options);
void pln_vision_free(pln_vision *vision);

/* Reads the config and the processor's file. */
pln_status pln_vision_configure(pln_vision *vision, const pln_checkpoint *checkpoint);

/* The values of one patch. */
static inline int pln_patch_size(const pln_vision *vision) {
    return vision->patching.patch * vision->patching.patch * PLN_RGB;
}

/* One recording of a tower's blocks from `first` up to `end`. See patches.h for the patches and
 * their places. */
typedef struct pln_vision_pass {
    pln_graph *g;
    const pln_vision *vision;
    pln_grid grid;
    pln_dtype attention_dtype; /* of queries, keys and values, as a cache has one */
    int first, end;
    pln_value input; /* the patches for block 0, and else the result of the block before */
    pln_value places;
} pln_vision_pass;

/* Returns the last block's result, f32 [patches, hidden size], and gives f32 [tokens, output size]
 * for each plane that is merged from these blocks. */
pln_value pln_vision_record(const pln_vision_pass *pass, pln_value planes[PLN_MAX_PLANES]);

#endif
