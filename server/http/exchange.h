/* One request and its response. Each connection has a thread of its own, so an endpoint may block.
 */
#ifndef SERVER_EXCHANGE_H
#define SERVER_EXCHANGE_H

#include "server/http/connections.h"
#include "server/request/fields.h"

enum { SERVER_CLIENT_LEFT = 499 }; /* a status for the log, as nginx has it */

typedef struct server_exchange server_exchange;

/* Lends a stream's next bytes until it is called again; none end the stream. */
typedef pln_json_text server_source(server_exchange *x);

struct server_exchange {
    struct MHD_Connection *http;
    server_connection *connection;
    const char *path;
    size_t key; /* the number of its API key */
    double started;

    pln_bytes body;
    server_allowance allowance;
    server_error error;
    server_fields fields; /* over the three before */

    int status;          /* of the response, once that is queued */
    bool closes;         /* the connection, after it */
    const char *allowed; /* the path's methods */
    pln_bytes response;
    server_source *source;
    pln_json_text unsent;

    /* What an endpoint keeps until the response has been sent or the client has gone. */
    void *work;
    void (*end_work)(server_exchange *x);
    size_t prompt_tokens, reply_tokens; /* for the log */
};

const char *server_header(const server_exchange *x, const char *name);

/* Each queues the response. The first takes over the bytes; the second needs them to last. */
void server_send(server_exchange *x, int status, const char *type, pln_bytes *bytes);
void server_send_static(server_exchange *x, const char *type, const void *bytes, size_t size);
void server_send_events(server_exchange *x, server_source *source);

/* Sends the JSON unless it or the request has failed, and frees the writer. */
void server_send_json(server_exchange *x, pln_json_writer *w);

/* Fails the request if its client has hung up. */
bool server_check_client(server_exchange *x);

#endif
