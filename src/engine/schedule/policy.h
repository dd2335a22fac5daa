/* Who runs in the next pass, and for how many rows. This knows nothing of tokens, pages or devices.
 *
 * Jobs are served in the order that they came. Replies go first, and prompts fill what is left. A
 * job that lacks memory takes it from the newest, which starts again later, so the oldest always
 * moves on and none starves. */
#ifndef PLANISH_ENGINE_POLICY_H
#define PLANISH_ENGINE_POLICY_H

#include <stdbool.h>
#include <stddef.h>

typedef enum pln_job_state {
    PLN_JOB_WAITING, /* holds no memory */
    PLN_JOB_PROMPT,  /* has many tokens to run */
    PLN_JOB_REPLY,   /* has one, or a few */
} pln_job_state;

typedef struct pln_job {
    struct pln_job *older, *newer;
    pln_job_state state;
    size_t position; /* of its next row */
    bool is_pinned;  /* it cannot be preempted */
    bool is_in_pass;
} pln_job;

typedef enum pln_answer { PLN_GRANTED, PLN_NOT_YET, PLN_NO_ROOM } pln_answer;

/* What carries the decisions out. Each keeps the job's state and position up to date. */
typedef struct pln_job_actions {
    pln_answer (*admit)(pln_job *job);
    /* Adds to the pass at most *rows, unless they are an image that cannot be divided, and says. */
    pln_answer (*take)(pln_job *job, size_t *rows);
    void (*preempt)(pln_job *job);
} pln_job_actions;

typedef struct pln_policy {
    size_t max_running; /* only the oldest so many are looked at */
    size_t reply_rows;  /* the most in a pass */
    size_t prompt_rows; /* the most in a pass while nobody waits for a token */
    size_t mixed_rows;  /* the most of both kinds while somebody does */
    bool on_host;
    bool takes_turns; /* replies and prompts may not share a pass */
    bool is_prompts_turn;
} pln_policy;

/* The most rows that a pass can have. */
size_t pln_policy_most_rows(const pln_policy *policy);

/* Plans a pass of at most `most_rows`. Returns a job that lacks memory, or NULL: the oldest that
 * holds some, if there is one. */
pln_job *pln_plan_pass(pln_policy *policy, pln_job *oldest, const pln_job_actions *actions,
                       size_t most_rows);

#endif
