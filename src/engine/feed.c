/* Running the model on tokens that the caller gives: as a prompt, in chunks, or as decode steps. */
#include "engine/run/guess.h"
#include "support/try.h"

#include <string.h>

enum {
    HOST_LOGIT_ROWS = 128,
    GPU_LOGIT_ROWS = 256
}; /* the most of a prompt's that exist at once */

static size_t vocabulary_of(const pln_sequence *sequence) {
    return (size_t)sequence->context->model->network.vocabulary;
}

static pln_status claim_and_submit(pln_context *context, pln_batch *batch) {
    for (const pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++)
        PLN_TRY(pln_kv_claim(&span->sequence->kv, span->sequence->kv.length + span->count));
    return pln_batch_submit(context, batch);
}

static pln_status read_results(pln_context *context, const pln_batch *batch, float *logits) {
    int32_t token;
    for (size_t choice = 0; choice < batch->choices; choice++)
        PLN_TRY(pln_batch_token(context, batch, choice, &token));
    if (logits)
        PLN_TRY(pln_batch_read_logits(context, batch, logits));
    for (size_t i = 0; i < batch->span_count; i++)
        PLN_TRY(pln_batch_keep_hidden(batch, &batch->spans[i]));
    return PLN_OK;
}

/* Runs a batch of one span, or of one-row spans. Its tokens join their sequences if it succeeds. */
static pln_status run(pln_context *context, pln_batch *batch, float *logits) {
    batch->keeps_logits = logits != NULL;
    pln_status status = pln_context_check_cancelled(context);
    if (!status)
        status = claim_and_submit(context, batch);
    if (pln_lacks_room(status) && pln_context_reclaim(context))
        status = claim_and_submit(context, batch);
    pln_status fault = status ? PLN_OK : pln_batch_wait(batch);
    if (!status)
        status = fault ? fault : read_results(context, batch, logits);
    for (size_t i = 0; i < batch->span_count; i++) {
        pln_sequence *sequence = batch->spans[i].sequence;
        if (fault)
            pln_kv_go_back(&sequence->kv, 0);
        if (status)
            pln_sequence_rewind(sequence, sequence->length);
        sequence->length = pln_max(sequence->length, sequence->kv.length);
        pln_kv_slide(&sequence->kv);
    }
    return status;
}

