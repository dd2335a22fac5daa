/* A context's vision tower, and the latest image's features, which serve every chunk of the prompt
 * that holds a part of it.
 *
 * A GPU runs the tower as one program, kept for the latest size of image. A CPU can take minutes,
 * so there it runs a few blocks at a time, and a cancellation is met between them. */
#ifndef PLANISH_ENGINE_TOWER_H
#define PLANISH_ENGINE_TOWER_H

#include <planish/model.h>

#include "models/vision/vision.h"

enum { PLN_DEFAULT_IMAGE_TOKENS = 2048, PLN_MAX_IMAGE_TOKENS = 1 << 16 };

/* All zero until an image has run, and after a release. */
typedef struct pln_tower {
    pln_grid grid;
    pln_program *program;
    pln_tensor *patches;
    uint16_t *host_patches;
    pln_tensor *stream;                 /* between programs, if there is more than one */
    pln_tensor *planes[PLN_MAX_PLANES]; /* f32 [tokens, hidden] */
    pln_image *image;                   /* the one whose features those are, or NULL */
} pln_tower;

/* Frees what the context's tower holds, and leaves it usable. */
void pln_tower_release(pln_context *context);

/* The most tokens that an image may take. */
int pln_tower_budget(const pln_context *context);

pln_grid pln_tower_measure(const pln_context *context, const pln_image *image);

/* Fills the planes of the context's tower with an image's features, unless they are there. */
pln_status pln_tower_run(pln_context *context, pln_image *image);

#endif
