/* One choice of a job, followed through the scheduler: its tokens go through the reply parser, and
 * come out as events. */
#ifndef SERVER_TRACK_H
#define SERVER_TRACK_H

#include "server/reply/events.h"
#include "server/request/request.h"

/* What a job's tracks have found since the last step. */
typedef struct server_news {
    pln_bytes events;
    server_error error;
    size_t unfinished; /* tracks that the scheduler has */
    _Atomic double first_token_time;
} server_news;

typedef struct server_track {
    const server_request *request;
    const server_prompt *prompt;
    size_t index;
    server_news *news;
    pln_reply_parser *parser;   /* NULL for a plain prompt */
    pln_constraint *constraint; /* or NULL */
    pln_request_id id;
    server_ending ending;
} server_track;

/* On the request's thread, since grammars take time to make. Failures go to the request's error.
 * `sibling` is NULL, or an open track for the same prompt. */
void server_track_open(server_track *t, const server_request *request, size_t index,
                       const server_track *sibling, server_news *news);
void server_track_close(server_track *t);

/* On the engine's. Failures go to the news. */
void server_track_start(server_track *t, pln_scheduler *scheduler, const char *salt);

#endif
