#include "engine/run/batch.h"

#include "engine/run/inputs.h"
#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>

pln_status pln_batch_reserve(pln_context *context, size_t spans) {
    for (pln_batch *batch = context->batches; batch < context->batches + 2; batch++) {
        if (spans <= batch->most_spans)
            continue;
        pln_span *grown = realloc(batch->spans, spans * sizeof *grown);
        if (!grown)
            return pln_out_of_memory();
        batch->spans = grown;
        batch->most_spans = spans;
    }
    return PLN_OK;
}

pln_batch *pln_batch_begin(pln_context *context) {
    pln_batch *batch = &context->batches[context->turn];
    batch->phase = PLN_DECODE;
    batch->span_count = batch->rows = batch->choices = batch->list_words = batch->bias_count = 0;
    batch->least_rows = 0;
    batch->keeps_logits = batch->has_scores = batch->has_stream = false;
    batch->lists.size = batch->bias_tokens.size = batch->biases.size = 0;
    batch->status = PLN_OK;
    return batch;
}

pln_span *pln_batch_add(pln_batch *batch, pln_span span) {
    batch->rows += span.count;
    batch->choices += span.wanted;
    batch->has_scores |= span.wanted && span.scores;
    batch->spans[batch->span_count] = span;
    return &batch->spans[batch->span_count++];
}

static bool has_lists(const pln_batch *batch) {
    return batch->list_words || batch->bias_count;
}

static size_t padded(const pln_context *context, const pln_batch *batch, size_t rows) {
    return rows ? pln_max(pln_context_bucket(context, rows), batch->least_rows) : 0;
}

/* Returns how many spans have no tokens. */
static size_t choose_stages(const pln_context *context, pln_batch *batch) {
    pln_stage_key body = {.body_rows = padded(context, batch, batch->rows), .phase = batch->phase};
    size_t empty_spans = 0;
    for (const pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        body.images |= pln_images_overlap(&span->sequence->images, span->start, span->count);
        body.adapters |= span->sequence->adapter != PLN_NO_ADAPTER;
        empty_spans += !span->count;
    }
    /* One phase for every head gives a position one answer, whatever its body's was. */
    pln_stage_key head = {.head_rows = padded(context, batch, batch->choices),
                          .phase = PLN_DECODE,
                          .logits = batch->keeps_logits,
                          .adapters = body.adapters};
    bool is_plain_step = batch->phase == PLN_DECODE && batch->rows == batch->choices &&
                         !empty_spans && !body.images && !batch->has_scores && !has_lists(batch);
    if (is_plain_step) {
        head.body_rows = body.body_rows;
        body = head;
    }
    batch->body_key = body;
    batch->head_key = head;
    return empty_spans;
}

static bool has_own_head(const pln_batch *batch) {
    return batch->choices && !batch->head_key.body_rows;
}

static bool is_followed(const pln_context *context, const pln_batch *batch) {
    return batch->rows && context->model->network.has_draft_head;
}

/* Whether a multi-token head has yet to learn the token after the span's `hidden`. Steps that the
 * caller chooses go without, or each of their rows would cost a program. */
static bool resumes(const pln_batch *batch, const pln_span *span) {
    const pln_sequence *sequence = span->sequence;
    return sequence->context->model->network.has_draft_head && span->count && span->start &&
           span->start == sequence->kv.hidden_length && (span->user || batch->phase == PLN_PREFILL);
}

static pln_status resume(pln_context *context, const pln_span *span, const pln_batch *before) {
    const pln_sequence *sequence = span->sequence;
    PLN_TRY(pln_io_copy(context, PLN_IO_GUESSING, 0, sequence->kv.hidden, 0,
                        pln_tensor_bytes(sequence->kv.hidden)));
    PLN_TRY(pln_send_head_row(&(pln_span){.sequence = span->sequence, .start = span->start}, before,
                              sequence->tokens[span->start]));
    return pln_stages_submit(context, PLN_RESUME_KEY, NULL, 0, NULL);
}

static pln_stage_key key_of(const pln_batch *batch, int part) {
    return part == PLN_PASS_BODY   ? batch->body_key
           : part == PLN_PASS_HEAD ? batch->head_key
                                   : pln_follower_of(batch->body_key);
}

static size_t score_words(const pln_context *context, const pln_batch *batch) {
    return batch->head_key.head_rows * (1 + 2 * pln_top_width(context->model->network.vocabulary));
}

