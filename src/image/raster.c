/* A decoder's pixels, and turning them upright: cameras store the sensor's rows as they are, and
 * note how it was held. */
#include "image/decode.h"

#include "support/bytes.h"
#include "support/try.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12, SHORT_TYPE = 3, LONG_TYPE = 4 };

pln_status pln_raster_allocate(pln_raster *raster, int64_t width, int64_t height, int channels) {
    PLN_TRY(pln_image_check_size(width, height));
    if (raster->max_pixels && width * height > raster->max_pixels)
        return pln_fail(PLN_ERROR_LIMIT,
                        "the image is %" PRId64 "x%" PRId64 ", and max_pixels is %" PRId64, width,
                        height, raster->max_pixels);
    raster->width = (int)width;
    raster->height = (int)height;
    raster->channels = channels;
    raster->pixels = calloc((size_t)(width * height), (size_t)channels);
    return raster->pixels ? PLN_OK : pln_out_of_memory();
}

typedef struct tiff {
    const uint8_t *bytes;
    size_t size;
    bool big_endian;
} tiff;

/* An integer of `width` bytes, or 0 if it would pass the end. */
static uint32_t integer_at(const tiff *t, uint64_t offset, size_t width) {
    uint32_t value = 0;
    for (size_t i = 0; offset + width <= t->size && i < width; i++)
        value = value << 8 | t->bytes[offset + (t->big_endian ? i : width - 1 - i)];
    return value;
}

int pln_exif_orientation(const uint8_t *bytes, size_t size) {
    static const char prefix[6] = "Exif\0"; /* JPEG always has it, and the others sometimes */
    size_t skipped = size >= sizeof prefix && !memcmp(bytes, prefix, sizeof prefix) ? 6 : 0;
    tiff t = {bytes + skipped, size - skipped, size > skipped && bytes[skipped] == 'M'};
    if (integer_at(&t, 2, 2) != 42)
        return 0;
    uint64_t directory = integer_at(&t, 4, 4), count = integer_at(&t, directory, 2);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t entry = directory + 2 + i * ENTRY_BYTES;
        uint32_t type = integer_at(&t, entry + 2, 2);
        if (integer_at(&t, entry, 2) != ORIENTATION_TAG ||
            (type != SHORT_TYPE && type != LONG_TYPE))
            continue;
        uint32_t value = integer_at(&t, entry + 8, type == SHORT_TYPE ? 2 : 4);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

/* XMP has it as an attribute or as an element. */
int pln_xmp_orientation(const uint8_t *bytes, size_t size) {
    static const char *const openings[] = {"tiff:Orientation=\"", "tiff:Orientation='",
                                           "tiff:Orientation>"};
    for (size_t at = 0; at < size; at++) {
        for (size_t i = 0; bytes[at] == 't' && i < sizeof openings / sizeof *openings; i++) {
            size_t length = strlen(openings[i]);
            if (length < size - at && memcmp(bytes + at, openings[i], length) == 0 &&
                bytes[at + length] >= '1' && bytes[at + length] <= '8')
                return bytes[at + length] - '0';
        }
    }
    return 0;
}

pln_status pln_raster_orient(const pln_raster *raster, pln_image **image) {
    /* Which of the stored axes run backwards, and whether they then change places. */
    static const struct {
        bool flip_x, flip_y, transpose;
    } turns[] = {[2] = {1, 0, 0}, [3] = {1, 1, 0}, [4] = {0, 1, 0}, [5] = {0, 0, 1},
                 [6] = {0, 1, 1}, [7] = {1, 1, 1}, [8] = {1, 0, 1}};
    bool transpose = turns[raster->orientation].transpose;
    int width = transpose ? raster->height : raster->width;
    PLN_TRY(pln_image_allocate(width, transpose ? raster->width : raster->height, image));
    const uint8_t *pixel = raster->pixels;
    for (int row = 0; row < raster->height; row++) {
        size_t y = turns[raster->orientation].flip_y ? raster->height - 1 - row : row;
        for (int column = 0; column < raster->width; column++, pixel += PLN_RGB) {
            size_t x = turns[raster->orientation].flip_x ? raster->width - 1 - column : column;
            size_t target = transpose ? x * width + y : y * width + x;
            memcpy((*image)->pixels + target * PLN_RGB, pixel, PLN_RGB);
        }
    }
    return PLN_OK;
}
