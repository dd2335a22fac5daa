#include "image/image.h"

#include "support/bytes.h"
#include "support/try.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

pln_status pln_image_check_size(int64_t width, int64_t height) {
    if (width < 1 || height < 1)
        return pln_fail(PLN_ERROR_ARGUMENT, "an image of %" PRId64 "x%" PRId64 " has no pixels",
                        width, height);
    if (width > PLN_MAX_IMAGE_SIDE || height > PLN_MAX_IMAGE_SIDE ||
        width * height > PLN_MAX_IMAGE_PIXELS)
        return pln_fail(PLN_ERROR_LIMIT,
                        "the image is %" PRId64 "x%" PRId64
                        ", and the limits are %d pixels a side and %d in all",
                        width, height, PLN_MAX_IMAGE_SIDE, PLN_MAX_IMAGE_PIXELS);
    return PLN_OK;
}

pln_status pln_image_adopt(uint8_t *pixels, int width, int height, pln_image **image) {
    *image = pixels ? malloc(sizeof **image) : NULL;
    if (!*image) {
        free(pixels);
        return pln_out_of_memory();
    }
    **image = (pln_image){.width = width, .height = height, .pixels = pixels};
    atomic_init(&(*image)->owners, 1);
    return PLN_OK;
}

pln_status pln_image_allocate(int width, int height, pln_image **image) {
    return pln_image_adopt(malloc((size_t)width * height * PLN_RGB), width, height, image);
}

pln_image *pln_image_retain(pln_image *image) {
    atomic_fetch_add(&image->owners, 1);
    return image;
}

void pln_image_free(pln_image *image) {
    if (!image || atomic_fetch_sub(&image->owners, 1) > 1)
        return;
    free(image->pixels);
    free(image);
}

void pln_flatten_pixels(const uint8_t *pixels, int channels, size_t count, uint8_t *rgb) {
    if (channels == PLN_RGB) {
        memmove(rgb, pixels, count * PLN_RGB);
        return;
    }
    bool is_grey = channels < PLN_RGB, has_alpha = channels % 2 == 0;
    for (size_t i = 0; i < count; i++, pixels += channels) {
        int alpha = has_alpha ? pixels[channels - 1] : 255;
        for (int c = 0; c < PLN_RGB; c++)
            *rgb++ = (uint8_t)(255 - ((255 - pixels[is_grey ? 0 : c]) * alpha + 127) / 255);
    }
}

pln_status pln_image_new(const uint8_t *pixels, int width, int height, int channels, size_t stride,
                         pln_image **image) {
    if (image)
        *image = NULL;
    if (!pixels || !image)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_image_new: an argument is NULL");
    if (channels < 1 || channels > PLN_RGBA)
        return pln_fail(PLN_ERROR_ARGUMENT, "a pixel has from 1 to 4 channels, not %d", channels);
    PLN_TRY(pln_image_check_size(width, height));
    size_t row_bytes = (size_t)width * channels;
    if (stride && stride < row_bytes)
        return pln_fail(PLN_ERROR_ARGUMENT, "the stride is %zu bytes, but a row has %zu", stride,
                        row_bytes);
    PLN_TRY(pln_image_allocate(width, height, image));
    for (size_t y = 0; y < (size_t)height; y++)
        pln_flatten_pixels(pixels + y * (stride ? stride : row_bytes), channels, (size_t)width,
                           (*image)->pixels + y * width * PLN_RGB);
    return PLN_OK;
}

bool pln_image_equal(const pln_image *a, const pln_image *b) {
    return a == b || (a->width == b->width && a->height == b->height &&
                      memcmp(a->pixels, b->pixels, (size_t)a->width * a->height * PLN_RGB) == 0);
}

int pln_image_width(const pln_image *image) {
    return image ? image->width : 0;
}

int pln_image_height(const pln_image *image) {
    return image ? image->height : 0;
}

const uint8_t *pln_image_pixels(const pln_image *image) {
    return image ? image->pixels : NULL;
}
