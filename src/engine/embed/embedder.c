/* Embedding: each text becomes one or more windows, and their vectors become one. */
#include "engine/embed/batches.h"

#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct pln_embedder {
    pln_encoder encoder;
    size_t dimensions; /* the first so many of a pooled vector */
    size_t normalized; /* how many of its values are scaled to a length of one; 0 for none */
};

/* sentence-transformers cuts a vector after the checkpoint's own normalising, and before the one
 * that a caller asks for. */
static void choose_sizes(pln_embedder *embedder, pln_normalization asked) {
    const pln_sentence_settings *settings = &embedder->encoder.settings;
    size_t width = pln_encoder_width(&embedder->encoder);
    embedder->dimensions = pln_min(width, (size_t)settings->dimensions);
    if (asked == PLN_NORMALIZATION_ON)
        embedder->normalized = embedder->dimensions;
    else if (asked == PLN_NORMALIZATION_DEFAULT && settings->normalized)
        embedder->normalized = width;
}

pln_status pln_embedder_load(pln_device *device, const char *path,
                             const pln_embedder_options *options, pln_embedder **embedder) {
    PLN_REQUIRE(embedder);
    *embedder = NULL;
    PLN_REQUIRE(device);
    PLN_REQUIRE(path);
    pln_embedder_options given = options ? *options : (pln_embedder_options){0};
    pln_embedder *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    pln_status status = pln_encoder_load(&made->encoder, device, path, &given, false);
    if (status) {
        pln_embedder_free(made);
        return status;
    }
    choose_sizes(made, given.normalization);
    *embedder = made;
    return PLN_OK;
}

void pln_embedder_free(pln_embedder *embedder) {
    if (embedder)
        pln_encoder_free(&embedder->encoder);
    free(embedder);
}

pln_status pln_embedder_describe(const pln_embedder *embedder, pln_embedder_info *info) {
    PLN_REQUIRE(embedder);
    PLN_REQUIRE(info);
    *info = (pln_embedder_info){.dimensions = (int)embedder->dimensions,
                                .max_tokens = embedder->encoder.settings.max_tokens,
                                .pooling = embedder->encoder.settings.pooling,
                                .normalized = embedder->normalized > 0,
                                .weight_bytes = embedder->encoder.weights->device_bytes};
    return PLN_OK;
}

/* From texts to windows */

static pln_status add_window(pln_windows *windows, size_t text, pln_ids head, pln_ids body,
                             pln_ids tail) {
    PLN_TRY(pln_windows_append(windows, head, 0));
    PLN_TRY(pln_windows_append(windows, body, 0));
    PLN_TRY(pln_windows_append(windows, tail, 0));
    return pln_windows_close(windows, text);
}

/* How many of a text's ids, from `first` on, are its prompt's. The prompt's last token may have
 * joined the text's first. */
static pln_status count_prompt(const pln_windows *windows, pln_ids ids, size_t first,
                               size_t *count) {
    int32_t *own;
    size_t own_count;
    PLN_TRY(pln_windows_encode(windows, windows->prompt, "", true, &own, &own_count));
    for (*count = 0; *count < own_count && first + *count < ids.count; ++*count)
        if (own[*count] != ids.items[first + *count])
            break;
    pln_free(own);
    return PLN_OK;
}

/* Each window of a long text keeps [CLS] and [SEP], and when it is split, the prompt. */
static pln_status add_long_text(pln_windows *windows, size_t text, pln_ids ids) {
    const pln_encoder *encoder = windows->encoder;
    bool splits = windows->options.long_texts == PLN_LONG_SPLIT;
    size_t most = (size_t)encoder->settings.max_tokens, prompt = 0;
    size_t opening = pln_tokenizer_opening_count(encoder->tokenizer);
    size_t closing = pln_tokenizer_closing_count(encoder->tokenizer);
    if (splits)
        PLN_TRY(count_prompt(windows, ids, opening, &prompt));
    size_t fixed = opening + prompt + closing;
    if (fixed + splits > most)
        return pln_fail(PLN_ERROR_LIMIT, "a limit of %zu tokens leaves no room for it", most);
    pln_ids head = pln_ids_part(ids, 0, opening + prompt);
    pln_ids body = pln_ids_part(ids, head.count, ids.count - fixed);
    pln_ids tail = pln_ids_part(ids, ids.count - closing, closing);
    size_t room = most - fixed;
    if (!splits)
        return add_window(windows, text, head, pln_windows_shorten(windows, body, room), tail);
    for (size_t at = 0; at < body.count; at += room)
        PLN_TRY(add_window(windows, text, head,
                           pln_ids_part(body, at, pln_min(room, body.count - at)), tail));
    return PLN_OK;
}

