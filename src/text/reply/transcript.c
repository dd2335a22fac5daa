#include "text/reply/transcript.h"

#include "text/tokenizer/pipeline.h"

static bool any_token(const pln_added_token *token) {
    return token != NULL;
}

int32_t pln_next_marker(const pln_tokenizer *tokenizer, pln_substring text, size_t from,
                        pln_range *where) {
    for (;; from = where->end) {
        const pln_added_token *token =
            pln_added_next(&tokenizer->added, any_token, text, from, where);
        if (!token)
            return -1;
        if (token->control || text.data[where->begin] == '<' || text.data[where->begin] == '[')
            return token->id;
    }
}

int32_t pln_marker_id(const pln_tokenizer *tokenizer, const char *spelling) {
    if (!spelling)
        return -1;
    const pln_substring text = pln_substring_of(spelling);
    pln_range where;
    const int32_t id = pln_next_marker(tokenizer, text, 0, &where);
    const bool is_whole = id >= 0 && where.end - where.begin == text.length;
    return is_whole && pln_substring_valid_length(text) == text.length ? id : -1;
}

bool pln_is_marker(const pln_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && pln_marker_id(tokenizer, pln_tokenizer_spelling(tokenizer, id)) == id;
}

pln_status pln_transcript_start(pln_transcript *transcript, const pln_tokenizer *tokenizer) {
    transcript->tokenizer = tokenizer;
    return pln_decoder_new(tokenizer, &(pln_decode_options){.continuation = true},
                           &transcript->decoder);
}

void pln_transcript_free(pln_transcript *transcript) {
    pln_decoder_free(transcript->decoder);
    pln_bytes_free(&transcript->text);
    pln_bytes_free(&transcript->is_marker);
}

static pln_status append(pln_transcript *transcript, pln_substring text, bool is_marker) {
    pln_bytes *flags = &transcript->is_marker;
    PLN_TRY(pln_bytes_reserve(flags, text.length));
    memset(flags->data + flags->size, is_marker, text.length);
    flags->size += text.length;
    return pln_substring_append(&transcript->text, text);
}

pln_status pln_transcript_flush(pln_transcript *transcript) {
    pln_substring text;
    PLN_TRY(pln_decoder_finish(transcript->decoder, &text.data, &text.length));
    return append(transcript, text, false);
}

pln_status pln_transcript_add(pln_transcript *transcript, int32_t id) {
    if (pln_is_marker(transcript->tokenizer, id)) {
        PLN_TRY(pln_transcript_flush(transcript));
        return append(transcript,
                      pln_substring_of(pln_tokenizer_spelling(transcript->tokenizer, id)), true);
    }
    pln_substring text;
    PLN_TRY(pln_decoder_push(transcript->decoder, id, &text.data, &text.length));
    return append(transcript, text, false);
}

bool pln_transcript_is_genuine(const pln_transcript *transcript, pln_range range) {
    const pln_substring text = pln_transcript_text(transcript, (pln_range){0, range.end});
    pln_range where = {.end = range.begin};
    while (pln_next_marker(transcript->tokenizer, text, where.end, &where) >= 0)
        if (!transcript->is_marker.data[where.begin])
            return false;
    return true;
}

size_t pln_transcript_find(const pln_transcript *transcript, pln_range within,
                           pln_substring wanted) {
    const char *text = pln_substring_of_buffer(&transcript->text).data;
    for (size_t at = within.begin; at < within.end; at++) {
        const char *found = memmem(text + at, within.end - at, wanted.data, wanted.length);
        if (!found)
            break;
        at = (size_t)(found - text);
        if (pln_transcript_is_genuine(transcript, (pln_range){at, at + wanted.length}))
            return at;
    }
    return within.end;
}

pln_substring pln_without_space(pln_substring text) {
    while (text.length > 0 && pln_is_space(text.data[0]))
        text = pln_substring_cut(text, 1, text.length);
    while (text.length > 0 && pln_is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}
