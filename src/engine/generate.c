/* The generation loop.
 *
 * A step leaves its chosen tokens where the next step reads its input, so on a GPU the next step is
 * queued before this one's tokens reach the host, and the device never waits for the caller. If a
 * token then ends its reply, the extra step has only written cache past the sequence's end. A
 * recurrent state has taken that token in, though, so there the extra step's work is kept.
 *
 * Steps come in rounds. A round serves a fixed set of replies, and ends when one of them does. */
#include "engine/cache/snapshot.h"
#include "engine/reply.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_IN_FLIGHT = 2, MIN_HISTORY = 256 };

_Static_assert(PLN_MAX_BATCH * sizeof(int32_t) <= PLN_MAX_SUBMIT_READ, "a step's tokens must fit");

typedef struct flight {
    pln_ticket ticket;
    int32_t tokens[PLN_MAX_BATCH];
} flight;

typedef struct generation {
    pln_context *context;
    pln_reply *rows[PLN_MAX_BATCH]; /* this round's replies */
    size_t count;
    pln_stage *stage;
    size_t queued, collected; /* steps in this round */
    bool faulted;             /* a step has failed on the device */
    flight flights[MAX_IN_FLIGHT];
} generation;

/* The width of history that these replies' penalties need now and for a while; 0 for none. */
static int history_width(pln_reply *const *rows, size_t count) {
    size_t width = 0;
    for (size_t row = 0; row < count; row++)
        while (rows[row]->history.tokens && width <= rows[row]->history.count)
            width = width ? 2 * width : MIN_HISTORY;
    return (int)width;
}

/* Sends each row's last token and, for a penalty, its history. */
static pln_status send_sequences(pln_stage *stage, pln_reply *const *rows, size_t count) {
    for (size_t row = 0; row < count; row++)
        stage->next_tokens[row] = rows[row]->sequence->tokens[rows[row]->sequence->length - 1];
    pln_status status = pln_stage_send_tokens(stage);
    if (status || !stage->history)
        return status;
    size_t size = pln_tensor_bytes(stage->history);
    int32_t *history = malloc(size);
    if (!history)
        return pln_out_of_memory();
    memset(history, 0xff, size); /* -1, which the penalty skips */
    for (size_t row = 0; row < count; row++) {
        pln_history *own = &rows[row]->history;
        own->sent = own->count;
        if (own->tokens)
            memcpy(history + row * (size_t)stage->key.history, own->tokens,
                   own->count * sizeof *history);
    }
    status = pln_tensor_write(stage->history, history, size);
    free(history);
    return status;
}

/* Straight after a prompt, the first token needs only the head. */
static pln_status choose_after_prompt(pln_reply *reply) {
    pln_sequence *sequence = reply->sequence;
    pln_stage *head = NULL;
    pln_status status = pln_context_check_cancelled(sequence->context);
    if (!status)
        status = pln_sequence_head(sequence, history_width(&reply, 1), &head);
    if (!status)
        status = send_sequences(head, &reply, 1);
    if (status)
        return status;
    int32_t token = 0;
    pln_reply_set_sampling(reply, sequence->length, head, 0);
    status = pln_stage_send_inputs(head);
    if (!status)
        status = pln_submit_and_read(head->program, head->tokens, &token, sizeof token, NULL);
    if (!status)
        status = pln_wait(head->program, 0);
    return status ? status : pln_reply_accept(reply, token);
}

static pln_status prepare_row(generation *run, size_t row) {
    pln_reply *reply = run->rows[row];
    pln_sequence *sequence = reply->sequence;
    pln_stage *stage = run->stage;
    size_t position = sequence->length - 1 + run->queued - run->collected;
    pln_reply_set_sampling(reply, position + 1, stage, row);
    pln_status status = pln_sequence_reserve(sequence, position + 1);
    if (!status)
        status = pln_sequence_place(sequence, position, stage, row);
    pln_history *history = &reply->history;
    size_t first = history->sent, entry = row * (size_t)stage->key.history + first;
    if (status || first == history->count)
        return status;
    history->sent = history->count;
    return pln_tensor_write_range(stage->history, entry * sizeof(int32_t), &history->tokens[first],
                                  (history->count - first) * sizeof(int32_t));
}

static pln_status queue_step(generation *run) {
    flight *step = &run->flights[run->queued % MAX_IN_FLIGHT];
    pln_status status = pln_context_check_cancelled(run->context);
    for (size_t row = 0; row < run->count && !status; row++)
        status = prepare_row(run, row);
    if (!status)
        status = pln_stage_send_inputs(run->stage);
    if (status)
        return status;
    for (size_t row = 0; row < run->count; row++)
        run->rows[row]->sequence->submitted++;
    status = pln_submit_and_read(run->stage->program, run->stage->tokens, step->tokens,
                                 run->count * sizeof(int32_t), &step->ticket);
    run->faulted |= status != PLN_OK;
    if (!status)
        run->queued++;
    return status;
}

