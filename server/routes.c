#include "server/routes.h"

#include "server/dialects/writing.h"
#include "system/clock.h"
#include "terminal/messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct route {
    const char *method, *path; /* a * at its end stands for anything */
    server_endpoint *endpoint;
    enum { KEYED = 1, LOGGED = 2, ANTHROPIC = 4, API = KEYED | LOGGED } flags;
} route;

static const route routes[] = {
    {"POST", "/v1/chat/completions", server_post_chat, API},
    {"POST", "/v1/completions", server_post_completions, API},
    {"POST", "/v1/responses", server_post_responses, API},
    {"POST", "/v1/messages", server_post_messages, API | ANTHROPIC},
    {"POST", "/v1/messages/count_tokens", server_post_count_tokens, API | ANTHROPIC},
    {"POST", "/v1/embeddings", server_post_embeddings, API},
    {"POST", "/v1/rerank", server_post_rerank, API},
    {"POST", "/tokenize", server_post_tokenize, API},
    {"POST", "/detokenize", server_post_detokenize, API},
    {"GET", "/v1/models", server_get_models, API},
    {"GET", "/v1/models/*", server_get_model, API},
    {"GET", "/metrics", server_get_metrics, KEYED},
    {"GET", "/health", server_get_health, 0},
    {"GET", "/", server_get_page, 0},
    {"GET", "/page.css", server_get_page, 0},
    {"GET", "/page.js", server_get_page, 0},
};

/* The log takes its words from these rows, never from the client. */
static const route no_route = {"-", "(unknown path)", NULL, API};

typedef struct visit {
    server_exchange exchange;
    const route *route;
    bool has_arrived; /* with all of its body */
} visit;

static const route *find_route(const char *path) {
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        size_t fixed = strcspn(routes[i].path, "*");
        if (strncmp(path, routes[i].path, fixed) == 0 && (routes[i].path[fixed] || !path[fixed]))
            return &routes[i];
    }
    return &no_route;
}

/* Checks on the headers */

static bool check_capacity(server_router *r, server_exchange *x) {
    if (r->is_draining)
        server_fail(&x->error, 503, NULL, "the server is shutting down");
    if (server_connection_is_in_excess(x->connection))
        server_fail(&x->error, 503, "overloaded",
                    "the server has %zu connections, which is its limit: try again",
                    r->service.connections.most);
    x->closes = x->error.status != 0;
    return !x->error.status;
}

static bool check_access(const server_router *r, visit *v) {
    server_exchange *x = &v->exchange;
    return server_check_site(r->access, r->is_loopback, server_header(x, "Host"),
                             server_header(x, "Origin"), &x->error) &&
           (!(v->route->flags & KEYED) ||
            server_check_key(r->access, server_header(x, "Authorization"),
                             server_header(x, "x-api-key"), &x->key, &x->error));
}

