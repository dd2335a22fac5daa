/* The listening socket. It is opened before the model is loaded, so that a port in use is reported
 * at once, and a client that comes early waits rather than fails. */
#ifndef SERVER_LISTEN_H
#define SERVER_LISTEN_H

#include <planish/base.h>

typedef struct server_listener {
    int socket; /* -1 once closed */
    bool is_loopback;
    char address[80]; /* as in a URL: 127.0.0.1:8080 or [::1]:8080 */
} server_listener;

/* Port 0 takes any that is free. Without `may_leave_machine`, only loopback is accepted. */
pln_status server_listen(const char *host, int port, bool may_leave_machine,
                         server_listener *listener);
void server_stop_listening(server_listener *listener);

/* Whether this is the numeric form of an IPv4 or IPv6 loopback address. */
bool server_is_loopback(const char *address);

#endif
