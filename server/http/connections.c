#include "server/http/connections.h"

#include "system/clock.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#define SLOWEST_BYTES_A_SECOND 16384.0
#define STALLED_SECONDS 2.0
#define LINGER_SECONDS 2.0
#define LONGEST_TICK_SECONDS 0.25

struct server_connection {
    server_connections *all;
    server_connection *next, **place;
    int socket;
    bool is_in_excess;
    bool is_dropped;                  /* under the lock */
    _Atomic double stirred, deadline; /* both are infinite while the client waits */
    _Atomic short awaited;            /* POLLIN or POLLOUT */
};

/* On a busy machine, the client may have done its part while our own thread has yet to run. */
static bool is_clients_turn(const server_connection *c) {
    return poll(&(struct pollfd){c->socket, .events = c->awaited}, 1, 0) == 0;
}

/* Its thread then fails to read or write, and ends it. */
static void drop(server_connection *c) {
    shutdown(c->socket, SHUT_RDWR);
    c->all->count -= !c->is_in_excess;
    c->is_dropped = true;
}

static void drop_most_stalled(server_connections *all) {
    server_connection *worst = NULL;
    double earliest = all->clock - STALLED_SECONDS;
    for (server_connection *c = all->first; c; c = c->next) {
        double stirred = c->stirred;
        if (!c->is_dropped && !c->is_in_excess && stirred < earliest && is_clients_turn(c)) {
            worst = c;
            earliest = stirred;
        }
    }
    if (worst)
        drop(worst);
}

server_connection *server_connection_open(server_connections *all, int socket) {
    server_connection *c = malloc(sizeof *c);
    if (!c)
        return NULL;
    pthread_mutex_lock(&all->lock);
    if (all->count >= all->most)
        drop_most_stalled(all);
    *c = (server_connection){all, all->first, &all->first, socket,
                             .is_in_excess = all->count >= all->most};
    server_connection_await_request(c);
    if (c->next)
        c->next->place = &c->next;
    all->first = c;
    all->count += !c->is_in_excess;
    pthread_mutex_unlock(&all->lock);
    return c;
}

void server_connection_close(server_connection *c) {
    if (!c)
        return;
    pthread_mutex_lock(&c->all->lock);
    *c->place = c->next;
    if (c->next)
        c->next->place = c->place;
    c->all->count -= !c->is_in_excess && !c->is_dropped;
    pthread_mutex_unlock(&c->all->lock);
    free(c);
}

bool server_connection_is_in_excess(const server_connection *c) {
    return c->is_in_excess;
}

static void await(server_connection *c, short event, size_t bytes) {
    double now = c->all->clock, timeout = c->is_in_excess ? STALLED_SECONDS : c->all->timeout;
    c->awaited = event;
    c->stirred = now;
    c->deadline = now + timeout + (double)bytes / SLOWEST_BYTES_A_SECOND;
}

void server_connection_await_request(server_connection *c) {
    await(c, POLLIN, 0);
}

void server_connection_await_reading(server_connection *c, size_t bytes) {
    await(c, POLLOUT, bytes);
}

void server_connection_received(server_connection *c, size_t bytes) {
    double now = c->all->clock;
    c->stirred = now;
    c->deadline = fmin(c->deadline + (double)bytes / SLOWEST_BYTES_A_SECOND, now + c->all->timeout);
}

void server_connection_work(server_connection *c) {
    c->stirred = INFINITY;
    c->deadline = INFINITY;
}

bool server_connection_has_left(const server_connection *c) {
#ifdef POLLRDHUP
    return poll(&(struct pollfd){c->socket, .events = POLLRDHUP}, 1, 0) > 0;
#else
    char byte;
    return poll(&(struct pollfd){c->socket, .events = POLLIN}, 1, 0) > 0 &&
           recv(c->socket, &byte, 1, MSG_PEEK) <= 0;
#endif
}

void server_connection_linger(const server_connection *c) {
    enum { QUIET_MILLISECONDS = 250 };
    char discarded[1 << 14];
    for (double end = cli_seconds() + LINGER_SECONDS; cli_seconds() < end;)
        if (poll(&(struct pollfd){c->socket, .events = POLLIN}, 1, QUIET_MILLISECONDS) <= 0 ||
            recv(c->socket, discarded, sizeof discarded, MSG_DONTWAIT) <= 0)
            return;
}

void server_drop_overdue(server_connections *all) {
    double ticked = cli_seconds(),
           now = all->clock + fmin(ticked - all->ticked, LONGEST_TICK_SECONDS);
    all->ticked = ticked;
    all->clock = now;
    pthread_mutex_lock(&all->lock);
    for (server_connection *c = all->first; c; c = c->next)
        if (!c->is_dropped && c->deadline < now && is_clients_turn(c))
            drop(c);
    pthread_mutex_unlock(&all->lock);
}

size_t server_connection_count(server_connections *all) {
    pthread_mutex_lock(&all->lock);
    size_t count = all->count;
    pthread_mutex_unlock(&all->lock);
    return count;
}
