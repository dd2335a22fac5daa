/* Turns generated tokens into text that is safe to show: whole characters, and nothing that is or
 * may yet become a stop string. */
#ifndef PLANISH_ENGINE_STREAM_H
#define PLANISH_ENGINE_STREAM_H

#include <planish/model.h>

#include "support/bytes.h"

/* Start from {0} and set the stop strings. Without a decoder every piece is empty. */
typedef struct pln_stream {
    pln_decoder *decoder;
    const char *const *stop;
    size_t stop_count;
    bool stopped; /* a stop string has appeared */
    pln_bytes held, released;
} pln_stream;

/* Takes a token, or -1 at the end, and gives the text that this releases. The piece is valid until
 * the next call. */
pln_status pln_stream_push(pln_stream *stream, int32_t token, pln_piece *piece);

void pln_stream_free(pln_stream *stream);

#endif
