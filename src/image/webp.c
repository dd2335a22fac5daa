/* WebP, through libwebp. A still picture is read as an animation of one frame. */
#include "image/decode.h"

#include "support/bytes.h"
#include "support/try.h"

#include <errno.h>
#include <webp/decode.h>
#include <webp/demux.h>

/* libwebp calls most failed allocations damage, and only what malloc left in errno tells. */
static pln_status damaged(void) {
    if (errno == ENOMEM)
        return pln_out_of_memory();
    return pln_fail(PLN_ERROR_FORMAT, "cannot decode the WebP: the file is damaged or cut short");
}

/* The demuxer has checked that the frame lies within the canvas. */
static pln_status draw_frame(const WebPIterator *frame, pln_raster *raster) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "libwebp is not the version that was built with");
    size_t stride = (size_t)raster->width * PLN_RGBA;
    size_t start = frame->y_offset * stride + (size_t)frame->x_offset * PLN_RGBA;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA =
        (WebPRGBABuffer){raster->pixels + start, (int)stride, raster->height * stride - start};
    VP8StatusCode code = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return pln_out_of_memory();
    return code == VP8_STATUS_OK ? PLN_OK : damaged();
}

static int orientation_in(const WebPDemuxer *file, const char *name,
                          int (*read)(const uint8_t *bytes, size_t size)) {
    WebPChunkIterator found;
    int orientation =
        WebPDemuxGetChunk(file, name, 1, &found) ? read(found.chunk.bytes, found.chunk.size) : 0;
    WebPDemuxReleaseChunkIterator(&found);
    return orientation;
}

static pln_status read_picture(const WebPDemuxer *file, pln_raster *raster) {
    PLN_TRY(pln_raster_allocate(raster, WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                                WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), PLN_RGBA));
    raster->orientation = orientation_in(file, "EXIF", pln_exif_orientation);
    if (!raster->orientation)
        raster->orientation = orientation_in(file, "XMP ", pln_xmp_orientation);

    WebPIterator frame;
    pln_status status = WebPDemuxGetFrame(file, 1, &frame) ? draw_frame(&frame, raster) : damaged();
    WebPDemuxReleaseIterator(&frame);
    return status;
}

pln_status pln_decode_webp(const uint8_t *bytes, size_t size, pln_raster *raster) {
    errno = 0;
    WebPDemuxer *file = WebPDemux(&(WebPData){bytes, size});
    pln_status status = file ? read_picture(file, raster) : damaged();
    WebPDemuxDelete(file);
    return status;
}
