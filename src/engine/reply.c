#include "engine/reply.h"

#include <float.h>
#include <stdlib.h>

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
    return PLN_CHECK_TAIL(pln_sampling, sampling);
}

static pln_status open_stream(pln_reply *reply) {
    const pln_generate_options *options = &reply->options;
    const pln_sequence *sequence = reply->sequence;
    const pln_model *model = sequence->context->model;
    for (size_t i = 0; i < options->stop_count; i++)
        if (!options->stop || !options->stop[i] || !options->stop[i][0])
            return pln_fail(PLN_ERROR_ARGUMENT, "stop string %zu is empty", i);
    if (options->stop_count && !model->tokenizer)
        return pln_fail(model->no_tokenizer.status, "stop strings need a tokenizer: %s",
                        model->no_tokenizer.message);
    if (!model->tokenizer || !(options->on_piece || options->stop_count))
        return PLN_OK;
    return pln_stream_open(&reply->stream, model->tokenizer, options,
                           sequence->tokens[sequence->length - 1]);
}

static void remember(pln_history *history, int32_t token) {
    if (!history->tokens || history->is_listed[token / 8] >> token % 8 & 1)
        return;
    history->is_listed[token / 8] |= 1 << token % 8;
    history->tokens[history->count++] = token;
}

static pln_status open_history(pln_reply *reply) {
    if (reply->sampling.repeat_penalty == 0 || reply->sampling.repeat_penalty == 1)
        return PLN_OK;
    const pln_sequence *sequence = reply->sequence;
    size_t vocabulary = (size_t)sequence->context->model->network.vocabulary;
    pln_history *history = &reply->history;
    history->tokens = malloc(pln_min(vocabulary, reply->end) * sizeof *history->tokens);
    history->is_listed = calloc(vocabulary / 8 + 1, 1);
    if (!history->tokens || !history->is_listed)
        return pln_out_of_memory();
    for (size_t i = 0; i < sequence->length; i++)
        remember(history, sequence->tokens[i]);
    return PLN_OK;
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

pln_status pln_reply_start(pln_reply *reply, pln_sequence *sequence,
                           const pln_generate_options *options) {
    const pln_context *context = sequence->context;
    reply->sequence = sequence;
    if (options)
        reply->options = *options;
    take_defaults(reply, context->model);
    if (sequence->length == 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty: there is no token to continue");
    size_t room = (size_t)context->options.context_length - sequence->length;
    size_t wanted = reply->options.max_tokens;
    reply->end = sequence->length + (wanted && wanted < room ? wanted : room);
    pln_status status = PLN_CHECK_TAIL(pln_generate_options, &reply->options);
    if (!status)
        status = check_sampling(&reply->sampling);
    if (!status)
        status = open_stream(reply);
    if (!status)
        status = open_history(reply);
    if (!status && room == 0) {
        reply->done = true;
        reply->result.finish = PLN_FINISH_CONTEXT_FULL;
    }
    return status;
}

void pln_reply_free(pln_reply *reply) {
    pln_stream_free(&reply->stream);
    free(reply->history.tokens);
    free(reply->history.is_listed);
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* With no state to advance, a step that is thrown away, or a batch, cannot change later draws. */
static float draw(uint64_t seed, size_t position) {
    return (float)(scramble(scramble(seed) + 0x9e3779b97f4a7c15u * position) >> 40) * 0x1p-24f;
}

void pln_reply_set_sampling(const pln_reply *reply, size_t position, pln_stage *stage, size_t row) {
    const pln_sampling *sampling = &reply->sampling;
    float *settings = stage->next.settings + row * PLN_SAMPLE_COLUMNS;
    settings[PLN_SAMPLE_TEMPERATURE] = sampling->temperature;
    settings[PLN_SAMPLE_TOP_K] = (float)sampling->top_k;
    settings[PLN_SAMPLE_TOP_P] = sampling->top_p < 1 ? sampling->top_p : 0;
    settings[PLN_SAMPLE_MIN_P] = sampling->min_p;
    settings[PLN_SAMPLE_DRAW] = draw(reply->options.seed, position);
    stage->next.penalties[row] = reply->history.tokens ? sampling->repeat_penalty : 1;
}

static void finish(pln_reply *reply, pln_finish reason) {
    reply->done = true;
    reply->result.finish = reason;
}

static bool deliver(const pln_reply *reply, const pln_piece *piece) {
    return !reply->options.on_piece || reply->options.on_piece(reply->options.user, piece);
}

static pln_status finish_and_flush(pln_reply *reply, pln_finish reason) {
    pln_piece rest;
    pln_status status = pln_stream_push(&reply->stream, -1, &rest);
    if (status)
        return status;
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
    pln_piece piece;
    pln_status status = pln_sequence_reserve(sequence, sequence->length + 1);
    if (!status && !ends)
        status = pln_stream_push(&reply->stream, token, &piece);
    if (status)
        return status;
    sequence->cached = sequence->length;
    sequence->tokens[sequence->length++] = token;
    remember(&reply->history, token);
    reply->result.tokens++;
    if (ends)
        return finish_and_flush(reply, PLN_FINISH_END_TOKEN);

    bool wants_more = deliver(reply, &piece);
    if (reply->stream.stopped)
        finish(reply, PLN_FINISH_STOP_STRING);
    else if (!wants_more)
        finish(reply, PLN_FINISH_CALLBACK);
    else if (reply->result.tokens == reply->options.max_tokens)
        return finish_and_flush(reply, PLN_FINISH_MAX_TOKENS);
    else if (sequence->length == reply->end)
        return finish_and_flush(reply, PLN_FINISH_CONTEXT_FULL);
    return PLN_OK;
}
