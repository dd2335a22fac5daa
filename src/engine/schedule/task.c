#include "engine/schedule/task.h"

#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pln_status store_prompt(pln_sequence *sequence, const int32_t *tokens, size_t count) {
    PLN_TRY(pln_sequence_reserve(sequence, count));
    PLN_TRY(pln_check_tokens(tokens, count, sequence->context->model->network.vocabulary));
    if (count)
        memcpy(sequence->tokens, tokens, count * sizeof *tokens);
    sequence->length = count;
    return PLN_OK;
}

static pln_status take_prompt(pln_sequence *sequence, const pln_request *request) {
    if (!request->image_count)
        return store_prompt(sequence, request->tokens, request->count);
    pln_image_prompt prompt = {0};
    pln_status status = pln_images_place(sequence->context, request->tokens, request->count,
                                         request->images, request->image_count, 0, &prompt);
    if (!status)
        status = store_prompt(sequence, prompt.tokens, prompt.count);
    if (!status)
        status = pln_images_append(&sequence->images, &prompt.list, 0);
    pln_image_prompt_free(&prompt);
    return status;
}

static pln_status check_room(const pln_sequence *sequence) {
    const pln_store *store = sequence->kv.store;
    unsigned long long bytes = pln_store_bytes_for(store, sequence->length, 0);
    if (bytes <= store->most_bytes)
        return PLN_OK;
    return pln_fail(PLN_ERROR_LIMIT,
                    "%zu tokens need %llu bytes of cache, but the %s leaves room for %llu",
                    sequence->length, bytes, store->budget->limit ? "memory limit" : "device",
                    (unsigned long long)store->most_bytes);
}

/* Generation goes on from `hidden`, or else runs the last token as a step. */
static void borrow(pln_task *task, pln_sequence *sequence) {
    pln_kv *kv = &sequence->kv;
    task->prompt_end = sequence->length - 1;
    if (kv->hidden_length != sequence->length)
        pln_kv_go_back(kv, task->prompt_end);
    if (kv->length < task->prompt_end)
        kv->snapshots.bookmark = task->prompt_end;
    task->job.state = PLN_JOB_REPLY;
}

static pln_status open_task(pln_task *task, pln_sequence *borrowed, bool shares_prefixes) {
    const pln_request *request = &task->request;
    task->sequence = borrowed;
    task->job.is_pinned = borrowed != NULL;
    if (!borrowed) {
        PLN_TRY(pln_sequence_new_bare(task->serving->context, &task->sequence));
        PLN_TRY(take_prompt(task->sequence, request));
        PLN_TRY(check_room(task->sequence));
    }
    pln_reply *reply = &task->reply;
    PLN_TRY(pln_reply_start(reply, task->sequence, &request->generate));
    PLN_TRY(pln_drafts_open(&task->drafts, &request->generate));
    task->prompt_end = task->next_scored = reply->start;
    if (request->on_prompt_piece)
        task->next_scored = pln_min(pln_max(request->score_from, 1), reply->start);
    if (request->no_reply)
        reply->end = reply->start;
    if (reply->end == reply->start)
        reply->finish = request->no_reply ? PLN_FINISH_MAX_TOKENS : PLN_FINISH_CONTEXT_FULL;
    if (borrowed && reply->end > reply->start)
        borrow(task, borrowed);
    const char *salt = request->salt ? request->salt : "";
    return shares_prefixes ? pln_path_open(&task->path, task->sequence, salt) : PLN_OK;
}

pln_status pln_task_new(pln_serving *serving, const pln_request *request, pln_sequence *borrowed,
                        bool shares_prefixes, pln_task **task) {
    pln_task *made = *task = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    made->serving = serving;
    made->request = *request;
    pln_status status = open_task(made, borrowed, shares_prefixes);
    if (status) {
        pln_task_free(made);
        *task = NULL;
    }
    return status;
}

void pln_task_free(pln_task *task) {
    pln_drafts_free(&task->drafts);
    pln_path_close(&task->path);
    pln_reply_free(&task->reply);
    if (!task->job.is_pinned)
        pln_sequence_free(task->sequence);
    free(task);
}

void pln_task_note(pln_task *task, pln_status status) {
    if (task->is_over)
        return;
    task->outcome.status = status;
    snprintf(task->message, sizeof task->message, "%s", status ? pln_last_error() : "");
}

void pln_task_end(pln_task *task) {
    pln_serving *serving = task->serving;
    if (task->is_over)
        return;
    task->is_over = task->reply.is_done = true;
    *(serving->first_over ? &serving->last_over->next_over : &serving->first_over) = task;
    serving->last_over = task;
}