static pln_status add_ids(pln_windows *windows, size_t text, pln_ids ids) {
    if (ids.count <= (size_t)windows->encoder->settings.max_tokens)
        return add_window(windows, text, (pln_ids){0}, ids, (pln_ids){0});
    if (windows->options.long_texts == PLN_LONG_REFUSE)
        return pln_windows_refuse(windows, ids.count);
    return add_long_text(windows, text, ids);
}

static pln_status add_text(pln_windows *windows, size_t index, const char *text) {
    int32_t *ids;
    size_t count;
    PLN_TRY(pln_windows_encode(windows, windows->prompt, text, false, &ids, &count));
    if (windows->options.token_counts)
        windows->options.token_counts[index] = count;
    pln_status status = add_ids(windows, index, (pln_ids){ids, count});
    pln_free(ids);
    return status;
}

/* From windows to vectors */

/* Pools a text's windows into the first one's result, as if their tokens were one list where the
 * pooling allows that, and else by their lengths. */
static void pool_windows(const pln_text_window *first, size_t count, pln_pooling pooling,
                         size_t width, float *results) {
    double tokens = 0;
    for (size_t k = 0; k < count; k++)
        tokens += (double)first[k].count;
    for (size_t i = 0; i < width && count > 1; i++) {
        double pooled = pooling == PLN_POOLING_MAX ? results[i] : 0;
        for (size_t k = 0; k < count; k++) {
            double value = results[k * width + i], share = (double)first[k].count / tokens;
            if (pooling == PLN_POOLING_MAX)
                pooled = fmax(pooled, value);
            else
                pooled += value * (pooling == PLN_POOLING_SQRT_MEAN ? sqrt(share) : share);
        }
        results[i] = (float)pooled;
    }
}

static void finish_vector(const pln_embedder *embedder, const float *pooled, float *vector) {
    double squares = 0;
    for (size_t i = 0; i < embedder->normalized; i++)
        squares += (double)pooled[i] * pooled[i];
    double length = embedder->normalized ? fmax(sqrt(squares), 1e-12) : 1;
    for (size_t i = 0; i < embedder->dimensions; i++)
        vector[i] = (float)(pooled[i] / length);
}

static pln_status embed_windows(pln_embedder *embedder, const pln_windows *windows,
                                float *vectors) {
    pln_encoder *encoder = &embedder->encoder;
    size_t width = pln_encoder_width(encoder);
    if (!windows->count)
        return PLN_OK;
    float *results = calloc(windows->count, width * sizeof *results);
    pln_status status =
        results ? pln_run_in_batches(encoder, windows, results) : pln_out_of_memory();
    for (size_t first = 0, end = 0; first < windows->count && !status; first = end) {
        const pln_text_window *window = pln_window_at(windows, first);
        while (end < windows->count && pln_window_at(windows, end)->text == window->text)
            end++;
        pool_windows(window, end - first, encoder->settings.pooling, width,
                     results + first * width);
        finish_vector(embedder, results + first * width,
                      vectors + window->text * embedder->dimensions);
    }
    free(results);
    return status;
}

pln_status pln_embedder_embed(pln_embedder *embedder, const char *const *texts, size_t count,
                              const pln_embedding_options *options, float *vectors) {
    PLN_REQUIRE(embedder);
    pln_windows windows;
    PLN_TRY(pln_windows_start(&windows, &embedder->encoder, options));
    if (!count)
        return PLN_OK;
    PLN_REQUIRE(texts);
    PLN_REQUIRE(vectors);
    pln_status status = pln_report_absence(&embedder->encoder.no_tokenizer);
    for (size_t i = 0; i < count && !status; i++)
        status = pln_in_text(&windows, add_text(&windows, i, texts[i]), i);
    if (!status)
        status = embed_windows(embedder, &windows, vectors);
    pln_windows_free(&windows);
    return status;
}

pln_status pln_embedder_embed_tokens(pln_embedder *embedder, const int32_t *const *tokens,
                                     const size_t *token_counts, size_t count, float *vectors) {
    PLN_REQUIRE(embedder);
    if (!count)
        return PLN_OK;
    PLN_REQUIRE(tokens);
    PLN_REQUIRE(token_counts);
    PLN_REQUIRE(vectors);
    pln_windows windows = {.encoder = &embedder->encoder, .options.long_texts = PLN_LONG_REFUSE};
    pln_status status = PLN_OK;
    for (size_t i = 0; i < count && !status; i++) {
        pln_ids ids = {tokens[i], tokens[i] ? token_counts[i] : 0};
        status = pln_in_text(&windows, add_ids(&windows, i, ids), i);
    }
    if (!status)
        status = embed_windows(embedder, &windows, vectors);
    pln_windows_free(&windows);
    return status;
}
