/* Turns generated tokens into text that is safe to show: whole characters, and nothing that is or
 * may yet become a stop string. */
#ifndef PLANISH_ENGINE_STREAM_H
#define PLANISH_ENGINE_STREAM_H

#include <planish/model.h>

#include "support/bytes.h"

/* Start from {0}. Until it is opened, every piece is empty. */
typedef struct pln_stream {
    const pln_tokenizer *tokenizer;
    pln_decoder *decoder;
    bool hides_control;
    const char *const *stop;
    size_t stop_count;
    bool stopped;    /* a stop string has appeared */
    size_t matched;  /* which */
    pln_bytes held;  /* with the spelling of hidden control tokens, which stop strings can match */
    pln_bytes kinds; /* for each held byte, whether it is hidden */
    pln_bytes released;
} pln_stream;

/* Readies a stream for the text that follows the token `last`. It borrows the stop strings. */
pln_status pln_stream_open(pln_stream *stream, const pln_tokenizer *tokenizer,
                           const pln_generate_options *options, int32_t last);

/* Takes a token, or -1 at the end, and gives the text that this releases. The piece is valid until
 * the next call. */
pln_status pln_stream_push(pln_stream *stream, int32_t token, pln_piece *piece);

void pln_stream_free(pln_stream *stream);

#endif
