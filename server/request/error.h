/* Why a request failed, in terms that each dialect can write in its own form. */
#ifndef SERVER_ERROR_H
#define SERVER_ERROR_H

#include <planish/base.h>

/* Start from {0}. The first failure sticks, so a run of steps needs one check, at its end. */
typedef struct server_error {
    int status;       /* HTTP's; 0 while nothing has failed */
    const char *code; /* a static word for programs, or NULL */
    char field[64];   /* the one at fault, or "" */
    char message[512];
} server_error;

/* All three say whether nothing has failed, which for the first two is never so. */
bool server_fail(server_error *error, int status, const char *code, const char *format, ...)
    PLN_PRINTF(4);

/* A 400, whose message starts with the field's name. */
bool server_refuse(server_error *error, const char *field, const char *format, ...) PLN_PRINTF(3);

/* Takes over a library's failure, with its message. `field` may be NULL. */
bool server_check(server_error *error, pln_status status, const char *field);

/* Zeroed memory; or NULL, if this or anything before it has failed. */
void *server_allocate(server_error *error, size_t count, size_t size);

#endif
