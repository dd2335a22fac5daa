#include "server/reply/engine.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct job_list {
    server_job *first, **end;
} job_list;

struct server_engine {
    pthread_t thread;
    pln_scheduler *scheduler; /* these two are the thread's own */
    job_list started;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t has_work;
    job_list arrivals;
    size_t replies, most_replies;
    pln_scheduler_info info;
    pln_status stopped; /* why no more is run */
    char why[512];
};

static void push(job_list *list, server_job *job) {
    *list->end = job;
    list->end = server_job_link(job);
    *list->end = NULL;
}

static server_job *take_all(job_list *list) {
    server_job *first = list->first;
    *list = (job_list){.end = &list->first};
    return first;
}

static void note_stop(server_engine *e, pln_status status, const char *why) {
    pthread_mutex_lock(&e->lock);
    if (!e->stopped) {
        e->stopped = status;
        (void)snprintf(e->why, sizeof e->why, "%s", why);
    }
    pthread_cond_signal(&e->has_work);
    pthread_mutex_unlock(&e->lock);
}

/* Waits while there is nothing to do. Says whether to go on. */
static bool start_arrivals(server_engine *e) {
    pthread_mutex_lock(&e->lock);
    while (!e->started.first && !e->arrivals.first && !e->stopped)
        pthread_cond_wait(&e->has_work, &e->lock);
    server_job *job = take_all(&e->arrivals);
    bool goes_on = !e->stopped;
    pthread_mutex_unlock(&e->lock);
    for (server_job *next; job; job = next) {
        next = *server_job_link(job);
        if (goes_on)
            server_job_start(job, e->scheduler);
        push(&e->started, job);
    }
    return goes_on;
}

/* The counts change first, so that a client which has its reply finds them up to date. */
static void publish(server_engine *e) {
    size_t ended = 0;
    for (server_job *job = e->started.first; job; job = *server_job_link(job)) {
        server_job_heed_cancel(job, e->scheduler);
        ended += server_job_has_ended(job) ? server_job_choice_count(job) : 0;
    }
    pln_scheduler_info info = {0};
    pln_scheduler_describe(e->scheduler, &info);
    pthread_mutex_lock(&e->lock);
    e->replies -= ended;
    e->info = info;
    pthread_mutex_unlock(&e->lock);

    for (server_job *job = take_all(&e->started), *next; job; job = next) {
        next = *server_job_link(job);
        if (!server_job_has_ended(job))
            push(&e->started, job);
        server_job_publish(job);
    }
}

static void fail_the_rest(server_engine *e) {
    for (server_job *job = e->started.first; job; job = *server_job_link(job))
        server_job_fail(job, pln_fail(e->stopped, "%s", e->why));
    pln_scheduler_free(e->scheduler); /* which ends each of their choices */
    for (server_job *job = take_all(&e->started), *next; job; job = next) {
        next = *server_job_link(job);
        server_job_publish(job);
    }
}

/* On a GPU a step returns with the next pass queued, so the rest of the loop costs it nothing. */
static void *run(void *engine) {
    server_engine *e = engine;
    while (start_arrivals(e)) {
        pln_status status = pln_scheduler_step(e->scheduler);
        if (status)
            note_stop(e, status, pln_last_error());
        publish(e);
    }
    fail_the_rest(e);
    return NULL;
}

pln_status server_engine_start(pln_scheduler *scheduler, size_t most_replies,
                               server_engine **engine) {
    server_engine *e = malloc(sizeof *e);
    int failure = 0;
    if (e) {
        *e = (server_engine){.scheduler = scheduler,
                             .started.end = &e->started.first,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .has_work = PTHREAD_COND_INITIALIZER,
                             .arrivals.end = &e->arrivals.first,
                             .most_replies = most_replies};
        pln_scheduler_describe(scheduler, &e->info);
        failure = pthread_create(&e->thread, NULL, run, e);
    }
    *engine = failure ? NULL : e;
    if (*engine)
        return PLN_OK;
    free(e);
    pln_scheduler_free(scheduler);
    return failure ? pln_fail(PLN_ERROR_MEMORY, "cannot start a thread: %s", strerror(failure))
                   : pln_out_of_memory();
}

void server_engine_stop(server_engine *e) {
    if (e)
        note_stop(e, PLN_ERROR_CANCELLED, "the server is shutting down");
}

void server_engine_free(server_engine *e) {
    if (!e)
        return;
    server_engine_stop(e);
    pthread_join(e->thread, NULL);
    pthread_cond_destroy(&e->has_work);
    pthread_mutex_destroy(&e->lock);
    free(e);
}

static bool check_room(const server_engine *e, size_t replies, server_error *error) {
    if (e->stopped)
        return server_fail(error, 503, NULL, "%s", e->why);
    if (replies > e->most_replies)
        return server_refuse(error, "n", "%zu replies are more than the queue's %zu", replies,
                             e->most_replies);
    if (replies > e->most_replies - e->replies)
        return server_fail(
            error, 429, "queue_full",
            "the queue is full, with %zu unfinished replies of at most %zu: try again", e->replies,
            e->most_replies);
    return !error->status;
}

bool server_engine_has_room(server_engine *e, size_t replies, server_error *error) {
    pthread_mutex_lock(&e->lock);
    bool has_room = check_room(e, replies, error);
    pthread_mutex_unlock(&e->lock);
    return has_room;
}

bool server_engine_submit(server_engine *e, server_job *job, server_error *error) {
    pthread_mutex_lock(&e->lock);
    bool has_room = check_room(e, server_job_choice_count(job), error);
    if (has_room) {
        e->replies += server_job_choice_count(job);
        server_job_mark_queued(job);
        push(&e->arrivals, job);
        pthread_cond_signal(&e->has_work);
    }
    pthread_mutex_unlock(&e->lock);
    return has_room;
}

pln_scheduler_info server_engine_describe(server_engine *e) {
    pthread_mutex_lock(&e->lock);
    pln_scheduler_info info = e->info;
    pthread_mutex_unlock(&e->lock);
    return info;
}

pln_status server_engine_check(server_engine *e) {
    pthread_mutex_lock(&e->lock);
    pln_status status = e->stopped ? pln_fail(e->stopped, "%s", e->why) : PLN_OK;
    pthread_mutex_unlock(&e->lock);
    return status;
}
