#include "engine/schedule/grants.h"

#include "support/try.h"

#include <string.h>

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
    size_t limit =
        pln_min(pln_min(first_wanted(task), last_row(task) - 1), pln_task_shareable(task));
    if (!serving->context->phases_agree) /* it is still to start as a prompt */
        limit = pln_min(limit, task->prompt_end - 1);
    if (pln_path_should_wait(&task->path, limit))
        return PLN_NOT_YET;
    pln_path_adopt(&task->path, limit);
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
    size_t most = first_wanted(task) + serving->most_choices - serving->batch->choices;
    end = pln_images_fit_span(task->sequence, start, pln_min(end, most));
    return pln_path_stop(&task->path, end <= most ? end : start);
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
    serving->outlook.rows_at_stake = pln_store_is_recurrent(kv->store) ? end - kv->length : 0;
    size_t most = pln_min(kv->length + most_rows, task->reply.end - 1) - end;
    most = pln_min(most, serving->most_choices - serving->batch->choices - 1);
    size_t count =
        pln_drafts_propose(&task->drafts, &task->reply, task->pending, most, &serving->outlook);
    if (!count || pln_sequence_reserve(sequence, end + count) ||
        pln_kv_claim_drafts(kv, end + count))
        return 0;
    memcpy(sequence->tokens + end, task->drafts.guesses, count * sizeof(int32_t));
    serving->outlook.holds_up_next = true;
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
