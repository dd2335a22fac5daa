#include "engine/schedule/results.h"

#include "support/try.h"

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

static pln_status accept_choice(pln_task *task, const pln_batch *batch, size_t choice) {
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
        PLN_TRY(accept_choice(task, batch, first + i));
        if (guess != sequence->tokens[sequence->length - 1])
            return PLN_OK;
        task->outcome.accepted_tokens++;
        totals->accepted_tokens++;
        if (task->reply.is_done || atomic_load(&sequence->context->cancelled))
            return PLN_OK;
    }
    return accept_choice(task, batch, first + drafts);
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
