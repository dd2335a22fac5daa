#include "engine/schedule/reply.h"

#include "support/try.h"

#include <float.h>
#include <math.h>
#include <string.h>

static bool within(float value, float most) {
    return value >= 0 && value <= most;
}

static pln_status check_sampling(const pln_sampling *sampling) {
    if (sampling->refusal)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s: set the temperature to go without it",
                        sampling->refusal);
    if (!within(sampling->temperature, FLT_MAX) || !within(sampling->repeat_penalty, FLT_MAX) ||
        sampling->top_k < 0)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "temperature, top_k and repeat_penalty must be finite and not negative");
    if (!within(sampling->top_p, 1) || !within(sampling->min_p, 1))
        return pln_fail(PLN_ERROR_ARGUMENT, "top_p and min_p must be from 0 to 1");
    if (!isfinite(sampling->presence_penalty) || !isfinite(sampling->frequency_penalty))
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "presence_penalty and frequency_penalty must be finite");
    return PLN_CHECK_TAIL(pln_sampling, sampling);
}

/* The pointers come first, and the strings after them. */
static pln_status copy_stop_strings(pln_reply *reply) {
    pln_generate_options *options = &reply->options;
    size_t pointers = options->stop_count * sizeof(char *), size = pointers;
    for (size_t i = 0; i < options->stop_count; i++) {
        if (!options->stop || !options->stop[i] || !options->stop[i][0])
            return pln_fail(PLN_ERROR_ARGUMENT, "stop string %zu is empty", i);
        size += strlen(options->stop[i]) + 1;
    }
    PLN_TRY(pln_bytes_reserve(&reply->stop, size));
    pln_bytes_set_size(&reply->stop, pointers);
    const char **copies = (const char **)reply->stop.data;
    for (size_t i = 0; i < options->stop_count; i++) {
        copies[i] = reply->stop.data + reply->stop.size;
        pln_bytes_append(&reply->stop, options->stop[i], strlen(options->stop[i]) + 1);
    }
    options->stop = copies;
    return PLN_OK;
}

static pln_status open_stream(pln_reply *reply) {
    const pln_generate_options *options = &reply->options;
    const pln_sequence *sequence = reply->sequence;
    const pln_model *model = sequence->context->model;
    if (options->stop_count)
        PLN_TRY(copy_stop_strings(reply));
    if (options->stop_count && !model->tokenizer)
        return pln_fail(model->no_tokenizer.status, "stop strings need a tokenizer: %s",
                        model->no_tokenizer.message);
    if (!model->tokenizer || !(options->on_piece || options->stop_count))
        return PLN_OK;
    return pln_stream_open(&reply->stream, model->tokenizer, options,
                           sequence->tokens[sequence->length - 1]);
}

/* Leaves to the checkpoint what the caller did not set. */
static void take_defaults(pln_reply *reply, const pln_model *model) {
    const pln_defaults *defaults = &model->defaults;
    pln_generate_options *options = &reply->options;
    reply->sampling = options->sampling ? *options->sampling : defaults->sampling;
    if (options->ignore_end)
        return;
    if (!options->max_tokens)
        options->max_tokens = pln_defaults_max_tokens(defaults, reply->sequence->length);
    if (!options->stop_count && model->tokenizer) {
        options->stop = (const char *const *)defaults->stop;
        options->stop_count = defaults->stop_count;
    }
}

static pln_status count_scores(pln_reply *reply, int vocabulary) {
    int top = reply->options.top_logprobs;
    if (top < 0 || top > PLN_MAX_TOP_LOGPROBS)
        return pln_fail(PLN_ERROR_ARGUMENT, "top_logprobs is %d, and must be from 0 to %d", top,
                        PLN_MAX_TOP_LOGPROBS);
    if (top || reply->options.logprobs)
        reply->scores = 1 + (int)pln_min(top, vocabulary);
    return PLN_OK;
}

pln_status pln_reply_start(pln_reply *reply, pln_sequence *sequence,
                           const pln_generate_options *options) {
    const pln_context *context = sequence->context;
    reply->sequence = sequence;
    reply->options = *options;
    take_defaults(reply, context->model);
    if (sequence->length == 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty: there is no token to continue");
    size_t room = (size_t)context->options.context_length - sequence->length;
    size_t wanted = reply->options.max_tokens;
    reply->start = sequence->length;
    reply->end = sequence->length + (wanted && wanted < room ? wanted : room);
    PLN_TRY(PLN_CHECK_TAIL(pln_generate_options, options));
    PLN_TRY(check_sampling(&reply->sampling));
    PLN_TRY(count_scores(reply, context->model->network.vocabulary));
    PLN_TRY(open_stream(reply));
    return pln_lists_open(&reply->lists, sequence, options, &reply->sampling);
}

void pln_reply_free(pln_reply *reply) {
    pln_stream_free(&reply->stream);
    pln_lists_free(&reply->lists);
    pln_bytes_free(&reply->stop);
}

static void finish(pln_reply *reply, pln_finish reason) {
    reply->is_done = true;
    reply->finish = reason;
}

static bool deliver(const pln_reply *reply, const pln_piece *piece) {
    return !reply->options.on_piece || reply->options.on_piece(reply->options.user, piece);
}

static pln_status finish_and_flush(pln_reply *reply, pln_finish reason) {
    pln_piece rest;
    PLN_TRY(pln_stream_push(&reply->stream, -1, &rest));
    if (rest.length)
        deliver(reply, &rest);
    finish(reply, reason);
    return PLN_OK;
}

pln_status pln_reply_accept(pln_reply *reply, int32_t token) {
    pln_sequence *sequence = reply->sequence;
    bool ends = !reply->options.ignore_end &&
                pln_defaults_end_at(&sequence->context->model->defaults, token);
    /* Whatever can fail comes first, so that the caller is told of each token that is kept. */
    pln_piece released = {.text = ""};
    PLN_TRY(pln_sequence_reserve(sequence, sequence->length + 1));
    if (!ends)
        PLN_TRY(pln_stream_push(&reply->stream, token, &released));
    sequence->tokens[sequence->length++] = token;
    reply->piece.token = token;
    reply->piece.text = released.text;
    reply->piece.length = released.length;
    if (ends)
        return finish_and_flush(reply, PLN_FINISH_END_TOKEN);

    bool wants_more = deliver(reply, &reply->piece);
    if (reply->is_done) /* the callback has cancelled it */
        return PLN_OK;
    if (reply->stream.stopped)
        finish(reply, PLN_FINISH_STOP_STRING);
    else if (!wants_more)
        finish(reply, PLN_FINISH_CALLBACK);
    else if (sequence->length - reply->start == reply->options.max_tokens)
        return finish_and_flush(reply, PLN_FINISH_MAX_TOKENS);
    else if (sequence->length == reply->end)
        return finish_and_flush(reply, PLN_FINISH_CONTEXT_FULL);
    return PLN_OK;
}
