/* The loop. A step plans a pass and queues it, and only then collects the pass before, so a GPU
 * never waits for the host. A reply's next row takes its token from that earlier pass on the
 * device. If the token turns out to end the reply, the row was run in vain. */
#include "engine/schedule/scheduler.h"

#include "engine/schedule/capacity.h"
#include "engine/schedule/grants.h"
#include "engine/schedule/queue.h"
#include "engine/schedule/results.h"
#include "support/try.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct pln_scheduler {
    pln_serving serving;
    pln_policy policy;
    pln_task_queue queue;
    pln_batch *in_flight;         /* or NULL */
    size_t most_rows;             /* lowered while larger passes lack memory */
    double queued_at[2], done_at; /* for timing steps */
    pln_drafter drafter;          /* and draft_tokens: the default for its requests */
    int draft_tokens;
    bool is_public, shares_prefixes;
    bool is_stepping, is_closing;
    pln_absence fault; /* of the latest pass to fail on the device */
};

static size_t slot_of(const pln_scheduler *s, const pln_batch *batch) {
    return (size_t)(batch - s->serving.context->batches);
}

/* Calls `visit` on each task that may be running. */
static void for_running(pln_scheduler *s, void (*visit)(pln_task *task)) {
    pln_job *job = s->queue.oldest;
    for (size_t i = 0; job && i < s->policy.max_running; i++, job = job->newer)
        visit((pln_task *)job);
}

static void refresh(pln_task *task) {
    pln_task_refresh(task);
    pln_serving *serving = task->serving;
    serving->holders += task->job.state != PLN_JOB_WAITING;
    serving->outlook.is_steady &= task->job.state == PLN_JOB_REPLY;
    serving->outlook.tokens = (double)++serving->outlook.rows;
}

/* Fills the next batch. Returns a task that lacks memory, or NULL. */
static pln_task *plan(pln_scheduler *s) {
    s->serving.batch = pln_batch_begin(s->serving.context);
    s->serving.has_image = false;
    s->serving.outlook = (pln_outlook){.is_steady = true};
    s->serving.holders = 0;
    for_running(s, refresh);
    return (pln_task *)pln_plan_pass(&s->policy, s->queue.oldest, &pln_task_actions, s->most_rows);
}

static void give_up_pages(pln_task *task) {
    if (task->job.state != PLN_JOB_WAITING && !task->job.is_pinned)
        pln_task_actions.preempt(&task->job);
}

/* Nothing can run. Once at each length, the task gets all the memory that there is. */
static void break_stall(pln_scheduler *s, pln_task *task) {
    if (task->stalled_at == task->sequence->length) {
        pln_task_end(task);
        return;
    }
    task->stalled_at = task->sequence->length;
    for_running(s, give_up_pages);
    pln_context_reclaim(s->serving.context);
}

/* A pass that cannot be prepared is tried again at half the size, until it has one task to blame.
 */
static void back_off(pln_scheduler *s, const pln_batch *batch, pln_status status) {
    size_t rows = pln_min(pln_max(batch->rows, batch->span_count), s->most_rows);
    pln_task *task = batch->spans[0].user;
    if (rows > 1) {
        s->most_rows = rows / 2;
        return;
    }
    pln_task_note(task, status);
    s->most_rows = 1;
    if (pln_lacks_room(status))
        break_stall(s, task);
    else
        pln_task_end(task);
}

/* Drafts come in every count, and a short reply cannot repay a program for each. */
static void pad(pln_scheduler *s, pln_batch *batch) {
    pln_context *context = s->serving.context;
    if (batch->phase != PLN_DECODE || batch->rows <= batch->span_count)
        return;
    size_t most = pln_min(s->serving.most_choices, s->most_rows);
    size_t widest = pln_min(batch->rows + s->serving.outlook.spare_rows, most);
    size_t rows = pln_pace_pad(&context->pace, pln_context_bucket(context, batch->rows),
                               pln_context_bucket(context, widest));
    batch->least_rows = rows > pln_context_bucket(context, batch->rows) && rows <= most ? rows : 0;
}

/* Returns the batch if it is on its way. */
static pln_batch *submit(pln_scheduler *s, pln_batch *batch) {
    pln_context *context = s->serving.context;
    uint64_t compiles = context->stages.compiles;
    double now = pln_seconds();
    pad(s, batch);
    pln_status status = pln_batch_submit(context, batch);
    bool is_typical = batch->phase == PLN_DECODE && compiles == context->stages.compiles;
    s->queued_at[slot_of(s, batch)] = is_typical ? now : INFINITY;
    if (status) {
        back_off(s, batch, status);
        return NULL;
    }
    for (pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++)
        pln_task_submitted(span->user, span, slot_of(s, batch));
    s->serving.totals.passes++;
    s->serving.totals.rows += batch->rows;
    return batch;
}

static void fail_if_running(pln_task *task) {
    if (task->job.state == PLN_JOB_WAITING && !task->spans[0] && !task->spans[1])
        return;
    pln_task_fail(task, PLN_ERROR_DEVICE);
    pln_path_close(&task->path);
    pln_kv_go_back(&task->sequence->kv, 0);
}

