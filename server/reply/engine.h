/* The one thread that steps the scheduler. Any thread may call these functions. */
#ifndef SERVER_ENGINE_H
#define SERVER_ENGINE_H

#include "server/reply/job.h"

typedef struct server_engine server_engine;

/* Takes over the scheduler, even on failure. It will hold at most `most_replies` unfinished. */
pln_status server_engine_start(pln_scheduler *scheduler, size_t most_replies,
                               server_engine **engine);

/* Fails the jobs that are left, and any that come later. */
void server_engine_stop(server_engine *engine);
void server_engine_free(server_engine *engine);

/* Whether so many more replies would be accepted now. */
bool server_engine_has_room(server_engine *engine, size_t replies, server_error *error);
bool server_engine_submit(server_engine *engine, server_job *job, server_error *error);

/* As of the latest step. */
pln_scheduler_info server_engine_describe(server_engine *engine);

/* Gives the failure that stopped the scheduler, with its message, or PLN_OK. */
pln_status server_engine_check(server_engine *engine);

#endif