static pln_status prepare_stages(pln_context *context, pln_batch *batch, pln_batch *before) {
    size_t empty_spans = choose_stages(context, batch), count = 0;
    pln_io_needs needs = {.seats = batch->rows ? batch->span_count : 0,
                          .stream_rows = batch->body_key.body_rows + empty_spans,
                          .list_words = batch->list_words,
                          .biases = batch->bias_count};
    pln_stage_key keys[PLN_MOST_STAGES_AT_ONCE];
    if (batch->rows)
        keys[count++] = batch->body_key;
    if (has_own_head(batch))
        keys[count++] = batch->head_key;
    if (is_followed(context, batch)) {
        keys[count++] = key_of(batch, PLN_PASS_FOLLOW);
        keys[count++] = PLN_RESUME_KEY;
    }
    if (pln_stages_are_ready(context, keys, count, needs))
        return PLN_OK;
    pln_batch_wait(before); /* its programs and results may go; it keeps its status */
    return pln_stages_prepare(context, keys, count, needs);
}

/* Does all that can fail before the pass itself. */
static pln_status prepare(pln_context *context, pln_batch *batch, pln_batch *before) {
    PLN_TRY(prepare_stages(context, batch, before));
    if (has_lists(batch)) {
        PLN_TRY(pln_bytes_reserve(&batch->lists, batch->list_words * PLN_WORD));
        PLN_TRY(pln_bytes_reserve(&batch->bias_tokens, batch->bias_count * PLN_WORD));
        PLN_TRY(pln_bytes_reserve(&batch->biases, batch->bias_count * PLN_WORD));
    }
    if (batch->has_scores)
        PLN_TRY(pln_bytes_reserve(&batch->scores, score_words(context, batch) * PLN_WORD));
    for (const pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++)
        if (resumes(batch, span))
            PLN_TRY(resume(context, span, before));
    if (batch->rows)
        PLN_TRY(pln_send_body(context, batch, before));
    return has_own_head(batch) ? pln_prepare_head(context, batch) : PLN_OK;
}

static void note(pln_batch *batch, pln_status status) {
    if (!status || batch->status)
        return;
    batch->status = status;
    snprintf(batch->message, sizeof batch->message, "%s", pln_last_error());
}

static void queue(pln_context *context, pln_batch *batch, int part) {
    pln_stage_key key = key_of(batch, part);
    pln_tensor *const *io = context->stages.io;
    const pln_read reads[] = {
        {io[PLN_IO_BODY], 0, 2 * key.head_rows * PLN_WORD, batch->results},
        {io[PLN_IO_SCORES], 0, score_words(context, batch) * PLN_WORD, batch->scores.data}};
    size_t count = key.head_rows ? 1 + batch->has_scores : 0;
    note(batch, pln_stages_submit(context, key, reads, count, &batch->tickets[part]));
    batch->programs[part] = batch->status ? NULL : pln_stages_find(&context->stages, key);
}

/* A multi-token head needs the tokens that the pass chooses, so it comes last. */
static void follow(pln_context *context, pln_batch *batch) {
    if (is_followed(context, batch) && !batch->status)
        queue(context, batch, PLN_PASS_FOLLOW);
}

static void send_bytes(pln_context *context, pln_batch *batch, pln_io io, const pln_bytes *bytes) {
    if (bytes->size)
        note(batch, pln_io_write(context, io, 0, bytes->data, bytes->size));
}

void pln_batch_choose(pln_context *context, pln_batch *batch) {
    send_bytes(context, batch, PLN_IO_LISTS, &batch->lists);
    send_bytes(context, batch, PLN_IO_BIAS_TOKENS, &batch->bias_tokens);
    send_bytes(context, batch, PLN_IO_BIASES, &batch->biases);
    send_bytes(context, batch, PLN_IO_HEAD, &batch->head_inputs);
    if (!batch->status)
        queue(context, batch, PLN_PASS_HEAD);
    follow(context, batch);
}

pln_status pln_batch_submit(pln_context *context, pln_batch *batch) {
    pln_batch *before = &context->batches[!context->turn];
    before->has_stream = false;
    pln_place_spans(batch);
    PLN_TRY(prepare(context, batch, before));
    context->turn = !context->turn;
    for (const pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++)
        span->sequence->kv.length += span->count;
    if (batch->rows)
        queue(context, batch, PLN_PASS_BODY);
    batch->has_stream = !batch->body_key.head_rows || pln_context_keeps_stream(context);
    if (!has_own_head(batch))
        follow(context, batch);
    else if (!has_lists(batch))
        pln_batch_choose(context, batch);
    return PLN_OK;
}

