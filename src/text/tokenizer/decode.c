#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

#define REPLACEMENT_CHARACTER 0xFFFD

struct pln_decoder {
    pln_tokenizer *tokenizer;
    pln_decode_options options;
    bool has_token, has_text; /* whether any came before */
    pln_bytes bytes;          /* not yet given out: between calls, the start of one character */
    pln_bytes text;
};

/* An added token may have characters that stand for no byte. It then stands for itself. */
static pln_status append_byte_level(pln_bytes *out, pln_substring spelling) {
    size_t length_before = out->size;
    for (size_t at = 0; at < spelling.length;) {
        int byte = pln_character_to_byte(pln_substring_next(spelling, &at));
        if (byte < 0) {
            out->size = length_before;
            return pln_substring_append(out, spelling);
        }
        PLN_TRY(pln_bytes_append_byte(out, (char)byte));
    }
    return PLN_OK;
}

static bool hugs_previous_word(pln_substring spelling) {
    static const char *const starts[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (pln_substring_starts_with(spelling, pln_substring_of(starts[i])))
            return true;
    return false;
}

static pln_status append_wordpiece(pln_bytes *out, const pln_decoding *decoding,
                                   pln_substring spelling, bool is_first) {
    pln_substring prefix = pln_substring_of(decoding->mark.text);
    if (!is_first && pln_substring_starts_with(spelling, prefix))
        return pln_substring_append(out,
                                    pln_substring_cut(spelling, prefix.length, spelling.length));
    if (!is_first && !(decoding->cleanup && hugs_previous_word(spelling)))
        PLN_TRY(pln_bytes_append_byte(out, ' '));
    return pln_substring_append(out, spelling);
}

/* The byte that a token such as <0x0A> names, or -1. */
static int named_byte(pln_substring spelling) {
    if (spelling.length != 6 || !pln_substring_starts_with(spelling, pln_substring_of("<0x")) ||
        strspn(spelling.data + 3, "0123456789ABCDEFabcdef") != 2 || spelling.data[5] != '>')
        return -1;
    return (int)strtol(spelling.data + 3, NULL, 16);
}

static pln_status append_token(pln_bytes *out, const pln_decoding *decoding, pln_substring spelling,
                               bool is_first) {
    if (decoding->byte_fallback && named_byte(spelling) >= 0)
        return pln_bytes_append_byte(out, (char)named_byte(spelling));
    if (decoding->kind == PLN_DECODE_BYTE_LEVEL)
        return append_byte_level(out, spelling);
    if (decoding->kind == PLN_DECODE_WORDPIECE)
        return append_wordpiece(out, decoding, spelling, is_first);
    if (decoding->kind == PLN_DECODE_SPACED && !is_first)
        PLN_TRY(pln_bytes_append_byte(out, ' '));
    if (!decoding->mark.text[0])
        return pln_substring_append(out, spelling);
    bool drops_marks = decoding->kind == PLN_DECODE_METASPACE && is_first;
    return pln_substring_replace(out, spelling, pln_substring_of(decoding->mark.text),
                                 pln_substring_of(drops_marks ? "" : decoding->unmarked.text));
}

pln_status pln_tokenizer_append_bytes(const pln_tokenizer *tokenizer, int32_t id,
                                      pln_bytes *bytes) {
    pln_substring spelling = pln_vocabulary_spelling(&tokenizer->vocabulary, id);
    return spelling.data ? append_token(bytes, &tokenizer->decoding, spelling, false) : PLN_OK;
}

/* For bytes that start with no whole character: how many of them could begin one. */
static size_t unfinished_length(pln_substring text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4)
        return 0;
    /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
    uint8_t low = bytes[0] == 0xE0 ? 0xA0 : bytes[0] == 0xF0 ? 0x90 : 0x80;
    uint8_t high = bytes[0] == 0xED ? 0x9F : bytes[0] == 0xF4 ? 0x8F : 0xBF;
    if (text.length < 2 || bytes[1] < low || bytes[1] > high)
        return 1;
    return text.length > 2 && (bytes[2] & 0xC0) == 0x80 ? 3 : 2;
}

/* Moves what it can from the decoder's bytes to its text. */
static pln_status release(pln_decoder *decoder, bool at_end) {
    const pln_decoding *decoding = &decoder->tokenizer->decoding;
    pln_substring rest = pln_substring_of_buffer(&decoder->bytes);
    if (rest.length == 0)
        return PLN_OK;
    if (decoding->strip_space && !decoder->has_text && rest.data[0] == ' ')
        rest = pln_substring_cut(rest, 1, rest.length);
    decoder->has_text = true;
    while (rest.length > 0) {
        size_t taken = pln_substring_valid_length(rest);
        if (taken > 0) {
            PLN_TRY(pln_bytes_append(&decoder->text, rest.data, taken));
        } else {
            size_t unfinished = unfinished_length(rest);
            if (unfinished == rest.length && !at_end)
                break;
            taken = unfinished == 0 || decoding->byte_fallback ? 1 : unfinished;
            PLN_TRY(pln_append_character(&decoder->text, REPLACEMENT_CHARACTER));
        }
        rest = pln_substring_cut(rest, taken, rest.length);
    }
    memmove(decoder->bytes.data, rest.data, rest.length);
    decoder->bytes.size = rest.length;
    return PLN_OK;
}