void pln_task_fail(pln_task *task, pln_status status) {
    pln_task_note(task, status);
    pln_task_end(task);
}

/* Where the phases differ, a reply's pages are not those of a prompt with the same tokens. */
static size_t shareable_tokens(const pln_task *task) {
    return task->serving->context->phases_agree ? task->sequence->length : task->prompt_end;
}

void pln_task_refresh(pln_task *task) {
    const pln_sequence *sequence = task->sequence;
    if (task->job.state == PLN_JOB_WAITING)
        return;
    size_t position = task->job.position = sequence->kv.length;
    bool is_far_behind =
        task->serving->context->phases_agree && position + PLN_MAX_DRAFT + 1 < sequence->length;
    task->job.state = position < task->prompt_end || is_far_behind ? PLN_JOB_PROMPT : PLN_JOB_REPLY;
    pln_path_publish(&task->path, shareable_tokens(task));
}

/* The position up to which it can run: a reply's last token, which may be on its way. A prompt with
 * no reply needs no logits after its own last. */
static size_t last_row(const pln_task *task) {
    return pln_min(task->sequence->length + task->pending, task->reply.end - 1);
}

/* The first position whose logits are still needed. */
static size_t first_wanted(const pln_task *task) {
    bool is_scoring = task->next_scored < task->reply.start;
    return (is_scoring ? task->next_scored : task->sequence->length + task->pending) - 1;
}

static pln_answer lack_room(pln_task *task, pln_status status) {
    if (status == PLN_ERROR_CANCELLED) { /* the context's, met in the tower: the step reports it */
        pln_context_cancel(task->serving->context, true);
        return PLN_NOT_YET;
    }
    pln_task_note(task, status);
    if (pln_lacks_room(status))
        return PLN_NO_ROOM;
    pln_task_end(task);
    return PLN_NOT_YET;
}

static void release_pages(pln_task *task) {
    pln_path_withdraw(&task->path);
    pln_kv_go_back(&task->sequence->kv, 0);
    task->job.state = PLN_JOB_WAITING;
}

static void preempt(pln_job *job) {
    pln_task *task = (pln_task *)job;
    release_pages(task);
    task->serving->holders--;
    task->serving->totals.preemptions++;
}

/* A page is left for each that is running, or the newcomer would soon be preempted. */
static pln_answer admit(pln_job *job) {
    pln_task *task = (pln_task *)job;
    pln_serving *serving = task->serving;
    if (task->is_over || task->spans[0] || task->spans[1])
        return PLN_NOT_YET;
    size_t limit = pln_min(pln_min(first_wanted(task), last_row(task) - 1), shareable_tokens(task));
    if (!serving->context->phases_agree) /* it is still to start as a prompt */
        limit = pln_min(limit, task->prompt_end - 1);
    if (pln_path_should_wait(&task->path, limit))
        return PLN_NOT_YET;
    pln_path_adopt(&task->path, limit, pln_min(last_row(task), shareable_tokens(task)));
    pln_status status = pln_kv_claim_ahead(&task->sequence->kv, last_row(task), serving->holders);
    if (status) {
        release_pages(task);
        return lack_room(task, status);
    }
    if (!task->has_started) {
        serving->totals.prompt_tokens += task->reply.start;
        serving->totals.cached_tokens += task->outcome.cached_tokens = task->sequence->kv.length;
    }
    task->has_started = true;
    serving->holders++;
    job->state = PLN_JOB_PROMPT;
    job->position = task->sequence->kv.length;
    return PLN_GRANTED;
}

/* Runs the tower on the first image before *end, if the batch has none yet, and moves *end back to
 * where one starts that the tower does not hold. */
static pln_status see_image(pln_task *task, size_t *end) {
    const pln_image_list *images = &task->sequence->images;
    size_t start = task->sequence->kv.length;
    for (size_t i = 0; i < images->count && pln_max(images->spans[i].start, start) < *end; i++) {
        const pln_image_span *image = &images->spans[i];
        if (image->start + image->count <= start)
            continue;
        if (task->serving->has_image) {
            *end = pln_max(image->start, start);
            break;
        }
        PLN_TRY(pln_tower_run(task->serving->context, image->image));
        task->serving->has_image = true;
    }
    return PLN_OK;
}

static size_t span_end(pln_task *task, size_t rows) {
    const pln_serving *serving = task->serving;
    size_t start = task->sequence->kv.length, end = pln_min(last_row(task), start + rows);
    if (start < task->prompt_end)
        end = pln_min(end, task->prompt_end);
    end = pln_min(end, first_wanted(task) + serving->most_choices - serving->batch->choices);
    return pln_path_stop(&task->path, end);
}

