#include "engine/run/guess.h"

#include "engine/run/inputs.h"
#include "support/try.h"

static pln_batch *latest_batch(pln_context *context) {
    return &context->batches[!context->turn];
}

/* Where the model's residual stream at the position is, or NULL if that is gone. */
static const pln_tensor *find_stream(const pln_guessing *guessing, size_t *row) {
    const pln_sequence *sequence = guessing->sequence;
    const pln_batch *batch = latest_batch(sequence->context);
    *row = 0;
    if (sequence->kv.hidden_length == guessing->position + 1)
        return sequence->kv.hidden;
    for (size_t i = 0; batch->has_stream && i < batch->span_count; i++) {
        const pln_span *span = &batch->spans[i];
        if (span->sequence == sequence && guessing->position - span->start < span->count) {
            *row = span->row + guessing->position - span->start;
            return sequence->context->stages.io[PLN_IO_STREAM];
        }
    }
    return NULL;
}

static pln_status prepare(const pln_guessing *guessing, bool keeps_logits) {
    pln_context *context = guessing->sequence->context;
    size_t end = guessing->position + guessing->count, row;
    const pln_tensor *stream = find_stream(guessing, &row);
    if (!stream)
        return pln_fail(PLN_ERROR_ARGUMENT, "the head has no residual stream to guess from");
    PLN_TRY(pln_sequence_reserve(guessing->sequence, end));
    PLN_TRY(pln_kv_claim_guesses(&guessing->sequence->kv, end));

    /* The guesses overwrite its results. It keeps its status. */
    pln_batch_wait(latest_batch(context));
    pln_stage_key keys[] = {pln_guess_key(true, keeps_logits), pln_guess_key(false, keeps_logits)};
    pln_status status = pln_stages_prepare(context, keys, 2, (pln_io_needs){.seats = 1});
    latest_batch(context)->has_stream &= !status;
    PLN_TRY(status);
    size_t size = (size_t)context->model->network.hidden_size * sizeof(float);
    return pln_io_copy(context, PLN_IO_GUESSING, 0, stream, row * size, size);
}

typedef struct result {
    int32_t token, has_failed;
} result;

/* Each guess takes the token and the state of the one before on the device, so all are queued
 * before any is waited for. */
static pln_status run(const pln_guessing *guessing, result *results, float *logits) {
    pln_stages *stages = &guessing->sequence->context->stages;
    size_t width = logits ? (size_t)guessing->sequence->context->model->network.vocabulary : 0;
    pln_program *programs[] = {pln_stages_find(stages, pln_guess_key(true, logits)),
                               pln_stages_find(stages, pln_guess_key(false, logits))};
    pln_status status = PLN_OK;
    for (size_t i = 0; i < guessing->count && !status; i++) {
        const pln_read reads[] = {{stages->io[PLN_IO_BODY], 0, sizeof *results, &results[i]},
                                  {stages->io[PLN_IO_LOGITS], 0, width * sizeof *logits,
                                   logits ? logits + i * width : NULL}};
        pln_span step = {.sequence = guessing->sequence,
                         .start = guessing->position + i + 1,
                         .count = 1,
                         .wanted = 1,
                         .sampling = guessing->sampling,
                         .seed = guessing->seed};
        status = pln_send_head_row(&step, NULL, i ? PLN_TOKEN_OF_CHOICE(0) : guessing->next);
        if (!status)
            status = pln_stages_submit(guessing->sequence->context, pln_guess_key(!i, logits),
                                       reads, logits ? 2 : 1, NULL);
    }
    for (size_t i = 0; i < 2; i++) {
        pln_status fault = pln_wait(programs[i], 0);
        status = status ? status : fault;
    }
    return status;
}

pln_status pln_guess(const pln_guessing *guessing, int32_t *guesses, float *logits) {
    result results[PLN_MAX_DRAFT] = {{0}};
    PLN_TRY(prepare(guessing, logits));
    PLN_TRY(run(guessing, results, logits));
    for (size_t i = 0; i < guessing->count; i++) {
        if (results[i].has_failed)
            return pln_fail(PLN_ERROR_ARGUMENT,
                            "the multi-token head's logits have NaN or infinity");
        guesses[i] = results[i].token;
    }
    return PLN_OK;
}

static size_t propose(void *user, void **state, const pln_draft_query *query, int32_t *guesses) {
    (void)state;
    if (query->count < 2)
        return 0;
    pln_guessing guessing = {.sequence = user,
                             .position = query->count - 2,
                             .next = query->tokens[query->count - 1],
                             .count = pln_min(query->most, PLN_MAX_DRAFT),
                             .sampling = query->sampling,
                             .seed = query->seed};
    return pln_guess(&guessing, guesses, NULL) ? 0 : guessing.count;
}

pln_drafter pln_head_drafter(pln_sequence *sequence) {
    return (pln_drafter){.propose = propose, .user = sequence};
}
