/* From a request's headers and body to its endpoint, by way of every check. */
#ifndef SERVER_ROUTES_H
#define SERVER_ROUTES_H

#include "server/endpoints/service.h"
#include "server/http/access.h"

#include <microhttpd.h>

typedef struct server_router {
    server_service service;
    const server_access *access;
    bool is_loopback;
    size_t max_body_bytes;
    bool is_quiet;
    atomic_size_t held_bytes; /* see server_allowance */
    atomic_size_t unfinished; /* requests */
    atomic_bool is_draining;
} server_router;

/* libmicrohttpd's callbacks. It calls the first with the headers, with each part of the body, and
 * once more at its end. */
enum MHD_Result server_on_request(void *router, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *part,
                                  size_t *part_size, void **state);
void server_on_completed(void *router, struct MHD_Connection *http, void **state,
                         enum MHD_RequestTerminationCode why);
void server_on_connection(void *router, struct MHD_Connection *http, void **state,
                          enum MHD_ConnectionNotificationCode change);

#endif
