#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

typedef struct encoder {
    const pln_tokenizer *tokenizer;
    const pln_range *plain; /* the plain ranges not yet passed */
    size_t plain_count;
    pln_normalize_scratch normalize;
    pln_split_run split;
    pln_word_run words;
} encoder;

static bool is_raw(const pln_added_token *token) {
    return !token->normalized;
}

static bool is_control(const pln_added_token *token) {
    return token->control;
}

static bool is_raw_or_control(const pln_added_token *token) {
    return is_raw(token) || is_control(token);
}

static bool is_any(const pln_added_token *token) {
    return token != NULL;
}

static pln_status encode_word(void *user, pln_substring word) {
    encoder *e = user;
    if (e->tokenizer->model == PLN_UNIGRAM)
        return pln_unigram_encode(&e->tokenizer->unigram, &e->words, word);
    if (e->tokenizer->model == PLN_WORDPIECE)
        return pln_wordpiece_encode(&e->tokenizer->wordpiece, &e->words, word);
    return pln_bpe_encode(&e->tokenizer->bpe, &e->words, word);
}

/* Encodes a stretch that lies between tokens found in the raw text. */
static pln_status encode_stretch(encoder *e, pln_substring text, bool starts_text) {
    PLN_TRY(pln_normalize_text(&e->tokenizer->normalizer, &e->normalize, &text));
    const pln_added_set *set = &e->tokenizer->added_normalized;
    const pln_added_token *token;
    pln_range found = {0, 0};
    size_t done = 0;
    while ((token = pln_added_next(set, is_any, text, found.end, &found))) {
        if (!pln_word_allows(&e->words, token->id) || !pln_added_claim(token, text, done, &found))
            continue;
        PLN_TRY(
            pln_split(&e->split, pln_substring_cut(text, done, found.begin), starts_text && !done));
        PLN_TRY(pln_append_id(&e->words.ids, token->id));
        done = found.end;
    }
    return pln_split(&e->split, pln_substring_cut(text, done, text.length), starts_text && !done);
}

static bool overlaps_plain(encoder *e, pln_range found) {
    while (e->plain_count > 0 &&
           (e->plain->end <= found.begin || e->plain->end <= e->plain->begin)) {
        e->plain++;
        e->plain_count--;
    }
    return e->plain_count > 0 && e->plain->begin < found.end;
}

static pln_status encode_text(encoder *e, pln_substring text) {
    /* Plain ranges count raw bytes, so with any of them control tokens come from this pass alone.
     */
    pln_added_filter *sees = e->words.no_control ? is_raw_or_control : is_raw;
    const pln_added_token *token;
    pln_range found = {0, 0};
    size_t done = 0;
    while ((token = pln_added_next(&e->tokenizer->added, sees, text, found.end, &found))) {
        bool control = e->tokenizer->vocabulary.tokens[token->id].control;
        if ((control && overlaps_plain(e, found)) || !pln_added_claim(token, text, done, &found))
            continue;
        PLN_TRY(encode_stretch(e, pln_substring_cut(text, done, found.begin), done == 0));
        PLN_TRY(pln_append_id(&e->words.ids, token->id));
        done = found.end;
    }
    return encode_stretch(e, pln_substring_cut(text, done, text.length), done == 0);
}

static pln_status encode_all(encoder *e, pln_substring text, bool bare) {
    size_t valid = pln_substring_valid_length(text);
    if (valid < text.length)
        return pln_fail(PLN_ERROR_FORMAT, "the text is not valid UTF-8 at byte %zu", valid);
    if (!bare)
        PLN_TRY(
            pln_substring_append(&e->words.ids, pln_substring_of_buffer(&e->tokenizer->opening)));
    PLN_TRY(encode_text(e, text));
    if (!bare)
        PLN_TRY(
            pln_substring_append(&e->words.ids, pln_substring_of_buffer(&e->tokenizer->closing)));
    return PLN_OK;
}

pln_status pln_tokenizer_encode_guarded(const pln_tokenizer *tokenizer, const char *text,
                                        size_t length, const pln_range *plain, size_t plain_count,
                                        const pln_encode_options *options, int32_t **ids,
                                        size_t *count) {
    if (ids)
        *ids = NULL;
    if (count)
        *count = 0;
    if (!tokenizer || (!text && length > 0) || !ids || !count)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_tokenizer_encode: an argument is NULL");
    pln_encode_options chosen = options ? *options : (pln_encode_options){0};
    PLN_TRY(pln_tokenizer_check_reserved(chosen.reserved, sizeof chosen.reserved));

    encoder e = {.tokenizer = tokenizer,
                 .plain = chosen.control_as_text ? &(pln_range){0, length} : plain,
                 .plain_count = chosen.control_as_text ? 1 : plain_count,
                 .split = {.splitter = &tokenizer->splitter,
                           .take_word = encode_word,
                           .user = &e,
                           .original_length = length},
                 .words = {.vocabulary = &tokenizer->vocabulary,
                           .no_control = chosen.control_as_text || plain_count > 0}};
    pln_status status = encode_all(&e, (pln_substring){text ? text : "", length}, chosen.bare);
    if (status == PLN_OK) {
        *ids = (int32_t *)e.words.ids.data;
        *count = e.words.ids.size / sizeof **ids;
    } else {
        pln_bytes_free(&e.words.ids);
    }
    pln_normalize_scratch_free(&e.normalize);
    pln_split_run_free(&e.split);
    pln_bytes_free(&e.words.symbols);
    pln_queue_free(&e.words.queue);
    return status;
}

pln_status pln_tokenizer_encode(const pln_tokenizer *tokenizer, const char *text, size_t length,
                                const pln_encode_options *options, int32_t **ids, size_t *count) {
    pln_encode_options chosen = options ? *options : (pln_encode_options){0};
    chosen.control_as_text |= tokenizer && tokenizer->splits_control;
    return pln_tokenizer_encode_guarded(tokenizer, text, length, NULL, 0, &chosen, ids, count);
}

int32_t pln_tokenizer_next_control(const pln_tokenizer *tokenizer, const char *text, size_t length,
                                   size_t from, pln_range *where) {
    const pln_added_token *token =
        pln_added_next(&tokenizer->added, is_control, (pln_substring){text, length}, from, where);
    return token ? token->id : -1;
}
