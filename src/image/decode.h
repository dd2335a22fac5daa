/* What each format's decoder gives. */
#ifndef PLANISH_IMAGE_DECODE_H
#define PLANISH_IMAGE_DECODE_H

#include "image/image.h"

/* Pixels as the file stores them. Start from {0}, and free `pixels` whatever a decoder returns. */
typedef struct pln_raster {
    uint8_t *pixels;
    int width, height;
    int channels;       /* PLN_RGB or PLN_RGBA */
    int orientation;    /* EXIF's, from 1 to 8, or 0 if the file has none */
    int64_t max_pixels; /* the caller's limit, or 0 */
} pln_raster;

/* Checks the size against the limits, and makes the pixels, all zero. */
pln_status pln_raster_allocate(pln_raster *raster, int64_t width, int64_t height, int channels);

pln_status pln_decode_jpeg(const uint8_t *bytes, size_t size, pln_raster *raster);
pln_status pln_decode_png(const uint8_t *bytes, size_t size, pln_raster *raster);
pln_status pln_decode_webp(const uint8_t *bytes, size_t size, pln_raster *raster);

/* The orientation in a block of EXIF or XMP data; 0 if it has none, or is damaged. EXIF's wins. */
int pln_exif_orientation(const uint8_t *bytes, size_t size);
int pln_xmp_orientation(const uint8_t *bytes, size_t size);

/* Makes an upright copy of an RGB raster that has an orientation. */
pln_status pln_raster_orient(const pln_raster *raster, pln_image **image);

#endif
