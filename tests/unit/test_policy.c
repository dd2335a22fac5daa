/* The scheduler's policy, with no device: its jobs are counters, and so is its memory. */
#include "engine/schedule/policy.h"
#include "support/siphash.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

enum { MOST_JOBS = 2560 };

/* It holds a unit of memory for each token that it has run, or that its prompt has. */
typedef struct fake {
    pln_job job;
    size_t length, end, held;
    size_t rows; /* in the latest pass */
} fake;

static fake jobs[MOST_JOBS];
static pln_job *oldest;
static size_t free_memory, calls, preemptions;

static bool hold(fake *f, size_t units) {
    if (units > f->held + free_memory)
        return false;
    free_memory = free_memory + f->held - units;
    f->held = units;
    return true;
}

static pln_answer admit(pln_job *job) {
    calls++;
    if (!hold((fake *)job, ((fake *)job)->length))
        return PLN_NO_ROOM;
    job->state = PLN_JOB_PROMPT;
    return PLN_GRANTED;
}

static pln_answer take(pln_job *job, size_t *rows) {
    fake *f = (fake *)job;
    calls++;
    if (!hold(f, f->length))
        return PLN_NO_ROOM;
    f->rows = *rows = *rows < f->length - job->position ? *rows : f->length - job->position;
    return PLN_GRANTED;
}

static void preempt(pln_job *job) {
    assert_false(job->is_in_pass);
    hold((fake *)job, 0);
    job->state = PLN_JOB_WAITING;
    job->position = 0;
    preemptions++;
}

static void queue_jobs(size_t count, size_t prompt, size_t reply, size_t memory) {
    memset(jobs, 0, sizeof jobs);
    for (size_t i = 0; i < count; i++)
        jobs[i] = (fake){{.older = i ? &jobs[i - 1].job : NULL,
                          .newer = i + 1 < count ? &jobs[i + 1].job : NULL},
                         .length = prompt,
                         .end = prompt + reply};
    oldest = &jobs[0].job;
    free_memory = memory;
    calls = preemptions = 0;
}

static void advance(fake *f) {
    pln_job *job = &f->job;
    job->position += f->rows;
    if (job->position < f->length)
        return;
    job->state = PLN_JOB_REPLY;
    if (++f->length < f->end)
        return;
    hold(f, 0);
    *(job->older ? &job->older->newer : &oldest) = job->newer;
    if (job->newer)
        job->newer->older = job->older;
}

typedef struct pass {
    size_t reply_rows, prompt_rows;
} pass;

static pass run_pass(pln_policy *policy) {
    pln_plan_pass(policy, oldest, &(pln_job_actions){admit, take, preempt}, SIZE_MAX);
    pass p = {0};
    pln_job *job = oldest;
    for (size_t i = 0; job && i < policy->max_running; i++, job = job->newer) {
        if (!job->is_in_pass)
            continue;
        *(job->state == PLN_JOB_REPLY ? &p.reply_rows : &p.prompt_rows) += ((fake *)job)->rows;
        advance((fake *)job);
    }
    assert_in_range(p.reply_rows + p.prompt_rows, 1, pln_policy_most_rows(policy));
    return p;
}

static const pln_policy usual = {
    .max_running = 256, .reply_rows = 256, .prompt_rows = 2048, .mixed_rows = 1536};

static void a_long_prompt_shares_every_pass_and_slows_with_depth(void **state) {
    (void)state;
    pln_policy policy = usual;
    queue_jobs(33, 10, 100, SIZE_MAX / 2);
    jobs[32].length = 16000;
    jobs[32].end = 16001;
    assert_int_equal(run_pass(&policy).prompt_rows, 2048);
    for (size_t position; (position = jobs[32].job.position) < 16000;) {
        pass p = run_pass(&policy);
        assert_int_equal(p.reply_rows, 32);
        assert_in_range(p.prompt_rows, 1, position > 8192 ? 768 : 1536);
    }
}

static void where_phases_differ_prompts_and_replies_take_turns(void **state) {
    (void)state;
    pln_policy policy = usual;
    policy.takes_turns = true;
    queue_jobs(40, 1000, 50, SIZE_MAX / 2);
    for (bool had_replies = true; oldest;) {
        pass p = run_pass(&policy);
        assert_true(!p.reply_rows || !p.prompt_rows);
        assert_true(p.reply_rows || had_replies);
        had_replies = p.reply_rows > 0;
    }
}

static void with_little_memory_jobs_end_in_the_order_that_they_came(void **state) {
    (void)state;
    pln_policy policy = usual;
    queue_jobs(100, 20, 300, 1000);
    while (oldest) {
        const fake *first = (fake *)oldest;
        size_t position = first->job.position;
        run_pass(&policy);
        assert_true(first->job.position > position);
    }
    assert_true(preemptions > 0);
    assert_int_equal(free_memory, 1000);
}

static size_t calls_for(size_t count) {
    pln_policy policy = usual;
    queue_jobs(count, 100, 20, SIZE_MAX / 2);
    while (oldest)
        run_pass(&policy);
    return calls;
}

static void waiting_jobs_cost_nothing(void **state) {
    (void)state;
    size_t few = calls_for(MOST_JOBS / 10);
    assert_in_range(calls_for(MOST_JOBS), few, few * 101 / 10);
}

/* The first and sixteenth of the vectors that SipHash's authors give for 128 bits. */
static void prefixes_are_keyed_by_siphash(void **state) {
    (void)state;
    const uint8_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    pln_digest key;
    memcpy(&key, counting, sizeof key);
    pln_digest empty = pln_siphash(key, counting, 0), longer = pln_siphash(key, counting, 15);
    assert_memory_equal(&empty, "\xa3\x81\x7f\x04\xba\x25\xa8\xe6\x6d\xf6\x72\x14\xc7\x55\x02\x93",
                        16);
    assert_memory_equal(&longer, "\x54\x93\xe9\x99\x33\xb0\xa8\x11\x7e\x08\xec\x0f\x97\xcf\xc3\xd9",
                        16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_prompt_shares_every_pass_and_slows_with_depth),
        cmocka_unit_test(where_phases_differ_prompts_and_replies_take_turns),
        cmocka_unit_test(with_little_memory_jobs_end_in_the_order_that_they_came),
        cmocka_unit_test(waiting_jobs_cost_nothing),
        cmocka_unit_test(prefixes_are_keyed_by_siphash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