/* Whoever is running may have read what a failed pass wrote. */
static void abandon_running(pln_scheduler *s, pln_status status) {
    pln_note_absence(&s->fault, status);
    for_running(s, fail_if_running);
    pln_store_forget(&s->serving.context->store);
}

/* A pass starts when it is queued, or when the one before it is done. */
static void time_pass(pln_scheduler *s, const pln_batch *batch) {
    pln_context *context = s->serving.context;
    double start = fmax(s->queued_at[slot_of(s, batch)], s->done_at);
    s->done_at = pln_seconds();
    pln_pace_learn(&context->pace, batch->body_key.body_rows, s->done_at - start);
}

static void collect(pln_scheduler *s) {
    pln_batch *batch = s->in_flight;
    if (!batch)
        return;
    s->in_flight = NULL;
    pln_status status = pln_batch_wait(batch);
    if (status)
        abandon_running(s, status);
    time_pass(s, batch);
    for (pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        pln_task *task = span->user;
        if (!task)
            continue;
        task->spans[slot_of(s, batch)] = NULL;
        pln_task_collect(task, batch, span);
    }
}

/* Penalties and masks follow from the tokens just collected, so their head is queued only now,
 * while its body runs. */
static void choose(pln_scheduler *s, pln_batch *batch) {
    if (!batch->list_words && !batch->bias_count)
        return;
    for (pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++)
        pln_task_fill_lists(span->user, batch, span);
    pln_batch_choose(s->serving.context, batch);
}

static void retire(pln_scheduler *s) {
    pln_serving *serving = &s->serving;
    for (pln_task *task; (task = serving->first_over);) {
        serving->first_over = task->next_over;
        pln_task_settle(task);
        pln_task_queue_remove(&s->queue, task);
        serving->context->requests--;
        pln_status status = task->outcome.status;
        serving->totals.finished += status == PLN_OK;
        serving->totals.cancelled += status == PLN_ERROR_CANCELLED;
        serving->totals.failed += status && status != PLN_ERROR_CANCELLED;
        if (!s->queue.count)
            collect(s); /* nothing is left in it, and the context is now free for others */
        if (task->request.on_finish)
            task->request.on_finish(task->request.generate.user, &task->outcome);
        pln_task_free(task);
        s->most_rows = SIZE_MAX;
    }
}

static void step(pln_scheduler *s) {
    pln_task *stuck = plan(s);
    pln_batch *batch = s->serving.batch;
    if (stuck && !batch->span_count && !s->in_flight)
        break_stall(s, stuck);
    pln_batch *next = batch->span_count ? submit(s, batch) : NULL;
    collect(s);
    if (next)
        choose(s, next);
    s->in_flight = next;
    if (s->policy.on_host) /* it has run already */
        collect(s);
}

pln_status pln_scheduler_step(pln_scheduler *s) {
    PLN_REQUIRE(s);
    if (s->is_stepping)
        return pln_fail(PLN_ERROR_ARGUMENT, "a callback may not step its scheduler");
    if (!s->queue.count)
        return PLN_OK;
    PLN_TRY(pln_context_check_cancelled(s->serving.context));
    s->is_stepping = true;
    if (s->serving.outlook.holds_up_next)
        collect(s);
    retire(s);
    if (s->queue.count)
        step(s);
    retire(s);
    s->is_stepping = false;
    return PLN_OK;
}

static pln_status add(pln_scheduler *s, const pln_request *request, pln_sequence *borrowed,
                      pln_request_id *id) {
    pln_context *context = s->serving.context;
    if (s->is_closing)
        return pln_fail(PLN_ERROR_CANCELLED, "the scheduler is being freed");
    if (context->requests != s->queue.count)
        return pln_context_check_idle(context);
    pln_task *task;
    PLN_TRY(pln_task_new(&s->serving, request, borrowed, s->shares_prefixes, &task));
    pln_status status = pln_task_queue_push(&s->queue, task);
    if (status) {
        pln_task_free(task);
        return status;
    }
    context->requests++;
    if (!borrowed)
        task->drafts.tenant = s->shares_prefixes ? task->path.root.low : task->outcome.id;
    const pln_reply *reply = &task->reply;
    if (reply->end == reply->start && (reply->start == 1 || borrowed))
        pln_task_end(task); /* there is nothing to run */
    if (id)
        *id = task->outcome.id;
    return PLN_OK;
}

pln_status pln_scheduler_add(pln_scheduler *s, const pln_request *request, pln_request_id *id) {
    if (id)
        *id = 0;
    PLN_REQUIRE(s);
    PLN_REQUIRE(request);
    if (request->count)
        PLN_REQUIRE(request->tokens);
    PLN_TRY(PLN_CHECK_TAIL(pln_request, request));
    pln_request whole = *request;
    if (!whole.generate.drafter && s->drafter.propose)
        whole.generate.drafter = &s->drafter;
    if (!whole.generate.draft_tokens)
        whole.generate.draft_tokens = s->draft_tokens;
    return add(s, &whole, NULL, id);
}

