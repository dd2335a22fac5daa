/* Reranking: each text joins the query in one or more windows, and takes their best logit. */
#include <planish/reranker.h>

#include "engine/embed/batches.h"
#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

struct pln_reranker {
    pln_encoder encoder;
    const pln_pair_piece *pieces; /* the tokenizer's */
    size_t piece_count;
    size_t room; /* for the tokens of a query and a text */
};

static pln_status read_pair(pln_reranker *reranker) {
    const pln_encoder *encoder = &reranker->encoder;
    PLN_TRY(pln_report_absence(&encoder->no_tokenizer));
    reranker->pieces = pln_tokenizer_pair(encoder->tokenizer, &reranker->piece_count);
    size_t firsts = 0, seconds = 0;
    for (size_t i = 0; i < reranker->piece_count; i++) {
        pln_pair_piece piece = reranker->pieces[i];
        firsts += piece.id == PLN_FIRST_TEXT;
        seconds += piece.id == PLN_SECOND_TEXT;
        if (piece.type < 0 || piece.type >= encoder->network.types)
            return pln_fail(PLN_ERROR_FORMAT,
                            "the tokenizer gives a token type, %d, that the model lacks",
                            (int)piece.type);
    }
    if (firsts != 1 || seconds != 1)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the tokenizer does not say how to join two texts");
    size_t most = (size_t)encoder->settings.max_tokens, added = reranker->piece_count - 2;
    if (most <= added)
        return pln_fail(PLN_ERROR_LIMIT, "a limit of %zu tokens leaves no room for a text", most);
    reranker->room = most - added;
    return PLN_OK;
}

pln_status pln_reranker_load(pln_device *device, const char *path,
                             const pln_reranker_options *options, pln_reranker **reranker) {
    PLN_REQUIRE(reranker);
    *reranker = NULL;
    PLN_REQUIRE(device);
    PLN_REQUIRE(path);
    pln_reranker_options given = options ? *options : (pln_reranker_options){0};
    PLN_TRY(PLN_CHECK_TAIL(pln_reranker_options, &given));
    pln_embedder_options loading = {.precision = given.precision,
                                    .no_fusion = given.no_fusion,
                                    .max_tokens = given.max_tokens,
                                    .on_progress = given.on_progress,
                                    .on_warning = given.on_warning,
                                    .user = given.user,
                                    .long_texts = given.long_texts};
    pln_reranker *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    pln_status status = pln_encoder_load(&made->encoder, device, path, &loading, true);
    if (!status)
        status = read_pair(made);
    if (status)
        pln_reranker_free(made);
    else
        *reranker = made;
    return status;
}

void pln_reranker_free(pln_reranker *reranker) {
    if (reranker)
        pln_encoder_free(&reranker->encoder);
    free(reranker);
}

pln_status pln_reranker_describe(const pln_reranker *reranker, pln_reranker_info *info) {
    PLN_REQUIRE(reranker);
    PLN_REQUIRE(info);
    *info = (pln_reranker_info){.max_tokens = reranker->encoder.settings.max_tokens,
                                .weight_bytes = reranker->encoder.weights->device_bytes};
    return PLN_OK;
}

static pln_status add_pair(const pln_reranker *reranker, pln_windows *windows, size_t index,
                           pln_ids query, pln_ids text) {
    for (size_t i = 0; i < reranker->piece_count; i++) {
        const pln_pair_piece *piece = &reranker->pieces[i];
        pln_ids ids = piece->id == PLN_FIRST_TEXT    ? query
                      : piece->id == PLN_SECOND_TEXT ? text
                                                     : (pln_ids){&piece->id, 1};
        PLN_TRY(pln_windows_append(windows, ids, piece->type));
    }
    return pln_windows_close(windows, index);
}

/* The shorter of the two stays whole if it fits half the room. Otherwise they share it, and the
 * longer gets the odd token. */
