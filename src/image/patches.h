/* Fitting an image to a grid of tokens and cutting it into patches, as a model's processor does. */
#ifndef PLANISH_IMAGE_PATCHES_H
#define PLANISH_IMAGE_PATCHES_H

#include "image/image.h"

typedef struct pln_patching {
    int patch;                      /* pixels a side */
    int merge;                      /* a token is this many patches a side */
    int64_t min_pixels, max_pixels; /* the areas between which an image is not scaled */

    /* If these are set, every image is instead scaled to fill its budget: the usual one, and the
     * most that may replace it. */
    int usual_tokens, most_tokens;
} pln_patching;

/* An image's size in tokens. */
typedef struct pln_grid {
    int height, width;
} pln_grid;

static inline size_t pln_grid_tokens(pln_grid grid) {
    return (size_t)grid.height * (size_t)grid.width;
}

static inline size_t pln_grid_patches(const pln_patching *patching, pln_grid grid) {
    return pln_grid_tokens(grid) * patching->merge * patching->merge;
}

/* The grid nearest the image's own shape that has at most `budget` tokens. */
pln_grid pln_fit_grid(const pln_patching *patching, int width, int height, int budget);

/* Resizes the image to the grid, and fills `values` [patches, patch, patch, 3] with its bytes as
 * bf16, which holds them exactly. Each token's patches are together, and both go row by row. */
pln_status pln_cut_patches(const pln_patching *patching, pln_image *image, pln_grid grid,
                           uint16_t *values);

/* Fills `places` [2, patches] with each patch's row, and then each one's column. */
void pln_place_patches(const pln_patching *patching, pln_grid grid, int32_t *places);

#endif
