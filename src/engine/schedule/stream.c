#include "engine/schedule/stream.h"

#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

/* The kinds of held byte. A stop string cannot start inside a hidden token, or "end" would match
 * every <|end|>. */
enum { SHOWN, HIDDEN_FIRST, HIDDEN_REST };

typedef enum match { NO_MATCH, MATCH_SO_FAR, WHOLE_MATCH } match;

pln_status pln_stream_open(pln_stream *stream, const pln_tokenizer *tokenizer,
                           const pln_generate_options *options, int32_t last) {
    stream->tokenizer = tokenizer;
    stream->hides_control = !options->keep_control;
    stream->stop = options->stop;
    stream->stop_count = options->stop_count;
    /* After a control token a new text begins, so a word-start marker there is not a space. */
    pln_decode_options decoding = {.skip_control = stream->hides_control,
                                   .continuation = !pln_tokenizer_is_control(tokenizer, last)};
    return pln_decoder_new(tokenizer, &decoding, &stream->decoder);
}

static match match_at(const pln_stream *stream, size_t at, const char *stop, bool skips_hidden) {
    for (; *stop && at < stream->held.size; at++) {
        if (skips_hidden && stream->kinds.data[at] != SHOWN)
            continue;
        if (stream->held.data[at] != *stop++)
            return NO_MATCH;
    }
    return *stop ? MATCH_SO_FAR : WHOLE_MATCH;
}

/* The best match of any stop string, in the text as the model wrote it or as it is shown. A whole
 * one stops the stream. */
static match best_match_at(pln_stream *stream, size_t at) {
    char kind = stream->kinds.data[at];
    match best = NO_MATCH;
    for (size_t i = 0; i < stream->stop_count && kind != HIDDEN_REST; i++) {
        match written = match_at(stream, at, stream->stop[i], false);
        match shown = kind == SHOWN ? match_at(stream, at, stream->stop[i], true) : NO_MATCH;
        if (written == WHOLE_MATCH || shown == WHOLE_MATCH) {
            stream->stopped = true;
            stream->matched = i;
            return WHOLE_MATCH;
        }
        if (written == MATCH_SO_FAR || shown == MATCH_SO_FAR)
            best = MATCH_SO_FAR;
    }
    return best;
}

/* How much of the held text comes before any stop string, or any start of one at its end. A whole
 * one counts at once, even after the start of another. */
static size_t safe_length(pln_stream *stream, bool at_end) {
    size_t safe = stream->held.size;
    for (size_t at = 0; at < stream->held.size; at++) {
        match found = best_match_at(stream, at);
        if (found == WHOLE_MATCH)
            return at;
        if (found == MATCH_SO_FAR && !at_end && at < safe)
            safe = at;
    }
    return safe;
}

static pln_status hold(pln_stream *stream, const char *text, size_t size, bool is_hidden) {
    pln_bytes *kinds = &stream->kinds;
    PLN_TRY(pln_bytes_reserve(kinds, size));
    PLN_TRY(pln_bytes_append(&stream->held, text, size));
    memset(kinds->data + kinds->size, is_hidden ? HIDDEN_REST : SHOWN, size);
    if (is_hidden && size)
        kinds->data[kinds->size] = HIDDEN_FIRST;
    pln_bytes_set_size(kinds, kinds->size + size);
    return PLN_OK;
}

static pln_status take(pln_stream *stream, int32_t token) {
    if (stream->hides_control && pln_tokenizer_is_control(stream->tokenizer, token)) {
        const char *spelling = pln_tokenizer_spelling(stream->tokenizer, token);
        return hold(stream, spelling, strlen(spelling), true);
    }
    const char *text;
    size_t size;
    PLN_TRY(token < 0 ? pln_decoder_finish(stream->decoder, &text, &size)
                      : pln_decoder_push(stream->decoder, token, &text, &size));
    return hold(stream, text, size, false);
}

static void drop_front(pln_bytes *bytes, size_t size) {
    memmove(bytes->data, bytes->data + size, bytes->size - size);
    pln_bytes_set_size(bytes, bytes->size - size);
}

pln_status pln_stream_push(pln_stream *stream, int32_t token, pln_piece *piece) {
    *piece = (pln_piece){.token = token, .text = ""};
    if (!stream->decoder || stream->stopped)
        return PLN_OK;
    PLN_TRY(take(stream, token));
    pln_bytes *released = &stream->released;
    released->size = 0;
    PLN_TRY(pln_bytes_reserve(released, stream->held.size));

    size_t safe = safe_length(stream, token < 0);
    for (size_t at = 0; at < safe; at++)
        if (stream->kinds.data[at] == SHOWN)
            released->data[piece->length++] = stream->held.data[at];
    pln_bytes_set_size(released, piece->length);
    piece->text = released->data;
    drop_front(&stream->held, safe);
    drop_front(&stream->kinds, safe);
    return PLN_OK;
}

void pln_stream_free(pln_stream *stream) {
    pln_decoder_free(stream->decoder);
    pln_bytes_free(&stream->held);
    pln_bytes_free(&stream->kinds);
    pln_bytes_free(&stream->released);
}