void pln_batch_set_list(pln_batch *batch, size_t choice, int list, size_t start, size_t length) {
    int32_t *range =
        pln_head_column(batch, PLN_HEAD_RANGES) + 2 * (choice * PLN_LISTS + (size_t)list);
    range[0] = (int32_t)start;
    range[1] = (int32_t)length;
}

pln_status pln_batch_wait(pln_batch *batch) {
    for (int part = 0; part < PLN_PASS_PARTS; part++) {
        if (batch->programs[part])
            note(batch, pln_wait(batch->programs[part], batch->tickets[part]));
        batch->programs[part] = NULL;
    }
    return batch->status ? pln_fail(batch->status, "%s", batch->message) : PLN_OK;
}

static bool is_narrowed(const pln_batch *batch, size_t choice) {
    if (!has_lists(batch))
        return false;
    const int32_t *ranges = pln_head_column(batch, PLN_HEAD_RANGES) + 2 * choice * PLN_LISTS;
    return ranges[2 * PLN_LIST_MASK + 1] || ranges[2 * PLN_LIST_BIASES + 1];
}

pln_status pln_batch_token(const pln_context *context, const pln_batch *batch, size_t choice,
                           int32_t *token) {
    *token = batch->results[choice];
    if (!batch->results[batch->head_key.head_rows + choice])
        return PLN_OK;
    bool has_f16_cache = context->options.precision == PLN_FAST && context->options.kv_bits == 16;
    return pln_fail(PLN_ERROR_ARGUMENT, "%sthe logits have NaN or infinity: %s",
                    is_narrowed(batch, choice) ? "the mask and the biases allow no token, or " : "",
                    pln_cause_of_nan(has_f16_cache));
}

void pln_batch_scores(const pln_context *context, const pln_batch *batch, size_t choice,
                      pln_logprob *top, pln_piece *piece) {
    size_t width = pln_top_width(context->model->network.vocabulary);
    const float *all = (const float *)batch->scores.data, *scores = all + choice * (1 + width);
    const int32_t *tokens =
        (const int32_t *)(all + batch->head_key.head_rows * (1 + width)) + choice * width;
    piece->logprob = scores[0];
    piece->top_count = pln_head_column(batch, PLN_HEAD_SCORE_COUNTS)[choice] - 1;
    piece->top = piece->top_count ? top : NULL;
    for (int i = 0; i < piece->top_count; i++)
        top[i] = (pln_logprob){tokens[i], scores[1 + i]};
}

pln_status pln_batch_read_logits(const pln_context *context, const pln_batch *batch,
                                 float *logits) {
    size_t size = (size_t)context->model->network.vocabulary * sizeof *logits;
    return pln_tensor_read_range(context->stages.io[PLN_IO_LOGITS], 0, logits,
                                 batch->choices * size);
}

pln_status pln_batch_keep_hidden(const pln_batch *batch, const pln_span *span) {
    pln_kv *kv = &span->sequence->kv;
    if (!batch->has_stream || !span->count || !kv->hidden)
        return PLN_OK;
    size_t size = pln_tensor_bytes(kv->hidden);
    kv->hidden_length = 0;
    PLN_TRY(pln_tensor_copy(kv->hidden, 0, span->sequence->context->stages.io[PLN_IO_STREAM],
                            (span->row + span->count - 1) * size, size));
    kv->hidden_length = span->start + span->count;
    return PLN_OK;
}

void pln_batch_free(pln_batch *batch) {
    pln_bytes *all[] = {&batch->lists,       &batch->bias_tokens, &batch->biases,
                        &batch->body_inputs, &batch->head_inputs, &batch->scores};
    for (size_t i = 0; i < sizeof all / sizeof(pln_bytes *); i++)
        pln_bytes_free(all[i]);
    free(batch->spans);
}

bool pln_context_reclaim(pln_context *context) {
    uint64_t used = pln_budget_used(&context->budget);
    for (int i = 0; i < 2; i++) {
        if (pln_batch_is_in_flight(&context->batches[i]))
            pln_batch_wait(&context->batches[i]);
        context->batches[i].has_stream = false;
    }
    pln_tower_release(context);
    pln_stages_release(context);
    pln_store_trim(&context->store);
    return pln_budget_used(&context->budget) < used;
}
