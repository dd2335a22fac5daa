#include "server/request/limits.h"

bool server_hold(server_allowance *allowance, uint64_t bytes, server_error *error) {
    if (bytes > ((size_t)SERVER_REQUEST_MIB << 20) - allowance->held)
        return server_fail(
            error, 413, "request_too_large",
            "the request, its images, its grammars and its results would take over %d MiB",
            SERVER_REQUEST_MIB);
    allowance->held += bytes;
    if (atomic_fetch_add(allowance->held_by_all, bytes) + bytes > (size_t)SERVER_ALL_REQUESTS_MIB
                                                                      << 20)
        return server_fail(error, 503, "overloaded",
                           "the requests in progress hold %d MiB, which is the limit: try again",
                           SERVER_ALL_REQUESTS_MIB);
    return !error->status;
}

void server_release(server_allowance *allowance) {
    atomic_fetch_sub(allowance->held_by_all, allowance->held);
    allowance->held = 0;
}