static bool check_route(visit *v, const char *method) {
    server_exchange *x = &v->exchange;
    if (!v->route->endpoint)
        return server_fail(&x->error, 404, "not_found",
                           "there is no such path. OpenAI's clients need a base URL that ends in "
                           "/v1, and Anthropic's one that does not");
    bool is_post = strcmp(v->route->method, "POST") == 0;
    x->allowed = is_post ? "POST" : "GET, HEAD";
    if (strcmp(method, v->route->method) != 0 && (is_post || strcmp(method, "HEAD") != 0))
        return server_fail(&x->error, 405, NULL, "this path takes only %s", x->allowed);

    /* A form cannot send this type, and a script on another site must first ask, in vain. */
    static const char json[] = "application/json";
    const char *type = server_header(x, "Content-Type");
    if (is_post && (!type || strncasecmp(type, json, sizeof json - 1) != 0 ||
                    !strchr("; ", type[sizeof json - 1])))
        return server_fail(&x->error, 415, NULL, "send the header Content-Type: %s", json);
    const char *encoding = server_header(x, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return server_fail(&x->error, 415, NULL, "the body may not be compressed");
    return true;
}

static bool check_size(const server_router *r, server_exchange *x, uint64_t size) {
    return size <= r->max_body_bytes ||
           server_fail(&x->error, 413, "request_too_large", "the body is larger than %zu MiB",
                       r->max_body_bytes >> 20);
}

/* A request's stages */

static void send_error(visit *v) {
    server_exchange *x = &v->exchange;
    bool is_anthropic = (v->route->flags & ANTHROPIC) || server_header(x, "anthropic-version");
    pln_json_writer w = {0};
    (is_anthropic ? server_put_anthropic_error : server_put_openai_error)(&w, &x->error);
    if (!w.status)
        server_send(x, x->error.status, "application/json", &w.text);
    pln_bytes_free(&w.text);
}

static visit *begin_visit(server_router *r, struct MHD_Connection *http, const char *path) {
    server_connection *connection =
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    visit *v = connection ? malloc(sizeof *v) : NULL;
    if (!v)
        return NULL;
    server_exchange *x = &v->exchange;
    *v = (visit){.route = find_route(path)};
    *x = (server_exchange){http,
                           connection,
                           path,
                           .started = cli_seconds(),
                           .allowance.held_by_all = &r->held_bytes,
                           .fields = {.error = &x->error, .allowance = &x->allowance}};
    server_connection_await_request(connection);
    return v;
}

/* Says whether to go on. One that has a body is refused without reading it. */
static bool take_headers(server_router *r, visit *v, const char *method) {
    server_exchange *x = &v->exchange;
    const char *length = server_header(x, "Content-Length");
    uint64_t size = length ? strtoull(length, NULL, 10) : 0;
    if ((check_capacity(r, x) && check_access(r, v) && check_route(v, method) &&
         check_size(r, x, size)) ||
        (size == 0 && !server_header(x, "Transfer-Encoding")))
        return true;
    x->closes = true;
    send_error(v);
    return x->status != 0;
}

/* libmicrohttpd takes no response in mid-body, so after a failure the rest is discarded. That earns
 * the client no more time. */
static void take_part(server_router *r, server_exchange *x, const char *part, size_t size) {
    if (!x->error.status && check_size(r, x, x->body.size + size) &&
        server_hold(&x->allowance, size, &x->error) &&
        server_check(&x->error, pln_bytes_append(&x->body, part, size), NULL)) {
        server_connection_received(x->connection, size);
    } else {
        pln_bytes_free(&x->body);
        server_release(&x->allowance);
    }
}

static void respond(server_router *r, visit *v) {
    server_exchange *x = &v->exchange;
    v->has_arrived = true;
    server_connection_work(x->connection);
    if (!x->error.status)
        v->route->endpoint(&r->service, x);
    if (x->error.status && !x->status)
        send_error(v);
}

enum MHD_Result server_on_request(void *router, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *part,
                                  size_t *part_size, void **state) {
    (void)version;
    server_router *r = router;
    visit *v = *state;
    if (!v) {
        *state = v = begin_visit(r, http, path);
        r->unfinished += v != NULL;
        return v && take_headers(r, v, method) ? MHD_YES : MHD_NO;
    }
    if (*part_size) {
        take_part(r, &v->exchange, part, *part_size);
        *part_size = 0;
        return MHD_YES;
    }
    respond(r, v);
    return v->exchange.status ? MHD_YES : MHD_NO;
}

/* An error's message may quote the request, so that stays out too. */
static void log_visit(const visit *v, int status) {
    const server_exchange *x = &v->exchange;
    char tokens[80] = "";
    if (x->prompt_tokens)
        (void)snprintf(tokens, sizeof tokens, ", %zu + %zu tokens", x->prompt_tokens,
                       x->reply_tokens);
    cli_note("%s %d, %.3f s%s", v->route->path, status, cli_seconds() - x->started, tokens);
}

void server_on_completed(void *router, struct MHD_Connection *http, void **state,
                         enum MHD_RequestTerminationCode why) {
    (void)http;
    server_router *r = router;
    visit *v = *state;
    if (!v)
        return;
    server_exchange *x = &v->exchange;
    bool was_sent = why == MHD_REQUEST_TERMINATED_COMPLETED_OK;
    int status = x->error.status ? x->error.status : was_sent ? x->status : SERVER_CLIENT_LEFT;
    server_count_response(&r->service.metrics, status);
    if (x->end_work)
        x->end_work(x);
    if (!r->is_quiet && (v->route->flags & LOGGED))
        log_visit(v, status);
    pln_json_free(x->fields.body);
    pln_bytes_free(&x->body);
    pln_bytes_free(&x->response);
    server_release(&x->allowance);
    if (was_sent && !v->has_arrived)
        server_connection_linger(x->connection);
    server_connection_await_request(x->connection);
    free(v);
    *state = NULL;
    r->unfinished--;
}

void server_on_connection(void *router, struct MHD_Connection *http, void **state,
                          enum MHD_ConnectionNotificationCode change) {
    server_router *r = router;
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *state = server_connection_open(
            &r->service.connections,
            MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    else
        server_connection_close(*state);
}
