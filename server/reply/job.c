#include "server/reply/job.h"

#include "server/reply/track.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

struct server_job {
    const server_request *request;
    pln_bytes salt;
    atomic_bool is_cancelled;

    /* The engine's, from when it is queued until it is done. */
    server_job *link;
    server_track *tracks;
    size_t track_count;
    server_news news;
    bool has_started, has_heeded_cancel;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    server_job_state state;
    pln_bytes events;
    server_error error;
};

server_job *server_job_new(const server_request *request, const char *salt) {
    server_error *error = request->fields->error;
    server_job *job = server_allocate(error, 1, sizeof *job);
    if (!job)
        return NULL;
    *job = (server_job){
        .request = request, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    const char *own_salt = request->cache_salt ? request->cache_salt : "";
    server_check(error, pln_bytes_printf(&job->salt, "%s:%s", salt, own_salt), NULL);
    size_t count = request->prompt_count * request->n;
    job->tracks = server_allocate(error, count, sizeof *job->tracks);
    while (job->tracks && job->track_count < count && !error->status) {
        size_t i = job->track_count++;
        server_track_open(&job->tracks[i], request, i, i % request->n ? &job->tracks[i - 1] : NULL,
                          &job->news);
    }
    if (!error->status)
        return job;
    server_job_free(job);
    return NULL;
}

void server_job_free(server_job *job) {
    if (!job)
        return;
    job->is_cancelled = true;
    pthread_mutex_lock(&job->lock);
    while (job->state == SERVER_JOB_QUEUED || job->state == SERVER_JOB_RUNNING)
        pthread_cond_wait(&job->changed, &job->lock);
    pthread_mutex_unlock(&job->lock);

    for (size_t i = 0; i < job->track_count; i++)
        server_track_close(&job->tracks[i]);
    free(job->tracks);
    pln_bytes_free(&job->news.events);
    pln_bytes_free(&job->events);
    pln_bytes_free(&job->salt);
    pthread_cond_destroy(&job->changed);
    pthread_mutex_destroy(&job->lock);
    free(job);
}

/* The request's thread */

static void report_failure(const server_job *job, server_error *error) {
    if (job->error.status && !error->status)
        *error = job->error;
}

bool server_job_await_start(server_job *job, server_error *error) {
    pthread_mutex_lock(&job->lock);
    while (job->state == SERVER_JOB_QUEUED)
        pthread_cond_wait(&job->changed, &job->lock);
    report_failure(job, error);
    pthread_mutex_unlock(&job->lock);
    return !error->status;
}

static struct timespec time_in(int milliseconds) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME, &now);
    long nanoseconds = now.tv_nsec + milliseconds % 1000 * 1000000L;
    return (struct timespec){now.tv_sec + milliseconds / 1000 + nanoseconds / 1000000000,
                             nanoseconds % 1000000000};
}

static bool has_news(const server_job *job) {
    return job->state == SERVER_JOB_DONE || (job->request->streams && job->events.size);
}

bool server_job_take(server_job *job, int milliseconds, pln_bytes *events, server_error *error) {
    struct timespec deadline = time_in(milliseconds);
    pthread_mutex_lock(&job->lock);
    while (!has_news(job) && pthread_cond_timedwait(&job->changed, &job->lock, &deadline) == 0)
        continue;
    pln_bytes emptied = *events;
    *events = job->events;
    job->events = emptied;
    report_failure(job, error);
    bool is_done = job->state == SERVER_JOB_DONE;
    pthread_mutex_unlock(&job->lock);
    return is_done;
}

/* The engine's thread */

size_t server_job_choice_count(const server_job *job) {
    return job->track_count;
}

server_job **server_job_link(server_job *job) {
    return &job->link;
}

void server_job_mark_queued(server_job *job) {
    job->state = SERVER_JOB_QUEUED;
}

void server_job_start(server_job *job, pln_scheduler *scheduler) {
    for (size_t i = 0; i < job->track_count && !job->news.error.status; i++)
        server_track_start(&job->tracks[i], scheduler, job->salt.data);
}

void server_job_fail(server_job *job, pln_status status) {
    server_fail(&job->news.error, status == PLN_ERROR_CANCELLED ? 503 : 500, NULL, "%s",
                pln_last_error());
}

/* One choice's failure is the request's, so it ends the others too. */
void server_job_heed_cancel(server_job *job, pln_scheduler *scheduler) {
    if (job->has_heeded_cancel || !(job->is_cancelled || job->news.error.status))
        return;
    job->has_heeded_cancel = true;
    for (size_t i = 0; i < job->track_count; i++)
        if (job->tracks[i].id)
            pln_scheduler_cancel(scheduler, job->tracks[i].id);
}

bool server_job_has_ended(const server_job *job) {
    return job->news.unfinished == 0;
}

void server_job_publish(server_job *job) {
    server_news *news = &job->news;
    bool changes_state = !job->has_started || server_job_has_ended(job);
    if (!changes_state && !news->events.size)
        return;
    job->has_started = true;
    pthread_mutex_lock(&job->lock);
    if (!news->error.status)
        server_check(&news->error,
                     pln_bytes_append(&job->events, news->events.data, news->events.size), NULL);
    pln_bytes_set_size(&news->events, 0);
    if (news->error.status)
        job->error = news->error;
    job->state = server_job_has_ended(job) ? SERVER_JOB_DONE : SERVER_JOB_RUNNING;
    if (changes_state || job->request->streams)
        pthread_cond_signal(&job->changed);
    pthread_mutex_unlock(&job->lock);
}

double server_job_first_token_time(const server_job *job) {
    return job->news.first_token_time;
}
