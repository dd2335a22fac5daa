#include "server/http/listen.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BACKLOG = 4096 };

bool server_is_loopback(const char *address) {
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, address, &four) == 1)
        return ntohl(four.s_addr) >> 24 == 127;
    return inet_pton(AF_INET6, address, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

static void describe(const struct sockaddr *address, socklen_t size, server_listener *listener) {
    char host[64] = "", port[8] = "";
    (void)getnameinfo(address, size, host, sizeof host, port, sizeof port,
                      NI_NUMERICHOST | NI_NUMERICSERV);
    listener->is_loopback = server_is_loopback(host);
    (void)snprintf(listener->address, sizeof listener->address,
                   strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

static pln_status open_socket(const struct addrinfo *at, server_listener *listener) {
    int s = listener->socket = socket(at->ai_family, SOCK_STREAM, 0);
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    if (s < 0 || setsockopt(s, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        fcntl(s, F_SETFL, O_NONBLOCK) != 0 || bind(s, at->ai_addr, at->ai_addrlen) != 0 ||
        listen(s, BACKLOG) != 0 || getsockname(s, (struct sockaddr *)&bound, &size) != 0)
        return pln_fail(PLN_ERROR_IO, "cannot listen on %s: %s%s", listener->address,
                        strerror(errno),
                        errno == EADDRINUSE ? " (choose another with --port)" : "");
    describe((struct sockaddr *)&bound, size, listener);
    return PLN_OK;
}

pln_status server_listen(const char *host, int port, bool may_leave_machine,
                         server_listener *listener) {
    *listener = (server_listener){.socket = -1};
    char service[16];
    (void)snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *found;
    int failure = getaddrinfo(host, service, &hints, &found);
    if (failure)
        return pln_fail(PLN_ERROR_ARGUMENT, "cannot listen on %s: %s", host, gai_strerror(failure));
    describe(found->ai_addr, found->ai_addrlen, listener);
    pln_status status =
        listener->is_loopback || may_leave_machine
            ? open_socket(found, listener)
            : pln_fail(PLN_ERROR_ARGUMENT,
                       "other machines could reach %s, so it needs an API key: give "
                       "--api-key-file, or set PLANISH_API_KEY",
                       host);
    freeaddrinfo(found);
    return status;
}

void server_stop_listening(server_listener *listener) {
    if (listener->socket >= 0)
        close(listener->socket);
    listener->socket = -1;
}
