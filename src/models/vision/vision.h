/* A vision tower: a network over an image's patches, whose results stand in for the embeddings of
 * the image's tokens. This is what the engine sees of one. Each kind has files of its own here. */
#ifndef PLANISH_MODELS_VISION_H
#define PLANISH_MODELS_VISION_H

#include "image/patches.h"
#include "models/blocks/affine.h"

enum { PLN_MAX_PLANES = 9, PLN_MAX_TOWER_DEPTH = 1024, PLN_MAX_TOWER_WIDTH = 1 << 20 };

typedef struct pln_vision {
    const struct pln_tower_kind *kind;
    int32_t image_token;
    pln_patching patching;
    float scales[PLN_RGB], shifts[PLN_RGB]; /* from a pixel's bytes to the tower's input */
    int depth, hidden_size, output_size;

    /* Plane 0 replaces the embeddings. Plane k, a deep-stack feature, adds to text layer k - 1's
     * result. Each comes from one of the tower's blocks. */
    int planes, plane_blocks[PLN_MAX_PLANES];

    pln_checkpoint *projector; /* a GGUF model's mmproj file, until the weights have loaded */
    pln_weight_list weights;
    void *tower; /* the kind's struct */
} pln_vision;

/* Reads the settings and lists the weights into a zeroed tower, which must not move afterwards.
 * Call pln_vision_free whatever this returns. A failure leaves no weights listed. */
pln_status pln_vision_plan(pln_vision *vision, const pln_checkpoint *checkpoint, pln_device *device,
                           int text_hidden_size);
pln_status pln_vision_load(pln_vision *vision, const pln_model_options *options);
void pln_vision_free(pln_vision *vision);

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

typedef struct pln_tower_kind {
    /* Reads the config, whose root has a vision_config, makes vision->tower and lists the weights.
     */
    pln_status (*plan)(pln_vision *vision, pln_config root, int text_hidden_size);

    /* These load what is not listed, and free it. Either may be NULL. */
    pln_status (*load)(pln_vision *vision);
    void (*release)(pln_vision *vision);

    /* Returns the last block's result, f32 [patches, hidden size], and gives f32 [tokens, output
     * size] for each plane that comes from these blocks. */
    pln_value (*record)(const pln_vision_pass *pass, pln_value planes[PLN_MAX_PLANES]);

    bool has_rope_axes; /* the text model's RoPE sees the row and column of an image's token */

    /* Of an mmproj file: the types that it may have, and the image token's text.
     * `fits` compares it with its model beyond the hidden size, and may be NULL. `translate` gives
     * it Hugging Face's config and names. */
    const char *projector_types[2], *token_text;
    bool (*fits)(const pln_checkpoint *projector, const pln_checkpoint *model);
    pln_status (*translate)(pln_checkpoint *projector);
} pln_tower_kind;

#endif