/* Runs each sequence's first token that is not yet cached. */
static pln_status run_step(pln_sequence *const *sequences, size_t count, float *logits) {
    PLN_TRY(pln_batch_reserve(sequences[0]->context, count));
    pln_batch *batch = pln_batch_begin(sequences[0]->context);
    for (size_t i = 0; i < count; i++)
        pln_batch_add(batch, (pln_span){.sequence = sequences[i], .count = 1, .wanted = 1});
    return run(sequences[0]->context, batch, logits);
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

static pln_status run_chunk(pln_sequence *sequence, size_t end, logits_target target) {
    pln_context *context = sequence->context;
    size_t start = sequence->kv.length;
    size_t first_wanted = target.rows ? pln_max(target.first, start) : SIZE_MAX / 2;
    end = pln_min(end, start + (size_t)context->options.chunk);
    end = pln_min(end, first_wanted + (context->model->on_host ? HOST_LOGIT_ROWS : GPU_LOGIT_ROWS));
    end = pln_images_fit_span(sequence, start, end);
    size_t wanted = end - pln_min(end, first_wanted);
    if (wanted > PLN_MAX_BATCH)
        return pln_fail(
            PLN_ERROR_LIMIT,
            "this model runs an image in one pass, which gives at most %d logits, not %zu",
            PLN_MAX_BATCH, wanted);
    pln_batch *batch = pln_batch_begin(context);
    batch->phase = PLN_PREFILL;
    pln_batch_add(batch, (pln_span){.sequence = sequence, .count = end - start, .wanted = wanted});
    return run(context, batch, wanted ? logits_row(sequence, target, first_wanted) : NULL);
}

/* Runs the tokens up to position `end` in chunks, and bookmarks it. */
static pln_status run_prompt(pln_sequence *sequence, size_t end, logits_target target) {
    pln_kv *kv = &sequence->kv;
    if (kv->length >= end)
        return PLN_OK;
    pln_status status = pln_kv_claim_ahead(kv, end, 0);
    if (pln_lacks_room(status) && pln_context_reclaim(sequence->context))
        status = pln_kv_claim_ahead(kv, end, 0);
    while (!status && kv->length < end)
        status = run_chunk(sequence, end, target);
    if (!status)
        kv->snapshots.bookmark = end;
    return status;
}

/* Runs what a return to a snapshot has left out, but for a last token that a step can run. */
static pln_status catch_up(pln_sequence *sequence) {
    return run_prompt(sequence, sequence->length - (sequence->length > 0), (logits_target){0});
}

/* A place that was rewound to once may well be again, so a long way to it is not run twice. */
static pln_status feed_prompt(pln_sequence *sequence, size_t end, logits_target target) {
    if (sequence->length - sequence->kv.length > PLN_PAGE_TOKENS)
        PLN_TRY(run_prompt(sequence, sequence->length, (logits_target){0}));
    return run_prompt(sequence, end, target);
}

static pln_status feed_steps(pln_sequence *sequence, size_t end, logits_target target) {
    PLN_TRY(catch_up(sequence));
    for (size_t at; (at = sequence->kv.length) < end;) {
        size_t image_end = at; /* an image is no part of a reply */
        while (image_end < end && pln_images_overlap(&sequence->images, image_end, 1))
            image_end++;
        PLN_TRY(image_end > at ? run_prompt(sequence, image_end, target)
                               : run_step(&sequence, 1, logits_row(sequence, target, at)));
    }
    return PLN_OK;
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
    logits_target target = {options->logits, options->all_logits ? start : start + count - 1};
    sequence->fed_length = start + count;
    status =
        (options->phase == PLN_DECODE ? feed_steps : feed_prompt)(sequence, start + count, target);
    sequence->fed_length = 0;
    if (status)
        pln_images_cut(&sequence->images, sequence->length);
    return status;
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
    PLN_TRY(PLN_CHECK_TAIL(pln_feed_options, &given));
    PLN_TRY(pln_context_check_idle(sequence->context));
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

/* A recurrent state exists only between runs, so the prompt stops at the last turn for a snapshot.
 * Sliding layers' pages at the prompt's end still serve that position. */
static pln_status feed_conversation(pln_sequence *sequence, size_t end) {
    const pln_context *context = sequence->context;
    bool must_stop = pln_store_is_recurrent(&context->store) && context->options.snapshots;
    size_t bookmark = must_stop ? pln_last_turn_start(sequence, end) : end;
    PLN_TRY(feed_prompt(sequence, bookmark, (logits_target){0}));
    bookmark = sequence->kv.snapshots.bookmark = sequence->kv.length;
    PLN_TRY(run_prompt(sequence, end, (logits_target){0}));
    sequence->kv.snapshots.bookmark = bookmark;
    return PLN_OK;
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
        *reused = sequence->kv.length;
    sequence->fed_length = count;
    status = feed_conversation(sequence, count);
    sequence->fed_length = 0;
    if (status)
        pln_images_cut(&sequence->images, sequence->length);
    return status;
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
    PLN_TRY(pln_context_check_idle(sequence->context));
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
        status = catch_up(sequences[i]);
        if (sequences[i]->kv.length < sequences[i]->length)
            behind[behind_count++] = sequences[i];
    }
    if (!status && behind_count)
        status = run_step(behind, behind_count, NULL);
    return status ? status : run_step(sequences, count, logits);
}

pln_status pln_sequence_guess(pln_sequence *sequence, int32_t next, size_t count, int32_t *guesses,
                              float *logits) {
    PLN_REQUIRE(sequence);
    PLN_REQUIRE(guesses);
    PLN_TRY(pln_context_check_idle(sequence->context));
    PLN_TRY(pln_check_tokens(&next, 1, (int)vocabulary_of(sequence)));
    if (!sequence->context->model->network.has_draft_head)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the model has no multi-token head");
    if (count < 1 || count > PLN_MAX_DRAFT)
        return pln_fail(PLN_ERROR_ARGUMENT, "%zu guesses were asked for, rather than from 1 to %d",
                        count, PLN_MAX_DRAFT);
    if (sequence->length == 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "the sequence is empty");
    size_t last = sequence->length - 1;
    if (sequence->kv.hidden_length != sequence->length || sequence->kv.length <= last) {
        pln_kv_go_back(&sequence->kv, last);
        PLN_TRY(feed_steps(sequence, sequence->length, (logits_target){0}));
    }
    pln_guessing guessing = {.sequence = sequence, .position = last, .next = next, .count = count};
    pln_status status = pln_guess(&guessing, guesses, logits);
    pln_kv_go_back(&sequence->kv, sequence->length); /* gives up the guesses' pages */
    return status;
}
