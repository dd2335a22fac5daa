/* Running the model on tokens that the caller gives: as a prompt, in chunks, or as decode steps. */
#include "engine/cache/snapshot.h"
#include "support/try.h"

#include <string.h>

/* A chat template's opening of a reply is shorter than the first. Where no turn's end is that near,
 * the second allows for a prompt whose last word may yet be tokenized otherwise. */
enum { LONGEST_OPENING = 32, UNSETTLED_TOKENS = 8 };

static size_t vocabulary_of(const pln_sequence *sequence) {
    return (size_t)sequence->context->model->network.vocabulary;
}

static pln_status read_logits(const pln_stage *stage, size_t rows, float *logits) {
    size_t row_bytes = pln_tensor_bytes(stage->logits) / (size_t)stage->key.rows;
    return pln_tensor_read_range(stage->logits, 0, logits, rows * row_bytes);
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
    for (size_t row = 0; row < count && !status; row++)
        sequences[row]->submitted = sequences[row]->cached + 1;
    if (!status)
        status = pln_stage_run(step);
    if (!status && logits)
        status = read_logits(step, count, logits);
    /* A recurrent layer could not run this token again, should generation need its logits. */
    for (size_t row = 0; row < count && !status && step->hidden; row++)
        status = pln_sequence_keep_hidden(sequences[row], step, row);
    for (size_t row = 0; row < count; row++) {
        if (status)
            pln_sequence_rewind(sequences[row], sequences[row]->length);
        else
            pln_sequence_mark_cached(sequences[row]);
    }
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
    return (int)pln_min(rows, (size_t)context->options.chunk);
}

