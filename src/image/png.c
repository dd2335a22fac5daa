/* PNG, through libpng. As with JPEG, a failure jumps back to a function that owns nothing. */
#include "image/decode.h"

#include "support/bytes.h"
#include "support/try.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

typedef struct source {
    const uint8_t *bytes;
    size_t left;
    bool lacked_memory;
} source;

static void on_error(png_structp png, png_const_charp message) {
    pln_fail(PLN_ERROR_FORMAT, "cannot decode the PNG: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

/* libpng would call this failure a damaged file, or go on without the EXIF orientation. */
static png_voidp allocate(png_structp png, png_alloc_size_t size) {
    void *block = malloc(size);
    ((source *)png_get_mem_ptr(png))->lacked_memory |= !block;
    return block;
}

static void release(png_structp png, png_voidp block) {
    (void)png;
    free(block);
}

static void on_read(png_structp png, png_bytep target, size_t size) {
    source *s = png_get_io_ptr(png);
    if (size > s->left)
        png_error(png, "the file is cut short");
    memcpy(target, s->bytes, size);
    s->bytes += size;
    s->left -= size;
}

static pln_status read_picture(png_structp png, png_infop info, pln_raster *raster) {
    /* Text and colour profiles are of no use here, and may inflate to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours come with a message */
    png_read_info(png, info);
    uint32_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    PLN_TRY(pln_image_check_size(width, height));

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    PLN_TRY(pln_raster_allocate(raster, width, height, png_get_channels(png, info)));
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < height; y++)
            png_read_row(png, raster->pixels + y * width * raster->channels, NULL);
    png_read_end(png, info); /* EXIF may come last */

    png_uint_32 exif_size = 0;
    png_bytep exif = NULL;
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        raster->orientation = pln_exif_orientation(exif, exif_size);
    return PLN_OK;
}

static pln_status read_or_escape(png_structp png, png_infop info, pln_raster *raster) {
    if (setjmp(png_jmpbuf(png)))
        return PLN_ERROR_FORMAT;
    return read_picture(png, info, raster);
}

/* XMP is a text chunk that is never compressed, so it is found without libpng. */
static int xmp_orientation(const uint8_t *bytes, size_t size) {
    enum { SIGNATURE = 8, WORD = 4, FRAME = 3 * WORD }; /* a chunk's length, type and checksum */
    static const char opening[] = "iTXtXML:com.adobe.xmp";
    for (size_t at = SIGNATURE; at + FRAME <= size;) {
        size_t length = png_get_uint_32(bytes + at);
        if (length > size - at - FRAME)
            break;
        if (length >= sizeof opening && memcmp(bytes + at + WORD, opening, sizeof opening) == 0)
            return pln_xmp_orientation(bytes + at + WORD, WORD + length);
        at += FRAME + length;
    }
    return 0;
}

pln_status pln_decode_png(const uint8_t *bytes, size_t size, pln_raster *raster) {
    source s = {.bytes = bytes, .left = size};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning,
                                               &s, allocate, release);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &s, on_read);
    pln_status status = info ? read_or_escape(png, info, raster) : pln_out_of_memory();
    png_destroy_read_struct(&png, &info, NULL);
    if (!raster->orientation)
        raster->orientation = xmp_orientation(bytes, size);
    return s.lacked_memory ? pln_out_of_memory() : status;
}