static pln_status collect_step(generation *run) {
    const flight *step = &run->flights[run->collected++ % MAX_IN_FLIGHT];
    pln_status status = pln_wait(run->stage->program, step->ticket);
    run->faulted |= status != PLN_OK;
    for (size_t row = 0; row < run->count && !status; row++)
        if (!run->rows[row]->done)
            status = pln_reply_accept(run->rows[row], step->tokens[row]);
    return status;
}

/* Whether every reply can use one more step than those in flight. */
static bool can_queue(const generation *run) {
    size_t in_flight = run->queued - run->collected;
    if (in_flight == (run->context->model->on_host ? 1 : MAX_IN_FLIGHT))
        return false;
    for (size_t row = 0; row < run->count; row++) {
        const pln_reply *reply = run->rows[row];
        size_t length = reply->sequence->length;
        if (reply->done || length + in_flight >= reply->end ||
            reply->history.count > (size_t)run->stage->key.history)
            return false;
    }
    return true;
}

/* The steps still in flight write to this call's memory, so they must end before it does. */
static pln_status abandon_steps(generation *run, pln_status status) {
    if (run->collected == run->queued)
        return status;
    char first[512];
    strncpy(first, pln_last_error(), sizeof first - 1);
    first[sizeof first - 1] = '\0';
    run->faulted |= pln_wait(run->stage->program, 0) != PLN_OK;
    return pln_fail(status, "%s", first);
}

/* Squares each sequence with the steps that were submitted for it. */
static void settle_rows(const generation *run) {
    for (size_t row = 0; row < run->count; row++) {
        pln_sequence *sequence = run->rows[row]->sequence;
        if (pln_context_is_recurrent(run->context) && !run->faulted &&
            sequence->submitted == sequence->length &&
            pln_sequence_keep_hidden(sequence, run->stage, row) == PLN_OK)
            pln_sequence_mark_cached(sequence);
        pln_sequence_go_back(sequence, sequence->cached);
    }
}

static pln_status run_round(generation *run) {
    pln_stage_key key = pln_step_key(run->count);
    key.history = history_width(run->rows, run->count);
    run->queued = run->collected = 0;
    pln_status status = pln_context_stage(run->context, key, &run->stage);
    if (!status)
        status = send_sequences(run->stage, run->rows, run->count);
    while (!status) {
        if (can_queue(run))
            status = queue_step(run);
        else if (run->collected < run->queued)
            status = collect_step(run);
        else
            break;
    }
    if (status)
        status = abandon_steps(run, status);
    settle_rows(run);
    return status;
}

/* Leaves a reply that is over, or whose last token is the next to run. */
static pln_status ready_for_steps(pln_reply *reply) {
    pln_sequence *sequence = reply->sequence;
    pln_status status;
    if (sequence->hidden_length == sequence->length) {
        status = pln_sequence_catch_up(sequence, sequence->length);
    } else {
        pln_sequence_go_back(sequence, sequence->length - 1); /* its logits are gone */
        status = pln_sequence_catch_up_for_step(sequence);
    }
    return status || sequence->cached < sequence->length ? status : choose_after_prompt(reply);
}

static pln_status run_replies(generation *run, pln_reply *replies, size_t count) {
    pln_status status = PLN_OK;
    while (!status) {
        run->count = 0;
        for (size_t i = 0; i < count && !status; i++) {
            if (!replies[i].done)
                status = ready_for_steps(&replies[i]);
            if (!replies[i].done)
                run->rows[run->count++] = &replies[i];
        }
        if (status || run->count == 0)
            break;
        status = run_round(run);
    }
    return status;
}

pln_status pln_generate_batch(pln_sequence *const *sequences, size_t count,
                              const pln_generate_options *options, pln_generation *results) {
    for (size_t i = 0; results && i < count; i++)
        results[i] = (pln_generation){0};
    PLN_REQUIRE(sequences);
    pln_status status = pln_check_batch(sequences, count);
    if (status || count == 0)
        return status;
    pln_reply *replies = calloc(count, sizeof *replies);
    if (!replies)
        return pln_out_of_memory();
    for (size_t i = 0; i < count && !status; i++)
        status = pln_reply_start(&replies[i], sequences[i], options ? &options[i] : NULL);
    if (!status)
        status = run_replies(&(generation){.context = sequences[0]->context}, replies, count);
    for (size_t i = 0; i < count; i++) {
        if (results)
            results[i] = replies[i].result;
        pln_reply_free(&replies[i]);
    }
    free(replies);
    return status;
}

pln_status pln_generate(pln_sequence *sequence, const pln_generate_options *options,
                        pln_generation *result) {
    return pln_generate_batch(&sequence, 1, options, result);
}