/* Whether the token after the span is the reply's next. */
static bool chooses(const pln_task *task, size_t end) {
    return end == task->sequence->length + task->pending && end < task->reply.end;
}

static pln_status claim(pln_task *task, size_t end) {
    pln_sequence *sequence = task->sequence;
    PLN_TRY(pln_sequence_reserve(sequence, end));
    if (task->pending && end > sequence->length)
        sequence->tokens[sequence->length] = PLN_TOKEN_OF_CHOICE(task->pending_choice);
    return end > sequence->kv.length ? pln_kv_claim(&sequence->kv, end) : PLN_OK;
}

/* Puts guesses after a span that ends at `end`, and returns how many. Without the memory for them,
 * it goes without. */
static size_t add_drafts(pln_task *task, size_t end, size_t most_rows) {
    pln_serving *serving = task->serving;
    pln_sequence *sequence = task->sequence;
    pln_kv *kv = &sequence->kv;
    /* A caller's sequence would run the tokens of a rejected draft again as a prompt, later. */
    bool would_differ =
        task->job.is_pinned && pln_store_is_recurrent(kv->store) && !serving->context->phases_agree;
    if (task->job.state != PLN_JOB_REPLY || end == kv->length || would_differ)
        return 0;
    serving->outlook.rows += end - kv->length - 1;
    size_t most = pln_min(kv->length + most_rows, task->reply.end - 1) - end;
    most = pln_min(most, serving->most_choices - serving->batch->choices - 1);
    size_t count =
        pln_drafts_propose(&task->drafts, &task->reply, task->pending, most, &serving->outlook);
    if (!count || pln_sequence_reserve(sequence, end + count) ||
        pln_kv_claim_drafts(kv, end + count))
        return 0;
    memcpy(sequence->tokens + end, task->drafts.guesses + task->pending, count * sizeof(int32_t));
    serving->has_drafts = true;
    return count;
}

static pln_answer take(pln_job *job, size_t *rows) {
    pln_task *task = (pln_task *)job;
    pln_batch *batch = task->serving->batch;
    pln_reply *reply = &task->reply;
    size_t start = task->sequence->kv.length, end = span_end(task, *rows);
    pln_status status = task->is_over ? PLN_OK : see_image(task, &end);
    if (task->is_over || end < start || (end == start && !chooses(task, end)))
        return PLN_NOT_YET;
    if (!status)
        status = claim(task, end);
    if (status)
        return lack_room(task, status);
    size_t drafts = chooses(task, end) ? add_drafts(task, end, *rows) : 0;
    if (chooses(task, end))
        pln_lists_measure(&reply->lists, task->sequence, 1 + drafts, batch);
    end += drafts;
    bool is_scoring = task->next_scored < reply->start;
    pln_batch_add(batch, (pln_span){.sequence = task->sequence,
                                    .count = end - start,
                                    .wanted = end - pln_min(end, first_wanted(task)),
                                    .sampling = &reply->sampling,
                                    .seed = reply->options.seed,
                                    .scores = is_scoring && !reply->scores ? 1 : reply->scores,
                                    .user = task});
    if (job->state == PLN_JOB_PROMPT)
        batch->phase = PLN_PREFILL;
    *rows = pln_max(end - start, 1);
    return PLN_GRANTED;
}

const pln_job_actions pln_task_actions = {admit, take, preempt};

/* How many of a span's choices, its last, are for the reply rather than for scoring the prompt. */
static size_t reply_choices(const pln_task *task, const pln_span *span) {
    size_t end = span->start + span->count + 1;
    return pln_min(span->wanted, end - pln_min(end, task->reply.start));
}

void pln_task_submitted(pln_task *task, pln_span *span, size_t slot) {
    size_t end = span->start + span->count;
    task->spans[slot] = span;
    if (span->wanted)
        task->next_scored = pln_min(end + 1, task->reply.start);
    if (!reply_choices(task, span))
        return;
    task->pending++;
    task->pending_choice = span->choice + span->wanted - 1;
}

void pln_task_fill_lists(pln_task *task, pln_batch *batch, const pln_span *span) {
    size_t count = reply_choices(task, span);
    if (!count || task->is_over)
        return;
    pln_status status = pln_lists_fill(&task->reply.lists, task->sequence, batch,
                                       span->choice + span->wanted - count, count);
    if (status)
        pln_task_fail(task, status);
}

