/* Passing a failure up. */
#ifndef PLANISH_SUPPORT_TRY_H
#define PLANISH_SUPPORT_TRY_H

#include <planish/base.h>

/* For functions that have nothing to release. */
#define PLN_TRY(call)                                                                              \
    do {                                                                                           \
        pln_status tried_status = (call);                                                          \
        if (tried_status != PLN_OK)                                                                \
            return tried_status;                                                                   \
    } while (0)

/* Puts "context: " before the calling thread's message, unless `status` is PLN_OK. */
static inline pln_status pln_in_context(pln_status status, const char *context) {
    if (status != PLN_OK)
        pln_fail(status, "%s: %s", context, pln_last_error());
    return status;
}

#endif
