#include "engine/stream.h"

#include <string.h>

/* How much of the held text comes before any stop string, or any start of one at its end. A whole
 * one stops the stream at once, even after the start of another. */
static size_t safe_length(pln_stream *stream, bool at_end) {
    const pln_bytes *held = &stream->held;
    size_t safe = held->size;
    for (size_t at = 0; at < held->size; at++) {
        size_t left = held->size - at;
        for (size_t i = 0; i < stream->stop_count; i++) {
            const char *stop = stream->stop[i];
            size_t same = 0;
            while (same < left && stop[same] && stop[same] == held->data[at + same])
                same++;
            if (!stop[same]) {
                stream->stopped = true;
                return at;
            }
            if (same == left && !at_end && at < safe)
                safe = at;
        }
    }
    return safe;
}

pln_status pln_stream_push(pln_stream *stream, int32_t token, pln_piece *piece) {
    *piece = (pln_piece){.token = token, .text = ""};
    if (!stream->decoder || stream->stopped)
        return PLN_OK;
    const char *text;
    size_t size;
    pln_status status = token < 0 ? pln_decoder_finish(stream->decoder, &text, &size)
                                  : pln_decoder_push(stream->decoder, token, &text, &size);
    if (!status)
        status = pln_bytes_append(&stream->held, text, size);
    if (status)
        return status;

    pln_bytes *held = &stream->held;
    size_t safe = safe_length(stream, token < 0);
    if (safe == 0)
        return PLN_OK;
    stream->released.size = 0;
    status = pln_bytes_append(&stream->released, held->data, safe);
    if (status)
        return status;
    memmove(held->data, held->data + safe, held->size - safe);
    pln_bytes_set_size(held, held->size - safe);
    piece->text = stream->released.data;
    piece->length = safe;
    return PLN_OK;
}

void pln_stream_free(pln_stream *stream) {
    pln_decoder_free(stream->decoder);
    pln_bytes_free(&stream->held);
    pln_bytes_free(&stream->released);
}
