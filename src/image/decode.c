/* From a file's bytes to an image: choosing the decoder, and what follows each of them. */
#include "image/decode.h"

#include "support/file.h"
#include "support/reserved.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

static bool has_mark(const uint8_t *bytes, size_t size, size_t offset, const char *mark) {
    return size >= offset + strlen(mark) && memcmp(bytes + offset, mark, strlen(mark)) == 0;
}

static pln_status decode_raster(const uint8_t *bytes, size_t size, pln_raster *raster) {
    if (has_mark(bytes, size, 0, "\xff\xd8\xff"))
        return pln_decode_jpeg(bytes, size, raster);
    if (has_mark(bytes, size, 0, "\x89PNG"))
        return pln_decode_png(bytes, size, raster);
    if (has_mark(bytes, size, 0, "RIFF") && has_mark(bytes, size, 8, "WEBP"))
        return pln_decode_webp(bytes, size, raster);
    const char *other = has_mark(bytes, size, 0, "GIF8")   ? "GIF"
                        : has_mark(bytes, size, 4, "ftyp") ? "HEIC, AVIF or video"
                        : has_mark(bytes, size, 0, "%PDF") ? "PDF"
                                                           : NULL;
    if (other)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "this is %s: convert it to JPEG, PNG or WebP",
                        other);
    return pln_fail(PLN_ERROR_FORMAT, "this is not a JPEG, PNG or WebP image");
}

static pln_status check_file_size(uint64_t size) {
    if (size > PLN_MAX_IMAGE_FILE_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "the image file has %llu bytes, and the limit is %d",
                        (unsigned long long)size, PLN_MAX_IMAGE_FILE_BYTES);
    return size ? PLN_OK : pln_fail(PLN_ERROR_FORMAT, "the image file is empty");
}

pln_status pln_image_decode(const void *bytes, size_t size, const pln_image_options *options,
                            pln_image **image) {
    if (image)
        *image = NULL;
    if (!bytes || !image)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_image_decode: an argument is NULL");
    pln_image_options given = options ? *options : (pln_image_options){0};
    PLN_TRY(PLN_CHECK_TAIL(pln_image_options, &given));
    if (given.max_pixels < 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "max_pixels is negative");
    PLN_TRY(check_file_size(size));
    pln_raster raster = {.max_pixels = given.max_pixels};
    pln_status status = decode_raster(bytes, size, &raster);
    if (!status && raster.channels == PLN_RGBA)
        pln_flatten_pixels(raster.pixels, PLN_RGBA, (size_t)raster.width * raster.height,
                           raster.pixels);
    if (!status && raster.orientation <= 1)
        return pln_image_adopt(raster.pixels, raster.width, raster.height, image);
    if (!status)
        status = pln_raster_orient(&raster, image);
    free(raster.pixels);
    return status;
}

static pln_status decode_file(const pln_file *file, const pln_image_options *options,
                              pln_image **image) {
    pln_bytes bytes = {0};
    PLN_TRY(pln_file_check_download(file));
    pln_status status = check_file_size(file->size);
    if (!status)
        status = pln_bytes_reserve(&bytes, (size_t)file->size);
    if (status)
        return pln_in_context(status, file->path);
    status = pln_file_read_at(file, 0, bytes.data, (size_t)file->size);
    if (!status)
        status = pln_in_context(pln_image_decode(bytes.data, (size_t)file->size, options, image),
                                file->path);
    pln_bytes_free(&bytes);
    return status;
}

pln_status pln_image_load(const char *path, const pln_image_options *options, pln_image **image) {
    if (image)
        *image = NULL;
    if (!path || !image)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_image_load: an argument is NULL");
    pln_file file;
    pln_status status = pln_file_open(path, &file);
    if (!status)
        status = decode_file(&file, options, image);
    pln_file_close(&file);
    return status;
}