/* Runs the head on the wanted rows of a chunk that starts at the sequence's `cached`. */
static pln_status read_chunk_logits(pln_sequence *sequence, const pln_stage *chunk, size_t count,
                                    logits_target target) {
    size_t row_bytes = pln_tensor_bytes(sequence->hidden);
    size_t row = target.first > sequence->cached ? target.first - sequence->cached : 0;
    pln_status status = PLN_OK;
    for (; row < count && !status; row += PLN_HEAD_ROWS) {
        size_t rows = pln_min(count - row, PLN_HEAD_ROWS);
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
    pln_stage_key key = {.kind = PLN_STAGE_PROMPT,
                         .phase = PLN_PREFILL,
                         .rows = prompt_bucket(context, count),
                         .images = pln_images_overlap(&sequence->images, sequence->cached, count)};
    pln_stage *chunk = NULL;
    pln_status status = pln_context_check_cancelled(context);
    if (!status)
        status = pln_context_stage(context, key, &chunk);
    if (!status)
        status = pln_sequence_claim(sequence, sequence->cached, sequence->cached + count);
    if (!status && key.images)
        status = pln_images_send(&sequence->images, context, sequence->cached, count,
                                 chunk->features, chunk->next.image_indices);
    if (status)
        return status;
    for (size_t row = 0; row < count; row++) {
        chunk->next_tokens[row] = sequence->tokens[sequence->cached + row];
        pln_sequence_point(sequence, sequence->cached + row, chunk, 0, row);
    }
    status = pln_stage_send_pages(chunk, 0, sequence->tables);
    if (status)
        return status;
    sequence->submitted = sequence->cached + count;
    status = pln_stage_run(chunk);
    if (!status && target.rows)
        status = read_chunk_logits(sequence, chunk, count, target);
    if (!status)
        status = pln_sequence_keep_hidden(sequence, chunk, count - 1);
    if (!status)
        pln_sequence_mark_cached(sequence);
    return status;
}

/* Runs the tokens up to position `end` in chunks. Those that will be kept whole get their pages
 * first, so that a prompt with no room fails at once. */
static pln_status run_prompt(pln_sequence *sequence, size_t end, logits_target target) {
    pln_context *context = sequence->context;
    pln_status status = PLN_OK;
    if (context->pools[PLN_LAYER_FULL].cache && sequence->cached < end)
        status = pln_table_claim(context, PLN_LAYER_FULL, &sequence->tables[PLN_LAYER_FULL],
                                 sequence->cached / PLN_PAGE_TOKENS, pln_pages_for(end));
    while (!status && sequence->cached < end)
        status = run_chunk(sequence,
                           pln_min(end - sequence->cached, (size_t)context->options.chunk), target);
    if (status)
        pln_sequence_rewind(sequence, sequence->length); /* undoes the chunk, and frees its pages */
    return status;
}

pln_status pln_sequence_catch_up(pln_sequence *sequence, size_t end) {
    if (sequence->cached >= end)
        return PLN_OK;
    pln_status status = run_prompt(sequence, end, (logits_target){0});
    if (!status)
        sequence->bookmark = end;
    return status;
}

pln_status pln_sequence_catch_up_for_step(pln_sequence *sequence) {
    if (sequence->length == 0)
        return PLN_OK;
    size_t last = sequence->length - 1;
    return pln_sequence_catch_up(sequence, last + pln_images_overlap(&sequence->images, last, 1));
}

/* A place that was rewound to once may well be again, so a long way to it is not run twice. */
static pln_status catch_up_if_far(pln_sequence *sequence) {
    bool is_far = sequence->length - sequence->cached > PLN_PAGE_TOKENS;
    return is_far ? pln_sequence_catch_up(sequence, sequence->length) : PLN_OK;
}

static pln_status feed_prompt(pln_sequence *sequence, size_t end, const pln_feed_options *options) {
    logits_target every = {options->all_logits ? options->logits : NULL, sequence->length};
    pln_status status = catch_up_if_far(sequence);
    if (!status)
        status = run_prompt(sequence, end, every);
    if (!status)
        sequence->bookmark = end;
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
    pln_status status = pln_sequence_catch_up_for_step(sequence);
    while (!status && sequence->cached < end) {
        size_t image_end = sequence->cached; /* a step takes no images */
        while (image_end < end && pln_images_overlap(&sequence->images, image_end, 1))
            image_end++;
        status = image_end > sequence->cached
                     ? run_prompt(sequence, image_end, target)
                     : run_step(&sequence, 1, logits_row(sequence, target, sequence->cached));
    }
    return status;
}

/* Copies tokens to a position of the sequence's array. They may come from that array. */
static pln_status store_tokens(pln_sequence *sequence, size_t position, const int32_t *tokens,
                               size_t count) {
    uintptr_t offset = (uintptr_t)tokens - (uintptr_t)sequence->tokens;
    bool own = offset < sequence->capacity * sizeof *tokens;
    pln_status status = pln_sequence_reserve(sequence, position + pln_min(count, SIZE_MAX / 2));
    if (status)
        return status;
    if (own)
        tokens = sequence->tokens + offset / sizeof *tokens;
    status = pln_check_tokens(tokens, count, (int)vocabulary_of(sequence));
    if (!status && count)
        memmove(sequence->tokens + position, tokens, count * sizeof *tokens);
    return status;
}

static pln_status feed(pln_sequence *sequence, const int32_t *tokens, size_t count,
                       const pln_image_list *images, const pln_feed_options *options) {
    size_t start = sequence->length;
    pln_status status = store_tokens(sequence, start, tokens, count);
    if (!status)
        status = pln_images_append(&sequence->images, images, start);
    if (status)
        return status;
    return (options->phase == PLN_DECODE ? feed_steps : feed_prompt)(sequence, start + count,
                                                                     options);
}

static pln_status feed_with_images(pln_sequence *sequence, const int32_t *tokens, size_t count,
                                   const pln_feed_options *options) {
    pln_image_prompt prompt = {0};
    pln_status status = pln_images_place(sequence->context, tokens, count, options->images,
                                         options->image_count, sequence->length, &prompt);
    if (!status && options->logits && options->all_logits && prompt.count != count)
        status = pln_fail(PLN_ERROR_ARGUMENT,
                          "for every token's logits, each image's run must have its full length: "
                          "%zu tokens in all, not %zu",
                          prompt.count, count);
    if (!status)
        status = feed(sequence, prompt.tokens, prompt.count, &prompt.list, options);
    pln_image_prompt_free(&prompt);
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
    if (count == 0 && given.image_count == 0)
        return given.logits && !given.all_logits
                   ? pln_fail(PLN_ERROR_ARGUMENT, "logits were asked for, but no token was given")
                   : PLN_OK;
    PLN_REQUIRE(tokens);
    return given.image_count ? feed_with_images(sequence, tokens, count, &given)
                             : feed(sequence, tokens, count, &(pln_image_list){0}, &given);
}

/* Where a prompt of `end` tokens opens its reply: just after the token that ends the last turn. The
 * next prompt may differ from there on, as when a template drops the reply's thinking. */
static size_t last_turn_start(const pln_sequence *sequence, size_t end) {
    for (size_t start = end; start > 0 && start + LONGEST_OPENING > end; start--)
        if (pln_defaults_end_at(&sequence->context->model->defaults, sequence->tokens[start - 1]))
            return start;
    return end - pln_min(end, UNSETTLED_TOKENS);
}

/* A recurrent state exists only between runs, so the prompt stops at the last turn for a snapshot.
 * Sliding layers' pages at the prompt's end still serve that position. */
static pln_status feed_conversation(pln_sequence *sequence, size_t end) {
    const pln_context *context = sequence->context;
    bool must_stop = pln_context_is_recurrent(context) && context->options.snapshots;
    size_t bookmark = must_stop ? last_turn_start(sequence, end) : end;
    pln_status status = catch_up_if_far(sequence);
    if (!status)
        status = run_prompt(sequence, bookmark, (logits_target){0});
    if (status)
        return status;
    sequence->bookmark = bookmark < sequence->cached ? sequence->cached : bookmark;
    return run_prompt(sequence, end, (logits_target){0});
}

static pln_status set_prompt(pln_sequence *sequence, const int32_t *tokens, size_t count,
                             const pln_image_list *images, size_t *reused) {
    size_t common = 0;
    while (common < count && common < sequence->length &&
           tokens[common] == sequence->tokens[common])
        common++;
    common = pln_images_common(&sequence->images, images, common);
    pln_status status =
        common < count ? store_tokens(sequence, common, tokens + common, count - common) : PLN_OK;
    if (!status)
        status = pln_sequence_rewind(sequence, common);
    if (!status)
        status = pln_images_append(&sequence->images, images, common);
    if (status)
        return status;
    if (reused)
        *reused = sequence->cached;
    return feed_conversation(sequence, count);
}

pln_status pln_sequence_set_prompt(pln_sequence *sequence, const int32_t *tokens, size_t count,
                                   const pln_prompt_options *options, size_t *reused) {
    if (reused)
        *reused = 0;
    PLN_REQUIRE(sequence);
    if (count)
        PLN_REQUIRE(tokens);
    pln_prompt_options given = options ? *options : (pln_prompt_options){0};
    PLN_TRY(PLN_CHECK_TAIL(pln_prompt_options, &given));
    pln_image_prompt prompt = {0};
    if (given.image_count == 0)
        return set_prompt(sequence, tokens, count, &prompt.list, reused);
    pln_status status = pln_images_place(sequence->context, tokens, count, given.images,
                                         given.image_count, 0, &prompt);
    if (!status)
        status = set_prompt(sequence, prompt.tokens, prompt.count, &prompt.list, reused);
    pln_image_prompt_free(&prompt);
    return status;
}

pln_status pln_sequence_step(pln_sequence *const *sequences, const int32_t *tokens, size_t count,
                             float *logits) {
    PLN_REQUIRE(sequences);
    PLN_REQUIRE(tokens);
    pln_sequence *behind[PLN_MAX_BATCH]; /* those whose last token was generated, and not yet run */
    size_t behind_count = 0;
    pln_status status = pln_check_batch(sequences, count);
    for (size_t i = 0; i < count && !status; i++)
        status = store_tokens(sequences[i], sequences[i]->length, &tokens[i], 1);
    for (size_t i = 0; i < count && !status; i++) {
        status = pln_sequence_catch_up_for_step(sequences[i]);
        if (sequences[i]->cached < sequences[i]->length)
            behind[behind_count++] = sequences[i];
    }
    if (!status && behind_count)
        status = run_step(behind, behind_count, NULL);
    return status ? status : run_step(sequences, count, logits);
}
