/* A request at work: one of the scheduler's requests for each of its choices.
 *
 * Two threads share a job. The engine's turns tokens into events, and passes them on once a step.
 * The request's own takes them when it is ready, so a slow client delays nobody. */
#ifndef SERVER_JOB_H
#define SERVER_JOB_H

#include "server/reply/events.h"
#include "server/request/request.h"

typedef struct server_job server_job;

/* On the request's thread. The request must outlive the job. `salt` keeps prefix caches apart. */
server_job *server_job_new(const server_request *request, const char *salt);

/* If the engine has the job, this cancels it, and waits until the engine has let go. */
void server_job_free(server_job *job);

typedef enum server_job_state {
    SERVER_JOB_NEW,
    SERVER_JOB_QUEUED,
    SERVER_JOB_RUNNING,
    SERVER_JOB_DONE,
} server_job_state;

/* Waits for the scheduler to accept or refuse it. */
bool server_job_await_start(server_job *job, server_error *error);

/* Swaps the events so far with an empty buffer. It first waits, for at most that long, until there
 * is some for a stream, or until the job is done. Says whether it is, and reports any failure. */
bool server_job_take(server_job *job, int milliseconds, pln_bytes *events, server_error *error);

/* For the engine. */

size_t server_job_choice_count(const server_job *job);
server_job **server_job_link(server_job *job); /* room for the engine to list its jobs in */
void server_job_mark_queued(server_job *job);
void server_job_start(server_job *job, pln_scheduler *scheduler);

/* Ends a job because the scheduler has failed, with the calling thread's message. */
void server_job_fail(server_job *job, pln_status status);

/* After a step, passes on a client's cancel. */
void server_job_heed_cancel(server_job *job, pln_scheduler *scheduler);
bool server_job_has_ended(const server_job *job);

/* Passes on the events. If the job has ended, the engine must not touch it again. */
void server_job_publish(server_job *job);

/* When its first token came, by cli_seconds; 0 if none has. */
double server_job_first_token_time(const server_job *job);

#endif
