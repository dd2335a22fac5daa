/* A context's vision tower: the program for the latest size of image, and the latest image's
 * features, which serve every chunk of the prompt that holds a part of it. */
#ifndef PLANISH_ENGINE_TOWER_H
#define PLANISH_ENGINE_TOWER_H

#include "models/vision.h"

enum { PLN_DEFAULT_IMAGE_TOKENS = 2048, PLN_MAX_IMAGE_TOKENS = 1 << 16 };

typedef struct pln_tower {
    const pln_vision *vision;
    pln_patching patching;
    int budget;
    pln_compile_options options;
    pln_dtype attention_dtype;

    /* All zero until an image has run, and after a release. */
    pln_grid grid;
    pln_program *program;
    uint64_t device_bytes;
    pln_tensor *patches;
    uint16_t *host_patches;
    pln_tensor *planes[PLN_MAX_PLANES]; /* f32 [tokens, hidden] */
    pln_image *image;                   /* the one whose features those are, or NULL */
} pln_tower;

/* `image_tokens` is the caller's budget, or 0. This allocates nothing. */
void pln_tower_init(pln_tower *tower, const pln_vision *vision, const pln_context_options *options,
                    int image_tokens, bool on_host);

/* Frees what the tower holds, and leaves it usable. */
void pln_tower_release(pln_tower *tower);

pln_grid pln_tower_measure(const pln_tower *tower, const pln_image *image);

/* Compiles for the image's size, unless that is done: device_bytes is then what running takes. */
pln_status pln_tower_prepare(pln_tower *tower, const pln_image *image);

/* Fills `planes` with the features of an image that it is prepared for, unless they are there. */
pln_status pln_tower_run(pln_tower *tower, pln_image *image);

#endif
