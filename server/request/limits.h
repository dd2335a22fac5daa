/* What a client may ask of the server's memory. docs/server.md lists these. */
#ifndef SERVER_LIMITS_H
#define SERVER_LIMITS_H

#include "server/request/error.h"

#include <stdatomic.h>

enum {
    SERVER_MAX_CHOICES = 256, /* prompts times n */
    SERVER_MAX_STOPS = 64,
    SERVER_MAX_STOP_BYTES = 1024,
    SERVER_MAX_TOOLS = 512,
    SERVER_MAX_SCHEMA_BYTES = 1 << 20, /* an answer's, or all the tools together */
    SERVER_MAX_IMAGES = 64,
    SERVER_MAX_TEXTS = 2048, /* to embed or to rank */
    SERVER_MAX_BIASES = 1024,

    /* A small body may unfold into much: a tree, an image's pixels, rows of log-probabilities. */
    SERVER_REQUEST_MIB = 512,
    SERVER_ALL_REQUESTS_MIB = 2048,
};

/* One request's part of the memory that all of them may hold. */
typedef struct server_allowance {
    atomic_size_t *held_by_all;
    size_t held;
} server_allowance;

bool server_hold(server_allowance *allowance, uint64_t bytes, server_error *error);
void server_release(server_allowance *allowance);

#endif
