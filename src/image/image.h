/* The inside of an image. */
#ifndef PLANISH_IMAGE_IMAGE_H
#define PLANISH_IMAGE_IMAGE_H

#include <planish/image.h>

#include <stdatomic.h>

/* docs/limits.md lists these. */
enum {
    PLN_MAX_IMAGE_SIDE = 65535,
    PLN_MAX_IMAGE_PIXELS = 1 << 27,
    PLN_MAX_IMAGE_FILE_BYTES = 1 << 28,
    PLN_MAX_JPEG_SCANS = 100,
};

enum { PLN_RGB = 3, PLN_RGBA = 4 };

struct pln_image {
    atomic_size_t owners;
    int width, height;
    uint8_t *pixels;
};

pln_status pln_image_check_size(int64_t width, int64_t height);

/* An image whose pixels are yet to be written. */
pln_status pln_image_allocate(int width, int height, pln_image **image);

/* Takes over RGB pixels from malloc, even when it fails. */
pln_status pln_image_adopt(uint8_t *pixels, int width, int height, pln_image **image);

pln_image *pln_image_retain(pln_image *image);

/* Whether the two have the same size and pixels. */
bool pln_image_equal(const pln_image *a, const pln_image *b);

/* Turns pixels of 1 to 4 channels into RGB on white. With 3 or 4, `rgb` may be `pixels`. */
void pln_flatten_pixels(const uint8_t *pixels, int channels, size_t count, uint8_t *rgb);

/* Bicubic and antialiased, with the same bytes as Pillow gives. */
pln_status pln_image_resize(pln_image *image, int width, int height, pln_image **resized);

#endif
