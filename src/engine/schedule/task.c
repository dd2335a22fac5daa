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

/* A pass has room for few logits, and an image whose tokens see each other cannot be divided. */
static pln_status check_images(const pln_task *task) {
    const pln_sequence *sequence = task->sequence;
    size_t first = pln_min(task->next_scored, task->reply.end - 1);
    if (!sequence->context->model->network.images_see_ahead || task->job.is_pinned ||
        !pln_images_overlap(&sequence->images, first, sequence->length - first))
        return PLN_OK;
    return pln_fail(
        PLN_ERROR_UNSUPPORTED,
        "an image's tokens see each other in this model, so a prompt can be scored only "
        "from after its last image, and must go on after that if it has no reply");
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
        PLN_TRY(pln_sequence_set_adapter(task->sequence, request->adapter));
        PLN_TRY(take_prompt(task->sequence, request));
        PLN_TRY(check_room(task->sequence));
    }
    pln_reply *reply = &task->reply;
    PLN_TRY(pln_reply_start(reply, task->sequence, &request->generate));
    PLN_TRY(pln_drafts_open(&task->drafts, task->sequence, &request->generate));
    task->prompt_end = task->next_scored = reply->start;
    if (request->on_prompt_piece)
        task->next_scored = pln_min(pln_max(request->score_from, 1), reply->start);
    if (request->no_reply)
        reply->end = reply->start;
    if (reply->end == reply->start)
        reply->finish = request->no_reply ? PLN_FINISH_MAX_TOKENS : PLN_FINISH_CONTEXT_FULL;
    PLN_TRY(check_images(task));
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

void pln_task_refresh(pln_task *task) {
    const pln_sequence *sequence = task->sequence;
    if (task->job.state == PLN_JOB_WAITING)
        return;
    size_t position = task->job.position = sequence->kv.length;
    bool is_far_behind =
        task->serving->context->phases_agree && position + PLN_MAX_DRAFT + 1 < sequence->length;
    task->job.state = position < task->prompt_end || is_far_behind ? PLN_JOB_PROMPT : PLN_JOB_REPLY;
    pln_path_publish(&task->path, pln_task_shareable(task));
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
