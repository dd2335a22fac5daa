#include "server/http/exchange.h"

#include "common/arithmetic.h"

#include <microhttpd.h>
#include <string.h>

enum { STREAM_BLOCK_BYTES = 4096 };

/* The page runs its own files and nothing else, and no other site may frame it. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "                \
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

const char *server_header(const server_exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->http, MHD_HEADER_KIND, name);
}

static bool add_headers(const server_exchange *x, int status, const char *type,
                        struct MHD_Response *response) {
    const struct {
        bool applies;
        const char *name, *value;
    } headers[] = {
        {true, "Content-Type", type},
        {true, "Cache-Control", "no-store"},
        {true, "X-Content-Type-Options", "nosniff"},
        {true, "Content-Security-Policy", POLICY},
        {x->source != NULL, "X-Accel-Buffering", "no"}, /* or nginx would hold the stream back */
        {x->closes, "Connection", "close"},
        {status == 401, "WWW-Authenticate", "Bearer"},
        {status == 405, "Allow", x->allowed},
        {status == 429 || status == 503, "Retry-After", "1"},
    };
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
        if (headers[i].applies &&
            MHD_add_response_header(response, headers[i].name, headers[i].value) != MHD_YES)
            return false;
    return true;
}

/* If this fails the status stays 0, and the connection is closed. */
static void queue(server_exchange *x, int status, const char *type, struct MHD_Response *response,
                  size_t size) {
    if (!response)
        return;
    if (add_headers(x, status, type, response) &&
        MHD_queue_response(x->http, (unsigned)status, response) == MHD_YES)
        x->status = status;
    MHD_destroy_response(response);
    server_connection_await_reading(x->connection, size);
}

void server_send(server_exchange *x, int status, const char *type, pln_bytes *bytes) {
    pln_bytes_free(&x->response);
    x->response = *bytes;
    *bytes = (pln_bytes){0};
    queue(
        x, status, type,
        MHD_create_response_from_buffer(x->response.size, x->response.data, MHD_RESPMEM_PERSISTENT),
        x->response.size);
}

void server_send_static(server_exchange *x, const char *type, const void *bytes, size_t size) {
    queue(x, 200, type,
          MHD_create_response_from_buffer(size, (void *)bytes, MHD_RESPMEM_PERSISTENT), size);
}

void server_send_json(server_exchange *x, pln_json_writer *w) {
    if (server_check(&x->error, w->status, NULL))
        server_send(x, 200, "application/json", &w->text);
    pln_bytes_free(&w->text);
}

static ssize_t read_stream(void *exchange, uint64_t position, char *buffer, size_t room) {
    (void)position;
    server_exchange *x = exchange;
    if (!x->unsent.size) {
        server_connection_work(x->connection);
        x->unsent = x->source(x);
    }
    size_t size = pln_min(room, x->unsent.size);
    server_connection_await_reading(x->connection, size);
    if (!size)
        return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(buffer, x->unsent.data, size);
    x->unsent = (pln_json_text){x->unsent.data + size, x->unsent.size - size};
    return (ssize_t)size;
}

void server_send_events(server_exchange *x, server_source *source) {
    x->source = source;
    queue(x, 200, "text/event-stream; charset=utf-8",
          MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, x,
                                            NULL),
          0);
}

bool server_check_client(server_exchange *x) {
    if (server_connection_has_left(x->connection))
        server_fail(&x->error, SERVER_CLIENT_LEFT, NULL, "the client closed the connection");
    return !x->error.status;
}
