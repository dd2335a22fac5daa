/* Loading an embedder, and turning its texts into tokens. */
#include "engine/embed/embedder.h"

#include "formats/checkpoint.h"
#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <string.h>

static pln_status check_options(const pln_embedder_options *options) {
    if (options->precision != PLN_FAST && options->precision != PLN_EXACT)
        return pln_fail(PLN_ERROR_ARGUMENT, "the precision is neither PLN_FAST nor PLN_EXACT");
    if ((unsigned)options->pooling > PLN_POOLING_SQRT_MEAN)
        return pln_fail(PLN_ERROR_ARGUMENT, "%d is no pln_pooling", (int)options->pooling);
    if ((unsigned)options->normalization > PLN_NORMALIZATION_OFF)
        return pln_fail(PLN_ERROR_ARGUMENT, "%d is no pln_normalization",
                        (int)options->normalization);
    if (options->max_tokens < 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "max_tokens is negative");
    return PLN_CHECK_TAIL(pln_embedder_options, options);
}

static pln_status choose_settings(pln_embedder *embedder, const pln_embedder_options *options) {
    pln_sentence_settings *settings = &embedder->settings;
    int longest = pln_bert_length(&embedder->bert);
    if (options->max_tokens > longest)
        return pln_fail(PLN_ERROR_LIMIT, "%d tokens a text were asked for, but the model takes %d",
                        options->max_tokens, longest);
    if (options->max_tokens)
        settings->max_tokens = options->max_tokens;
    if (settings->max_tokens > longest)
        settings->max_tokens = longest;
    if (options->normalization)
        settings->normalized = options->normalization == PLN_NORMALIZATION_ON;
    if (!settings->pooling && options->on_warning)
        options->on_warning(options->user, "the checkpoint names no pooling, so the mean is used");
    if (!settings->pooling)
        settings->pooling = PLN_POOLING_MEAN;
    return PLN_OK;
}

static pln_status plan(pln_embedder *embedder, const pln_checkpoint *checkpoint, pln_device *device,
                       const pln_embedder_options *options) {
    PLN_TRY(pln_bert_plan(&embedder->bert, checkpoint, device));
    embedder->settings.pooling = options->pooling;
    PLN_TRY(pln_sentence_read(checkpoint, &embedder->settings));
    PLN_TRY(choose_settings(embedder, options));
    return pln_check_room(device, embedder->bert.weights.device_bytes, &embedder->on_host);
}

/* Ids can be embedded without a tokenizer, so a failure waits for whoever brings text. */
static pln_status load_tokenizer(pln_embedder *embedder, const pln_checkpoint *checkpoint) {
    pln_status status = pln_tokenizer_load(checkpoint, &embedder->tokenizer);
    if (!status && embedder->settings.lowercase)
        status = pln_tokenizer_lowercase_first(embedder->tokenizer);
    return pln_note_absence(&embedder->no_tokenizer, status);
}

static pln_status load(pln_embedder *embedder, const pln_checkpoint *checkpoint, pln_device *device,
                       const pln_embedder_options *options) {
    pln_status status = plan(embedder, checkpoint, device, options);
    if (status)
        return pln_in_context(status, pln_checkpoint_path(checkpoint));
    PLN_TRY(load_tokenizer(embedder, checkpoint));
    /* No warning of unused weights: a pooler or a head for training is usual. */
    pln_model_options loading = {.on_progress = options->on_progress, .user = options->user};
    return pln_weight_list_load(&embedder->bert.weights, &loading);
}

pln_status pln_embedder_load(pln_device *device, const char *path,
                             const pln_embedder_options *options, pln_embedder **embedder) {
    PLN_REQUIRE(embedder);
    *embedder = NULL;
    PLN_REQUIRE(device);
    PLN_REQUIRE(path);
    pln_embedder_options given = options ? *options : (pln_embedder_options){0};
    PLN_TRY(check_options(&given));
    pln_embedder *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    made->compiling =
        (pln_compile_options){.precision = given.precision, .no_fusion = given.no_fusion};

    pln_checkpoint *checkpoint = NULL;
    pln_checkpoint_options opening = {.on_warning = given.on_warning, .user = given.user};
    pln_status status = pln_checkpoint_open(path, &opening, &checkpoint);
    if (!status)
        status = load(made, checkpoint, device, &given);
    pln_checkpoint_free(checkpoint);
    if (status)
        pln_embedder_free(made);
    else
        *embedder = made;
    return status;
}

