#include "engine/schedule/policy.h"

#include "engine/run/buckets.h"

enum {
    MOST_ROWS_A_REPLY = 16,
    /* Attention makes a row dearer deep in a prompt, so from the first position on a pass shrinks,
     * to half by the second. Until then it stays whole, which is the size that GPUs run best. */
    SHALLOW_POSITION = 1024,
    HALVING_POSITION = 6144,
};

typedef struct plan {
    const pln_policy *policy;
    const pln_job_actions *actions;
    pln_job *oldest, *end; /* the jobs that may run */
    pln_job *newest;
    pln_job *stuck;
    size_t rows, most_rows, replies;
} plan;

/* However many replies there are, prompts get this much. */
static size_t least_prompt_rows(const pln_policy *policy) {
    return pln_ceil_div(policy->mixed_rows, 4);
}

size_t pln_policy_most_rows(const pln_policy *policy) {
    return pln_max(pln_max(policy->prompt_rows, policy->mixed_rows),
                   policy->reply_rows + least_prompt_rows(policy));
}

/* Says whether there was a job newer than `job` to take memory from. */
static bool preempt_newest(plan *p, const pln_job *job) {
    pln_job *victim = p->newest;
    while (victim != job &&
           (victim->state == PLN_JOB_WAITING || victim->is_pinned || victim->is_in_pass))
        victim = victim->older;
    if (victim == job)
        return false;
    p->actions->preempt(victim);
    return true;
}

static void note_stuck(plan *p, pln_job *job) {
    if (!p->stuck || (p->stuck->state == PLN_JOB_WAITING && job->state != PLN_JOB_WAITING))
        p->stuck = job;
}

static void serve(plan *p, pln_job *job, size_t most) {
    size_t rows = most;
    pln_answer answer;
    while ((answer = p->actions->take(job, &rows)) == PLN_NO_ROOM && preempt_newest(p, job))
        rows = most;
    if (answer == PLN_NO_ROOM)
        note_stuck(p, job);
    job->is_in_pass = answer == PLN_GRANTED;
    p->rows += job->is_in_pass ? rows : 0;
}

/* Says whether any is in the pass. */
static bool plan_replies(plan *p) {
    bool any = false;
    size_t limit = pln_min(p->policy->reply_rows, p->most_rows), later = p->replies;
    for (pln_job *job = p->oldest; job != p->end && p->rows < limit; job = job->newer) {
        if (job->state != PLN_JOB_REPLY)
            continue;
        size_t spare = limit - pln_min(limit, p->rows + later--);
        serve(p, job, pln_min(1 + spare, MOST_ROWS_A_REPLY));
        any |= job->is_in_pass;
    }
    return any;
}

/* How large a pass may be that has rows at this position, after `reply_rows` of replies. */
static size_t pass_limit(const plan *p, size_t position, size_t reply_rows) {
    const pln_policy *policy = p->policy;
    if (!p->replies)
        return policy->prompt_rows;
    size_t rows = pln_max(policy->mixed_rows, reply_rows + least_prompt_rows(policy)) - reply_rows;
    size_t half = HALVING_POSITION - SHALLOW_POSITION;
    rows = pln_ceil_div(rows * half, half + position - pln_min(position, SHALLOW_POSITION));
    size_t unpadded = pln_bucket_below(reply_rows + rows, policy->on_host);
    return unpadded > reply_rows ? unpadded : reply_rows + rows;
}

static void plan_prompts(plan *p) {
    size_t reply_rows = p->rows, limit = pln_min(p->most_rows, pass_limit(p, 0, reply_rows));
    for (pln_job *job = p->oldest; job != p->end && p->rows < limit; job = job->newer) {
        /* While one lacks memory, no newer one may start and take it. */
        if (job->state == PLN_JOB_WAITING && !p->stuck && p->actions->admit(job) == PLN_NO_ROOM)
            note_stuck(p, job);
        if (job->state != PLN_JOB_PROMPT)
            continue;
        limit = pln_min(limit, pass_limit(p, job->position, reply_rows));
        if (p->rows < limit)
            serve(p, job, limit - p->rows);
    }
}

pln_job *pln_plan_pass(pln_policy *policy, pln_job *oldest, const pln_job_actions *actions,
                       size_t most_rows) {
    plan p = {.policy = policy,
              .actions = actions,
              .oldest = oldest,
              .end = oldest,
              .most_rows = most_rows};
    for (size_t count = 0; p.end && count < policy->max_running; count++, p.end = p.end->newer) {
        p.newest = p.end;
        p.end->is_in_pass = false;
        p.replies += p.end->state == PLN_JOB_REPLY;
    }
    if (policy->is_prompts_turn)
        plan_prompts(&p);
    bool went_first = p.rows > 0;
    policy->is_prompts_turn = !went_first && plan_replies(&p) && policy->takes_turns;
    if (!went_first && !policy->is_prompts_turn)
        plan_prompts(&p);
    return p.stuck;
}
