/* A request inside a scheduler, from when it is added to its outcome. */
#ifndef PLANISH_ENGINE_TASK_H
#define PLANISH_ENGINE_TASK_H

#include <planish/scheduler.h>

#include "engine/schedule/drafts.h"
#include "engine/schedule/path.h"
#include "engine/schedule/policy.h"
#include "engine/schedule/reply.h"

typedef struct pln_task pln_task;

/* What a scheduler's tasks share. */
typedef struct pln_serving {
    pln_context *context;
    pln_batch *batch;    /* being planned */
    size_t most_choices; /* in it */
    bool has_image;      /* the tower holds one image, so a batch has no more */
    pln_outlook outlook;
    size_t holders; /* tasks that hold pages */
    pln_task *first_over, *last_over;
    pln_scheduler_info totals;
} pln_serving;

struct pln_task {
    pln_job job; /* first, so that a job is its task */
    pln_serving *serving;
    pln_request request;    /* only its callbacks and settings are still valid */
    pln_sequence *sequence; /* the caller's own if the job is pinned */
    pln_reply reply;
    pln_path path;
    pln_drafts drafts;

    size_t prompt_end;  /* the tokens before this run as a prompt */
    size_t next_scored; /* the first of the prompt's tokens whose score is yet to be asked for */
    size_t pending;     /* spans in flight that reach its last token, and so choose the next */
    size_t pending_choice;
    pln_span *spans[2]; /* in each of the context's batches, until that is collected */
    size_t stalled_at;  /* its length when all memory was last cleared for it */
    bool has_started;

    bool is_over;
    pln_task *next_over;
    pln_outcome outcome; /* before it is over, the status says why it last lacked memory */
    char message[256];
};

/* Where the phases differ, a reply's pages are not those of a prompt with the same tokens. */
static inline size_t pln_task_shareable(const pln_task *task) {
    return task->serving->context->phases_agree ? task->sequence->length : task->prompt_end;
}

/* Makes a task for the request's prompt or, if there is one, to continue the caller's sequence. */
pln_status pln_task_new(pln_serving *serving, const pln_request *request, pln_sequence *borrowed,
                        bool shares_prefixes, pln_task **task);
void pln_task_free(pln_task *task);

/* Brings the job up to date for the policy, and offers the prefix cache what has run. */
void pln_task_refresh(pln_task *task);

/* Keeps the status, and the calling thread's message, for when it ends. */
void pln_task_note(pln_task *task, pln_status status);

/* Lists it as over, with the status that was last noted, unless it is already. */
void pln_task_end(pln_task *task);
void pln_task_fail(pln_task *task, pln_status status);

/* Parts a task that is over from the batches, and completes its outcome. */
void pln_task_settle(pln_task *task);

#endif