void pln_embedder_free(pln_embedder *embedder) {
    if (!embedder)
        return;
    pln_drop_batches(embedder, 0);
    pln_tokenizer_free(embedder->tokenizer);
    pln_bytes_free(&embedder->settings.prompt);
    pln_bert_free(&embedder->bert);
    free(embedder);
}

pln_status pln_embedder_describe(const pln_embedder *embedder, pln_embedder_info *info) {
    PLN_REQUIRE(embedder);
    PLN_REQUIRE(info);
    *info = (pln_embedder_info){.dimensions = embedder->bert.hidden_size,
                                .max_tokens = embedder->settings.max_tokens,
                                .pooling = embedder->settings.pooling,
                                .normalized = embedder->settings.normalized,
                                .weight_bytes = embedder->bert.weights.device_bytes};
    return PLN_OK;
}

static pln_status check_tokens(const pln_embedder *embedder, const int32_t *tokens, size_t count) {
    if (!tokens || !count)
        return pln_fail(PLN_ERROR_ARGUMENT, "it has no tokens");
    if (count > (size_t)embedder->settings.max_tokens)
        return pln_fail(PLN_ERROR_LIMIT, "it has %zu tokens, and the limit is %d", count,
                        embedder->settings.max_tokens);
    return pln_check_tokens(tokens, count, embedder->bert.vocabulary);
}

static pln_status in_text(pln_status status, size_t index) {
    if (status)
        pln_fail(status, "text %zu: %s", index + 1, pln_last_error());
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
    for (size_t i = 0; i < count; i++)
        PLN_TRY(in_text(check_tokens(embedder, tokens[i], token_counts[i]), i));
    return pln_embed_in_batches(embedder, tokens, token_counts, count, vectors);
}

static pln_status encode(const pln_embedder *embedder, const char *text, int32_t **ids,
                         size_t *count) {
    if (!text)
        return pln_null_argument("pln_embedder_embed", "the text");
    const pln_bytes *prompt = &embedder->settings.prompt;
    pln_bytes whole = {0};
    pln_status status =
        prompt->size ? pln_bytes_append(&whole, prompt->data, prompt->size) : PLN_OK;
    if (!status)
        status = pln_bytes_append_text(&whole, text);
    if (!status)
        status =
            pln_tokenizer_encode(embedder->tokenizer, whole.data, whole.size, NULL, ids, count);
    pln_bytes_free(&whole);
    return status;
}

/* A text that is cut still ends with [SEP]. */
static size_t cut(const pln_embedder *embedder, int32_t *ids, size_t count) {
    size_t most = (size_t)embedder->settings.max_tokens;
    size_t closing = pln_tokenizer_closing_count(embedder->tokenizer);
    if (count <= most)
        return count;
    if (closing < most)
        memmove(ids + most - closing, ids + count - closing, closing * sizeof *ids);
    return most;
}

pln_status pln_embedder_embed(pln_embedder *embedder, const char *const *texts, size_t count,
                              const pln_embedding_options *options, float *vectors) {
    PLN_REQUIRE(embedder);
    pln_embedding_options given = options ? *options : (pln_embedding_options){0};
    PLN_TRY(PLN_CHECK_TAIL(pln_embedding_options, &given));
    if (!count)
        return PLN_OK;
    PLN_REQUIRE(texts);
    PLN_REQUIRE(vectors);
    PLN_TRY(pln_report_absence(&embedder->no_tokenizer));
    int32_t **ids = calloc(count, sizeof *ids);
    size_t *lengths = calloc(count, sizeof *lengths);
    pln_status status = ids && lengths ? PLN_OK : pln_out_of_memory();
    for (size_t i = 0; i < count && !status; i++) {
        status = in_text(encode(embedder, texts[i], &ids[i], &lengths[i]), i);
        if (given.token_counts)
            given.token_counts[i] = lengths[i];
        lengths[i] = status ? 0 : cut(embedder, ids[i], lengths[i]);
    }
    if (!status)
        status = pln_embedder_embed_tokens(embedder, (const int32_t *const *)ids, lengths, count,
                                           vectors);
    for (size_t i = 0; ids && i < count; i++)
        free(ids[i]);
    free(ids);
    free(lengths);
    return status;
}