static pln_status add_truncated(const pln_reranker *reranker, pln_windows *windows, size_t index,
                                pln_ids query, pln_ids text) {
    size_t room = reranker->room, shorter = pln_min(pln_min(query.count, text.count), room / 2);
    size_t of_query = query.count > text.count ? room - shorter : shorter;
    return add_pair(reranker, windows, index, pln_windows_shorten(windows, query, of_query),
                    pln_windows_shorten(windows, text, room - of_query));
}

/* The windows overlap by half, so that an answer on the edge of one is whole in another. */
static pln_status add_split(const pln_reranker *reranker, pln_windows *windows, size_t index,
                            pln_ids query, pln_ids text) {
    if (query.count >= reranker->room)
        return pln_fail(PLN_ERROR_LIMIT, "the query's %zu tokens leave no room for it within %d",
                        query.count, reranker->encoder.settings.max_tokens);
    size_t size = reranker->room - query.count;
    for (size_t at = 0; at + size < text.count; at += (size + 1) / 2)
        PLN_TRY(add_pair(reranker, windows, index, query, pln_ids_part(text, at, size)));
    return add_pair(reranker, windows, index, query, pln_ids_part(text, text.count - size, size));
}

static pln_status add_ids(const pln_reranker *reranker, pln_windows *windows, size_t index,
                          pln_ids query, pln_ids text) {
    size_t count = query.count + text.count + reranker->piece_count - 2;
    if (windows->options.token_counts)
        windows->options.token_counts[index] = count;
    if (query.count + text.count <= reranker->room)
        return add_pair(reranker, windows, index, query, text);
    if (windows->options.long_texts == PLN_LONG_TRUNCATE)
        return add_truncated(reranker, windows, index, query, text);
    if (windows->options.long_texts == PLN_LONG_SPLIT)
        return add_split(reranker, windows, index, query, text);
    return pln_windows_refuse(windows, count);
}

static pln_status add_texts(const pln_reranker *reranker, pln_windows *windows, const char *query,
                            const char *const *texts, size_t count) {
    int32_t *query_ids, *ids;
    size_t query_count, length;
    pln_status status = pln_in_context(
        pln_windows_encode(windows, windows->prompt, query, true, &query_ids, &query_count),
        "the query");
    for (size_t i = 0; i < count && !status; i++) {
        status = pln_windows_encode(windows, "", texts[i], true, &ids, &length);
        if (!status)
            status = add_ids(reranker, windows, i, (pln_ids){query_ids, query_count},
                             (pln_ids){ids, length});
        pln_free(ids);
        pln_in_text(windows, status, i);
    }
    pln_free(query_ids);
    return status;
}

static pln_status score_windows(pln_encoder *encoder, const pln_windows *windows, float *logits) {
    if (!windows->count)
        return PLN_OK;
    float *results = calloc(windows->count, sizeof *results);
    pln_status status =
        results ? pln_run_in_batches(encoder, windows, results) : pln_out_of_memory();
    for (size_t i = 0; i < windows->count && !status; i++) {
        size_t text = pln_window_at(windows, i)->text;
        if (i == 0 || pln_window_at(windows, i - 1)->text != text || results[i] > logits[text])
            logits[text] = results[i];
    }
    free(results);
    return status;
}

pln_status pln_reranker_score(pln_reranker *reranker, const char *query, const char *const *texts,
                              size_t count, const pln_embedding_options *options, float *logits) {
    PLN_REQUIRE(reranker);
    pln_windows windows;
    PLN_TRY(pln_windows_start(&windows, &reranker->encoder, options));
    if (!count)
        return PLN_OK;
    PLN_REQUIRE(query);
    PLN_REQUIRE(texts);
    PLN_REQUIRE(logits);
    pln_status status = add_texts(reranker, &windows, query, texts, count);
    if (!status)
        status = score_windows(&reranker->encoder, &windows, logits);
    pln_windows_free(&windows);
    return status;
}
