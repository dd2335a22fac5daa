/* Decodes an image, and cuts it into patches under a small budget. */
#include "image/patches.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { PATCH = 4, MERGE = 2, BUDGET = 9 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const pln_patching patching = {PATCH, MERGE, .min_pixels = 256, .max_pixels = 1 << 20};
    uint16_t values[BUDGET * MERGE * MERGE * PATCH * PATCH * PLN_RGB];
    pln_image *image;
    if (pln_image_decode(data, size, NULL, &image) == PLN_OK)
        pln_cut_patches(&patching, image,
                        pln_fit_grid(&patching, image->width, image->height, BUDGET), values);
    pln_image_free(image);
    return 0;
}
