/* Running the model on tokens that the caller gives: as a prompt, in chunks, or as decode steps. */
#include "engine/sequence.h"

#include <string.h>

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t vocabulary_of(const pln_sequence *sequence) {
    return (size_t)sequence->context->model->network.vocabulary;
}

static pln_status check_tokens(const pln_sequence *sequence, const int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= vocabulary_of(sequence))
            return pln_fail(PLN_ERROR_ARGUMENT, "the token id %d is outside the vocabulary of %zu",
                            (int)tokens[i], vocabulary_of(sequence));
    return PLN_OK;
}

static pln_status read_logits(const pln_stage *stage, size_t rows, float *logits) {
    size_t row_bytes = pln_tensor_bytes(stage->logits) / (size_t)stage->key.rows;
    return pln_tensor_read_range(stage->logits, 0, logits, rows * row_bytes);
}

/* Tokens wait in the array beyond the sequence's length until the cache has them. */
static void mark_cached(pln_sequence *sequence, size_t count) {
    sequence->cached += count;
    if (sequence->length < sequence->cached)
        sequence->length = sequence->cached;
}

/* Runs each sequence's first token that is not yet cached. */
static pln_status run_step(pln_sequence *const *sequences, size_t count, float *logits) {
    pln_context *context = sequences[0]->context;
    pln_stage *step = NULL;
    pln_status status = pln_context_check_cancelled(context);
    if (!status)
        status = pln_context_stage(context, pln_step_key(count), &step);
    for (size_t row = 0; row < count && !status; row++) {
        pln_sequence *sequence = sequences[row];
        step->next_tokens[row] = sequence->tokens[sequence->cached];
        status = pln_sequence_place(sequence, sequence->cached, step, row);
    }
    if (!status)
        status = pln_stage_run(step);
    if (!status && logits)
        status = read_logits(step, count, logits);
    for (size_t row = 0; row < count && !status; row++)
        mark_cached(sequences[row], 1);
    return status;
}

/* Where the logits of each position go. */
typedef struct logits_target {
    float *rows;  /* or NULL */
    size_t first; /* the position of row 0; earlier ones are not wanted */
} logits_target;

static float *logits_row(const pln_sequence *sequence, logits_target target, size_t position) {
    if (!target.rows || position < target.first)
        return NULL;
    return target.rows + (position - target.first) * vocabulary_of(sequence);
}

/* Few sizes keep compiling rare, and close ones keep padding cheap: an eighth at most, once past
 * the size at which a device is bound by reading the weights anyway. */
static int prompt_bucket(const pln_context *context, size_t count) {
    size_t multiple = context->model->on_host ? 2 : 16;
    while (multiple * 16 < count)
        multiple *= 2;
    size_t rows = (count + multiple - 1) / multiple * multiple;
    return (int)smaller(rows, (size_t)context->options.chunk);
}

/* Runs the head on the wanted rows of a chunk that starts at the sequence's `cached`. */
static pln_status read_chunk_logits(pln_sequence *sequence, const pln_stage *chunk, size_t count,
                                    logits_target target) {
    size_t row_bytes = pln_tensor_bytes(sequence->hidden);
    size_t row = target.first > sequence->cached ? target.first - sequence->cached : 0;
    pln_status status = PLN_OK;
    for (; row < count && !status; row += PLN_HEAD_ROWS) {
        size_t rows = smaller(count - row, PLN_HEAD_ROWS);
        pln_stage_key key = {.kind = PLN_STAGE_HEAD, .phase = PLN_PREFILL, .rows = (int)rows};
        pln_stage *head = NULL;
        status = pln_context_stage(sequence->context, key, &head);
        if (!status)
            status =
                pln_tensor_copy(head->hidden, 0, chunk->hidden, row * row_bytes, rows * row_bytes);
        if (!status)
            status = pln_stage_run(head);
        if (!status)
            status = read_logits(head, rows, logits_row(sequence, target, sequence->cached + row));
    }
    return status;
}

static pln_status run_chunk(pln_sequence *sequence, size_t count, logits_target target) {
    pln_context *context = sequence->context;
    pln_stage_key key = {
        .kind = PLN_STAGE_PROMPT, .phase = PLN_PREFILL, .rows = prompt_bucket(context, count)};
    pln_stage *chunk = NULL;
    pln_status status = pln_context_check_cancelled(context);
    if (!status)
        status = pln_context_stage(context, key, &chunk);
    if (status)
        return status;
    for (size_t row = 0; row < count; row++) {
        chunk->next_tokens[row] = sequence->tokens[sequence->cached + row];
        chunk->next.sequences[row] = 0;
        chunk->next.positions[row] = (int32_t)(sequence->cached + row);
    }
    status = pln_stage_send_pages(chunk, 0, sequence->pages, sequence->page_count);
    if (!status)
        status = pln_stage_run(chunk);
    if (!status && target.rows)
        status = read_chunk_logits(sequence, chunk, count, target);
    size_t row_bytes = pln_tensor_bytes(sequence->hidden);
    if (!status)
        status =
            pln_tensor_copy(sequence->hidden, 0, chunk->hidden, (count - 1) * row_bytes, row_bytes);
    if (!status) {
        mark_cached(sequence, count);
        sequence->hidden_length = sequence->cached;
    }
    return status;
}

