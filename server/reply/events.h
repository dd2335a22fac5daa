/* What the engine's thread tells a request's own thread: a queue of bytes, so that adding a token
 * to it allocates nothing. */
#ifndef SERVER_EVENTS_H
#define SERVER_EVENTS_H

#include "support/json.h"

#include <planish/lm.h>

typedef enum server_event_kind {
    SERVER_TEXT,
    SERVER_REASONING,
    SERVER_CALL,   /* the tool's name, the call's id or "", and the arguments, parted by zeros */
    SERVER_SCORES, /* pln_logprob: a token's own, and then top_logprobs more */
    SERVER_ENDING, /* a server_ending */
} server_event_kind;

/* Followed by `size` bytes. */
typedef struct server_event {
    server_event_kind kind;
    uint32_t choice;
    size_t size;
} server_event;

typedef struct server_usage {
    size_t prompt, cached; /* tokens */
    size_t reply, reasoning;
} server_usage;

typedef struct server_ending {
    pln_finish finish;
    const char *stop; /* the request's stop string that was met, or NULL */
    server_usage usage;
} server_ending;

#endif
