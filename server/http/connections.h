/* The open connections, and how long each has kept the server waiting. A timeout between bytes
 * would let a client hold one for ever by sending a byte now and then, so each wait has a deadline.
 */
#ifndef SERVER_CONNECTIONS_H
#define SERVER_CONNECTIONS_H

#include <planish/base.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct server_connection server_connection;

/* Set `most` and `timeout`, and start the lock. */
typedef struct server_connections {
    size_t most;
    double timeout; /* seconds */
    /* Deadlines go by this clock, which stands still while the server is stopped or starved. */
    _Atomic double clock;
    double ticked; /* when it last moved, by cli_seconds */
    pthread_mutex_t lock;
    server_connection *first;
    size_t count; /* of those within the limit */
} server_connections;

/* At the limit, it drops the one that has stalled for longest. If none has, the new one is in
 * excess, and lives only to be told so. NULL if memory ran out. */
server_connection *server_connection_open(server_connections *all, int socket);
void server_connection_close(server_connection *c);
bool server_connection_is_in_excess(const server_connection *c);

/* From now on the server waits: for a request, or for the client to take so many bytes. */
void server_connection_await_request(server_connection *c);
void server_connection_await_reading(server_connection *c, size_t bytes);
void server_connection_received(server_connection *c, size_t bytes);

/* From now on the client waits. */
void server_connection_work(server_connection *c);

/* Whether the client has hung up. Nothing else tells while the server has nothing to send. */
bool server_connection_has_left(const server_connection *c);

/* Discards what the client is still sending, for a moment. To close on unread bytes would reset the
 * connection, and the client would never see the refusal that it was sent. */
void server_connection_linger(const server_connection *c);

/* Moves the clock too, so one thread must call it several times a second. */
void server_drop_overdue(server_connections *all);
size_t server_connection_count(server_connections *all);

#endif
