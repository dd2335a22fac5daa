/* JPEG, through libjpeg-turbo. It reports a failure by a callback that must not return, so all
 * that needs freeing lives outside the function that the callback jumps back to. */
#include "image/decode.h"

#include "support/try.h"

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs FILE */

#include <jpeglib.h>

#include <jerror.h>

enum { EXIF_MARKER = JPEG_APP0 + 1, CMYK = 4 };

typedef struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    pln_status status;
} reader;

static _Noreturn void escape(j_common_ptr jpeg, pln_status status) {
    reader *r = jpeg->client_data;
    r->status = status;
    longjmp(r->escape, 1);
}

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    int code = jpeg->err->msg_code;
    pln_status status = code == JERR_OUT_OF_MEMORY   ? PLN_ERROR_MEMORY
                        : code == JERR_IMAGE_TOO_BIG ? PLN_ERROR_LIMIT
                                                     : PLN_ERROR_FORMAT;
    escape(jpeg, pln_fail(status, "cannot decode the JPEG: %s", message));
}

/* After these warnings the library would make up the rest of the picture. Others are harmless. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(jpeg);
}

/* Each scan of a progressive file takes a few bytes, and a pass over the whole picture. */
static void on_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > PLN_MAX_JPEG_SCANS)
        escape(jpeg,
               pln_fail(PLN_ERROR_LIMIT, "the JPEG has more than %d scans", PLN_MAX_JPEG_SCANS));
}

/* Files hold what each ink leaves of the light, after Adobe's practice. */
static void convert_inks(const uint8_t *inks, size_t count, uint8_t *rgb) {
    for (size_t i = 0; i < count; i++, inks += CMYK)
        for (int c = 0; c < PLN_RGB; c++)
            *rgb++ = (uint8_t)((inks[c] * inks[CMYK - 1] + 127) / 255);
}

static pln_status read_picture(j_decompress_ptr jpeg, pln_raster *raster) {
    jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m && !raster->orientation; m = m->next)
        raster->orientation = pln_exif_orientation(m->data, m->data_length);
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m && !raster->orientation; m = m->next)
        raster->orientation = pln_xmp_orientation(m->data, m->data_length);
    PLN_TRY(pln_raster_allocate(raster, jpeg->image_width, jpeg->image_height, PLN_RGB));

    bool has_inks = jpeg->num_components == CMYK;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    size_t width = jpeg->output_width;
    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * CMYK, 1);
    for (size_t y = 0; y < jpeg->output_height; y++) {
        JSAMPROW row = raster->pixels + y * width * PLN_RGB;
        jpeg_read_scanlines(jpeg, has_inks ? inks : &row, 1);
        if (has_inks)
            convert_inks(inks[0], width, row);
    }
    return PLN_OK;
}

static pln_status read_or_escape(reader *r, const uint8_t *bytes, size_t size, pln_raster *raster) {
    if (setjmp(r->escape))
        return r->status;
    jpeg_create_decompress(&r->jpeg);
    r->jpeg.progress = &r->progress;
    jpeg_mem_src(&r->jpeg, bytes, size);
    return read_picture(&r->jpeg, raster);
}

pln_status pln_decode_jpeg(const uint8_t *bytes, size_t size, pln_raster *raster) {
    reader r = {.progress.progress_monitor = on_progress};
    r.jpeg.client_data = &r;
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    pln_status status = read_or_escape(&r, bytes, size, raster);
    jpeg_destroy_decompress(&r.jpeg);
    return status;
}