static pln_status take(pln_decoder *decoder, int32_t id) {
    const pln_tokenizer *tokenizer = decoder->tokenizer;
    pln_substring spelling = pln_vocabulary_spelling(&tokenizer->vocabulary, id);
    if (!spelling.data ||
        (decoder->options.skip_control && pln_tokenizer_is_control(tokenizer, id)))
        return PLN_OK;
    PLN_TRY(append_token(&decoder->bytes, &tokenizer->decoding, spelling, !decoder->has_token));
    decoder->has_token = true;
    return release(decoder, false);
}

static void restart(pln_decoder *decoder) {
    decoder->has_token = decoder->has_text = decoder->options.continuation;
    decoder->bytes.size = 0;
}

static pln_status give_text(pln_decoder *decoder, const char **text, size_t *length) {
    PLN_TRY(pln_bytes_reserve(&decoder->text, 0));
    *text = decoder->text.data;
    if (length)
        *length = decoder->text.size;
    return PLN_OK;
}

pln_status pln_decoder_new(const pln_tokenizer *tokenizer, const pln_decode_options *options,
                           pln_decoder **decoder) {
    if (decoder)
        *decoder = NULL;
    if (!tokenizer || !decoder)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_decoder_new: an argument is NULL");
    pln_decode_options chosen = options ? *options : (pln_decode_options){0};
    PLN_TRY(pln_tokenizer_check_reserved(chosen.reserved, sizeof chosen.reserved));
    *decoder = calloc(1, sizeof **decoder);
    if (!*decoder)
        return pln_out_of_memory();
    (*decoder)->tokenizer = pln_tokenizer_retain(tokenizer);
    (*decoder)->options = chosen;
    restart(*decoder);
    return PLN_OK;
}

void pln_decoder_free(pln_decoder *decoder) {
    if (!decoder)
        return;
    pln_tokenizer_free(decoder->tokenizer);
    pln_bytes_free(&decoder->bytes);
    pln_bytes_free(&decoder->text);
    free(decoder);
}

/* Takes a token, or ends the text if there is none. A failure leaves the decoder as it was, since
 * the bytes that it held move only in the last step of a release. */
static pln_status advance(pln_decoder *decoder, const int32_t *id) {
    PLN_TRY(pln_bytes_reserve(&decoder->text, 0));
    pln_bytes_set_size(&decoder->text, 0);
    const pln_decoder before = *decoder;
    pln_status status = id ? take(decoder, *id) : release(decoder, true);
    if (status != PLN_OK) {
        decoder->has_token = before.has_token;
        decoder->has_text = before.has_text;
        decoder->bytes.size = before.bytes.size;
    }
    return status;
}

pln_status pln_decoder_push(pln_decoder *decoder, int32_t id, const char **text, size_t *length) {
    if (!decoder || !text)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_decoder_push: an argument is NULL");
    PLN_TRY(advance(decoder, &id));
    return give_text(decoder, text, length);
}

pln_status pln_decoder_finish(pln_decoder *decoder, const char **text, size_t *length) {
    if (!decoder || !text)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_decoder_finish: an argument is NULL");
    PLN_TRY(advance(decoder, NULL));
    restart(decoder);
    return give_text(decoder, text, length);
}

static pln_status decode_all(pln_decoder *decoder, const int32_t *ids, size_t count, char **text,
                             size_t *length) {
    for (size_t i = 0; i < count; i++)
        PLN_TRY(take(decoder, ids[i]));
    PLN_TRY(release(decoder, true));
    const char *lent;
    PLN_TRY(give_text(decoder, &lent, length));
    *text = decoder->text.data;
    decoder->text = (pln_bytes){0};
    return PLN_OK;
}

pln_status pln_tokenizer_decode(const pln_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                const pln_decode_options *options, char **text, size_t *length) {
    if (text)
        *text = NULL;
    if (!tokenizer || (!ids && count > 0) || !text)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_tokenizer_decode: an argument is NULL");
    pln_decoder *decoder;
    pln_status status = pln_decoder_new(tokenizer, options, &decoder);
    if (decoder)
        status = decode_all(decoder, ids, count, text, length);
    pln_decoder_free(decoder);
    return status;
}
