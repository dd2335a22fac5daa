/* What the endpoints serve, and share. */
#ifndef SERVER_SERVICE_H
#define SERVER_SERVICE_H

#include "server/endpoints/gate.h"
#include "server/endpoints/metrics.h"
#include "server/http/exchange.h"
#include "server/reply/engine.h"

typedef struct server_service {
    server_model model;
    server_engine *engine; /* NULL if there is no language model */

    const char *embedder_name;
    pln_embedder *embedder; /* or NULL */
    pln_embedder_info embedder_info;
    server_gate embedder_gate;

    const char *reranker_name;
    pln_reranker *reranker; /* or NULL */
    pln_reranker_info reranker_info;
    server_gate reranker_gate;

    /* Parsing and tokenizing take much memory for a moment, and processors from the engine. */
    server_gate reading_gate;
    const char *const *ignored_fields;
    size_t ignored_field_count;

    int64_t started; /* Unix time */
    server_connections connections;
    server_metrics metrics;
} server_service;

/* An endpoint queues a response, or fails the exchange and leaves that to its caller. */
typedef void server_endpoint(server_service *s, server_exchange *x);

/* generate.c */
server_endpoint server_post_chat, server_post_completions, server_post_responses,
    server_post_messages;

/* tokens.c */
server_endpoint server_post_count_tokens, server_post_tokenize, server_post_detokenize;

/* status.c */
server_endpoint server_get_models, server_get_model, server_get_health, server_get_metrics;

/* Each in a file of its name. */
server_endpoint server_post_embeddings, server_post_rerank, server_get_page;

/* Parses the exchange's body into its fields, and frees the text. */
bool server_parse(server_exchange *x);

/* Call it once all fields have been read. */
bool server_check_fields(const server_service *s, server_exchange *x);

/* Refuses a request that names another of the served models than `name`, or whose kind of model,
 * which `option` would add, is not served. Any other name passes: many clients have one built in.
 */
bool server_check_model(const server_service *s, server_exchange *x, const char *name,
                        const char *option);

/* Parses the body, and makes the prompts of what `read` finds there. Free the request afterwards.
 */
bool server_read_request(server_service *s, server_exchange *x, void (*read)(server_request *),
                         server_request *request);

#endif
