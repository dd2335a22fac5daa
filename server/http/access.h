/* Who may use the server. Even on loopback, any web page can have the user's browser send to it:
 * by a form, which no preflight stops, or under its own name, by DNS rebinding. */
#ifndef SERVER_ACCESS_H
#define SERVER_ACCESS_H

#include "server/request/error.h"

enum { SERVER_MAX_KEYS = 256, SERVER_DIGEST_BYTES = 32 };

typedef struct server_access {
    uint8_t digests[SERVER_MAX_KEYS][SERVER_DIGEST_BYTES]; /* of the API keys */
    size_t key_count;
    const char *const *hosts; /* names for the server, beside loopback's */
    size_t host_count;
} server_access;

/* Adds the keys of a text that has one a line. `source` names it in messages. */
pln_status server_add_keys(server_access *access, const char *text, size_t size,
                           const char *source);

/* Each header may be NULL. Beyond loopback the key is the guard, so any Host passes there unless
 * some are listed. */
bool server_check_site(const server_access *access, bool is_loopback, const char *host,
                       const char *origin, server_error *error);

/* Takes either dialect's header, and gives the number of the key that it holds. */
bool server_check_key(const server_access *access, const char *authorization, const char *api_key,
                      size_t *key, server_error *error);

#endif