static pln_status report_prompt(pln_task *task, const pln_batch *batch, const pln_span *span) {
    const pln_context *context = task->serving->context;
    size_t position = span->start + span->count - span->wanted + 1;
    for (size_t i = 0; i < span->wanted - reply_choices(task, span) && !task->is_over; i++) {
        pln_piece piece = {.text = ""};
        PLN_TRY(pln_batch_token(context, batch, span->choice + i, &piece.token));
        piece.token = task->sequence->tokens[position + i];
        pln_batch_scores(context, batch, span->choice + i, task->reply.top, &piece);
        task->request.on_prompt_piece(task->reply.options.user, &piece);
    }
    return PLN_OK;
}

static pln_status accept(pln_task *task, const pln_batch *batch, size_t choice) {
    const pln_context *context = task->serving->context;
    pln_reply *reply = &task->reply;
    int32_t token;
    PLN_TRY(pln_batch_token(context, batch, choice, &token));
    if (reply->scores)
        pln_batch_scores(context, batch, choice, reply->top, &reply->piece);
    pln_drafts_learn(&task->drafts, task->sequence->length, token);
    PLN_TRY(pln_reply_accept(reply, token));
    task->serving->totals.reply_tokens++;
    return PLN_OK;
}

/* A choice counts if the token before it, which was a guess, is the one that was chosen there. */
static pln_status accept_while_right(pln_task *task, const pln_batch *batch, size_t first,
                                     size_t drafts) {
    pln_sequence *sequence = task->sequence;
    pln_scheduler_info *totals = &task->serving->totals;
    task->outcome.drafted_tokens += drafts;
    totals->drafted_tokens += drafts;
    for (size_t i = 0; i < drafts; i++) {
        int32_t guess = sequence->tokens[sequence->length];
        PLN_TRY(accept(task, batch, first + i));
        if (guess != sequence->tokens[sequence->length - 1])
            return PLN_OK;
        task->outcome.accepted_tokens++;
        totals->accepted_tokens++;
        if (task->reply.is_done || atomic_load(&sequence->context->cancelled))
            return PLN_OK;
    }
    return accept(task, batch, first + drafts);
}

void pln_task_collect(pln_task *task, const pln_batch *batch, const pln_span *span) {
    pln_reply *reply = &task->reply;
    size_t choices = reply_choices(task, span);
    task->pending -= choices > 0;
    pln_status status = report_prompt(task, batch, span);
    if (!status && choices && !task->is_over)
        status =
            accept_while_right(task, batch, span->choice + span->wanted - choices, choices - 1);
    if (choices > 1)
        pln_kv_go_back(&task->sequence->kv, task->sequence->length - 1);
    bool has_run_all = reply->end == reply->start && span->start + span->count + 1 == reply->end;
    if (status || reply->is_done || has_run_all)
        pln_task_fail(task, status);
}

/* A step that was queued past the reply's end has run its last token. A recurrent layer cannot run
 * that again, so what it led to is kept. */
static void square_borrowed(pln_task *task) {
    pln_context *context = task->serving->context;
    pln_sequence *sequence = task->sequence;
    const pln_span *latest = task->spans[!context->turn];
    if (sequence->kv.length > sequence->length)
        pln_kv_go_back(&sequence->kv, sequence->length - 1);
    else if (latest && sequence->kv.length == sequence->length &&
             pln_store_is_recurrent(&context->store))
        pln_batch_keep_hidden(&context->batches[!context->turn], latest);
    pln_kv_go_back(&sequence->kv, sequence->kv.length); /* gives up what it claimed in vain */
}

void pln_task_settle(pln_task *task) {
    const pln_reply *reply = &task->reply;
    const pln_sequence *sequence = task->sequence;
    pln_task_refresh(task);
    if (task->job.is_pinned)
        square_borrowed(task);
    for (int slot = 0; slot < 2; slot++)
        if (task->spans[slot])
            task->spans[slot]->user = NULL;
    pln_outcome *outcome = &task->outcome;
    outcome->message = task->message;
    outcome->finish = outcome->status ? PLN_FINISH_ERROR : reply->finish;
    outcome->prompt_tokens = reply->start;
    outcome->reply_tokens = sequence->length - reply->start;
    outcome->last_token = outcome->reply_tokens ? sequence->tokens[sequence->length - 1] : -1;
    outcome->stop_index =
        outcome->finish == PLN_FINISH_STOP_STRING ? (int)reply->stream.matched : -1;
    outcome->end_piece = outcome->finish == PLN_FINISH_END_TOKEN ? &reply->piece : NULL;
}
