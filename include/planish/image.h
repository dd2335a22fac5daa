/* Images, to show to a model that takes them: see pln_prompt_options in model.h.
 *
 * An image is upright 8-bit RGB, at the size that it came in. It never changes, so any number of
 * threads and sequences may share one. The caller frees it; a sequence keeps those that it holds
 * alive. Whatever is transparent is put on white. */
#ifndef PLANISH_IMAGE_H
#define PLANISH_IMAGE_H

#include <planish/base.h>

typedef struct pln_image pln_image;

typedef struct pln_image_options {
    int64_t max_pixels; /* a larger image gives PLN_ERROR_LIMIT before it is decoded */
    uint64_t reserved[5];
} pln_image_options;

/* Decodes a JPEG, PNG or WebP file, or the bytes of one, and applies its EXIF orientation. An
 * animation gives its first frame. docs/limits.md has the limits. */
PLN_API pln_status pln_image_load(const char *path, const pln_image_options *options,
                                  pln_image **image);
PLN_API pln_status pln_image_decode(const void *bytes, size_t size,
                                    const pln_image_options *options, pln_image **image);

/* Copies rows of pixels, from the top. A pixel is `channels` bytes: 1 for grey, 2 for grey and
 * alpha, 3 for RGB or 4 for RGBA, not premultiplied. Rows start `stride` bytes apart; 0 means that
 * they have no gaps. */
PLN_API pln_status pln_image_new(const uint8_t *pixels, int width, int height, int channels,
                                 size_t stride, pln_image **image);

PLN_API void pln_image_free(pln_image *image);

PLN_API int pln_image_width(const pln_image *image);
PLN_API int pln_image_height(const pln_image *image);

/* Lends the [height, width, 3] bytes, until the image is freed. */
PLN_API const uint8_t *pln_image_pixels(const pln_image *image);

#endif