pln_status pln_scheduler_continue(pln_scheduler *s, pln_sequence *sequence,
                                  const pln_request *request) {
    return add(s, request, sequence, NULL);
}

static void cancel(pln_task *task) {
    if (task->is_over)
        return;
    task->outcome.status = PLN_ERROR_CANCELLED;
    snprintf(task->message, sizeof task->message, "cancelled");
    pln_task_end(task);
}

bool pln_scheduler_cancel(pln_scheduler *s, pln_request_id id) {
    pln_task *task = s ? pln_task_queue_find(&s->queue, id) : NULL;
    if (!task || task->is_over)
        return false;
    cancel(task);
    return true;
}

size_t pln_scheduler_unfinished(const pln_scheduler *s) {
    return s ? s->queue.count : 0;
}

pln_status pln_scheduler_describe(const pln_scheduler *s, pln_scheduler_info *info) {
    PLN_REQUIRE(s);
    PLN_REQUIRE(info);
    const pln_context *context = s->serving.context;
    *info = s->serving.totals;
    const pln_job *job = s->queue.oldest;
    for (size_t i = 0; job && i < s->policy.max_running; i++, job = job->newer)
        info->running += job->state != PLN_JOB_WAITING;
    info->waiting = s->queue.count - info->running;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        const pln_page_pool *pool = &context->store.pools[kind];
        info->cached_bytes += pool->idle_count * pool->page_bytes;
        info->held_bytes +=
            (pool->count - pool->unused_count - pool->idle_count) * pool->page_bytes;
    }
    info->capacity_bytes = context->store.most_bytes;
    info->compiles = context->stages.compiles;
    return PLN_OK;
}

static pln_status make(pln_context *context, const pln_scheduler_options *options,
                       pln_scheduler **scheduler) {
    pln_policy policy;
    PLN_TRY(pln_context_check_idle(context));
    PLN_TRY(pln_policy_for(context, options, &policy));
    PLN_TRY(pln_batch_reserve(context, policy.max_running));
    *scheduler = calloc(1, sizeof **scheduler);
    if (!*scheduler)
        return pln_out_of_memory();
    **scheduler =
        (pln_scheduler){.serving = {.context = context, .most_choices = policy.reply_rows},
                        .policy = policy,
                        .most_rows = SIZE_MAX};
    context->owners++;
    return PLN_OK;
}

pln_status pln_scheduler_new_plain(pln_context *context, size_t count, pln_scheduler **scheduler) {
    return make(context, &(pln_scheduler_options){.max_running = (int)count}, scheduler);
}

pln_status pln_scheduler_new(pln_context *context, const pln_scheduler_options *options,
                             pln_scheduler **scheduler) {
    PLN_REQUIRE(scheduler);
    *scheduler = NULL;
    PLN_REQUIRE(context);
    if (context->has_scheduler)
        return pln_fail(PLN_ERROR_ARGUMENT, "the context has a scheduler already");
    pln_scheduler_options given = options ? *options : (pln_scheduler_options){0};
    PLN_TRY(pln_check_drafter(given.drafter, given.draft_tokens));
    pln_scheduler *s;
    PLN_TRY(make(context, &given, &s));
    s->drafter = given.drafter ? *given.drafter : (pln_drafter){0};
    s->draft_tokens = given.draft_tokens;
    s->is_public = context->has_scheduler = true;
    s->shares_prefixes = !given.no_prefix_cache;
    pln_status status = pln_secret_key(&context->store.prefixes.secret);
    if (!status)
        status = pln_divide_memory(context, &s->policy);
    s->serving.most_choices = s->policy.reply_rows;
    if (status)
        pln_scheduler_free(s);
    else
        *scheduler = s;
    return status;
}

pln_status pln_scheduler_warm_up(pln_scheduler *s) {
    PLN_REQUIRE(s);
    PLN_TRY(pln_context_check_idle(s->serving.context));
    return pln_compile_all(s->serving.context, &s->policy);
}

pln_status pln_scheduler_close(pln_scheduler *s) {
    pln_context *context = s->serving.context;
    s->is_closing = s->is_stepping = true;
    for (pln_job *job = s->queue.oldest; job; job = job->newer)
        cancel((pln_task *)job);
    retire(s);
    if (s->is_public) {
        pln_store_forget(&context->store);
        context->store.most_bytes = context->store.keep_bytes = 0;
        context->has_scheduler = false;
    }
    pln_status status = pln_report_absence(&s->fault);
    pln_task_queue_free(&s->queue);
    pln_context_free(context);
    free(s);
    return status;
}

void pln_scheduler_free(pln_scheduler *s) {
    if (!s)
        return;
    pln_absence before;
    pln_note_absence(&before, PLN_ERROR_CANCELLED); /* freeing keeps the caller's message */
    pln_scheduler_close(s);
    pln_report_absence(&before);
}