static pln_status feed_prompt(pln_sequence *sequence, size_t end, const pln_feed_options *options) {
    logits_target every = {options->all_logits ? options->logits : NULL, sequence->length};
    size_t chunk = (size_t)sequence->context->options.chunk;
    pln_status status = pln_sequence_claim_pages(sequence, end);
    while (!status && sequence->cached < end)
        status = run_chunk(sequence, smaller(end - sequence->cached, chunk), every);
    if (status || !options->logits || options->all_logits)
        return status;
    pln_stage *head = NULL;
    status = pln_sequence_head(sequence, 0, &head);
    if (!status)
        status = pln_stage_run(head);
    return status ? status : read_logits(head, 1, options->logits);
}

static pln_status feed_steps(pln_sequence *sequence, size_t end, const pln_feed_options *options) {
    logits_target target = {options->logits, options->all_logits ? sequence->length : end - 1};
    pln_status status = PLN_OK;
    while (!status && sequence->cached < end)
        status = run_step(&sequence, 1, logits_row(sequence, target, sequence->cached));
    return status;
}

/* Copies tokens to a position of the sequence's array. They may come from that array. */
static pln_status store_tokens(pln_sequence *sequence, size_t position, const int32_t *tokens,
                               size_t count) {
    uintptr_t offset = (uintptr_t)tokens - (uintptr_t)sequence->tokens;
    bool own = offset < sequence->capacity * sizeof *tokens;
    pln_status status = pln_sequence_reserve(sequence, position + smaller(count, SIZE_MAX / 2));
    if (status)
        return status;
    if (own)
        tokens = sequence->tokens + offset / sizeof *tokens;
    status = check_tokens(sequence, tokens, count);
    if (!status && count)
        memmove(sequence->tokens + position, tokens, count * sizeof *tokens);
    return status;
}

static pln_status feed_stored(pln_sequence *sequence, size_t end, const pln_feed_options *options) {
    pln_status status = options->phase == PLN_DECODE ? feed_steps(sequence, end, options)
                                                     : feed_prompt(sequence, end, options);
    if (status)
        pln_sequence_rewind(sequence, sequence->length); /* gives up the pages that went unused */
    return status;
}

pln_status pln_sequence_feed(pln_sequence *sequence, const int32_t *tokens, size_t count,
                             const pln_feed_options *options) {
    PLN_REQUIRE(sequence);
    pln_feed_options given = options ? *options : (pln_feed_options){0};
    pln_status status = PLN_CHECK_TAIL(pln_feed_options, &given);
    if (status)
        return status;
    if (given.phase != PLN_PREFILL && given.phase != PLN_DECODE)
        return pln_fail(PLN_ERROR_ARGUMENT, "the phase is neither PLN_PREFILL nor PLN_DECODE");
    if (count == 0)
        return given.logits && !given.all_logits
                   ? pln_fail(PLN_ERROR_ARGUMENT, "logits were asked for, but no token was given")
                   : PLN_OK;
    PLN_REQUIRE(tokens);
    status = store_tokens(sequence, sequence->length, tokens, count);
    return status ? status : feed_stored(sequence, sequence->length + count, &given);
}

pln_status pln_sequence_set_prompt(pln_sequence *sequence, const int32_t *tokens, size_t count,
                                   size_t *reused) {
    PLN_REQUIRE(sequence);
    if (count)
        PLN_REQUIRE(tokens);
    size_t common = 0;
    while (common < count && common < sequence->cached &&
           tokens[common] == sequence->tokens[common])
        common++;
    if (reused)
        *reused = common;
    if (common == count)
        return pln_sequence_rewind(sequence, count);
    pln_status status = store_tokens(sequence, common, tokens + common, count - common);
    if (!status)
        status = pln_sequence_rewind(sequence, common);
    return status ? status : feed_stored(sequence, count, &(pln_feed_options){0});
}

pln_status pln_sequence_step(pln_sequence *const *sequences, const int32_t *tokens, size_t count,
                             float *logits) {
    PLN_REQUIRE(sequences);
    PLN_REQUIRE(tokens);
    pln_sequence *behind[PLN_MAX_BATCH]; /* those whose last token was generated, and not yet run */
    size_t behind_count = 0;
    pln_status status = pln_check_batch(sequences, count);
    for (size_t i = 0; i < count && !status; i++) {
        status = store_tokens(sequences[i], sequences[i]->length, &tokens[i], 1);
        if (sequences[i]->cached < sequences[i]->length)
            behind[behind_count++] = sequences[i];
    }
    if (!status && behind_count)
        status = run_step(behind, behind_count, NULL);
    return status ? status : run_step(sequences, count, logits);
}
