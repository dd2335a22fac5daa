/* The HTTP server of `planish serve`. docs/server.md describes what it answers.
 *
 *   http/       sockets, connections, who may come in, and responses
 *   endpoints/  one function for each path
 *   dialects/   OpenAI's and Anthropic's JSON, to a request and from a reply
 *   request/    the one request, and its prompts
 *   reply/      the engine's thread, and the one reply
 *
 * Each connection has a thread, which parses, tokenizes and writes. One more steps the scheduler.
 */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "server/http/access.h"
#include "server/http/listen.h"

#include <planish/lm.h>

/* All that this points to must outlive the server. */
typedef struct server_settings {
    const char *model_name;
    const pln_model *model; /* NULL for none, as may the encoders be */
    pln_context *context;
    pln_model_info model_info; /* with the context's length */
    pln_scheduler_options scheduler;
    bool no_warm_up;
    pln_thinking thinking;

    const char *embedder_name;
    pln_embedder *embedder;
    const char *reranker_name;
    pln_reranker *reranker;

    const server_access *access;
    const char *certificate, *private_key; /* for TLS, as PEM; or NULL */
    const char *const *ignored_fields;
    size_t ignored_field_count;
    int max_connections, max_queue, max_body_mib, timeout_seconds;
    bool is_quiet;
} server_settings;

typedef struct server server;

/* Starts answering, and takes over the listener's socket. Call server_stop whatever it returns. */
pln_status server_start(const server_settings *settings, server_listener *listener,
                        server **started);

/* Call it a few times a second, to drop clients that have stalled. Fails if the engine has. */
pln_status server_tend(server *s);

/* From now on each new request, to /health too, is told that the server is shutting down. */
void server_drain(server *s);
size_t server_unfinished(const server *s);

/* Fails whatever is unfinished, and frees the server. */
void server_stop(server *s);

#endif
