#include "core/threads.h"

#include "common/arithmetic.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct batch {
    pln_job job;
    void *user;
    int64_t count;
    _Atomic int64_t next;
    atomic_bool has_failed;
    pln_status status; /* these two belong to the thread that set has_failed */
    char message[1024];
} batch;

typedef struct worker {
    batch *batch;
    int number;
    pthread_t thread;
} worker;

static void *work(void *argument) {
    const worker *self = argument;
    batch *jobs = self->batch;
    while (!atomic_load(&jobs->has_failed)) {
        int64_t index = atomic_fetch_add(&jobs->next, 1);
        if (index >= jobs->count)
            break;
        pln_status status = jobs->job(jobs->user, self->number, index);
        if (status != PLN_OK && !atomic_exchange(&jobs->has_failed, true)) {
            jobs->status = status;
            (void)snprintf(jobs->message, sizeof jobs->message, "%s", pln_last_error());
        }
    }
    return NULL;
}

pln_status pln_run_jobs(int threads, int64_t count, pln_job job, void *user) {
    batch jobs = {.job = job, .user = user, .count = count};
    int wanted = (int)pln_min(count, threads) - 1;

    /* Threads that cannot be had are no failure: the others do their share. */
    worker *helpers = wanted > 0 ? calloc((size_t)wanted, sizeof *helpers) : NULL;
    int started = 0;
    for (; helpers && started < wanted; started++) {
        helpers[started] = (worker){.batch = &jobs, .number = started + 1};
        if (pthread_create(&helpers[started].thread, NULL, work, &helpers[started]) != 0)
            break;
    }
    work(&(worker){.batch = &jobs});
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i].thread, NULL);
    free(helpers);
    return jobs.status == PLN_OK ? PLN_OK : pln_fail(jobs.status, "%s", jobs.message);
}
