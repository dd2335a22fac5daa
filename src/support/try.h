/* Passing a failure up, for functions that have nothing to release. */
#ifndef PLANISH_SUPPORT_TRY_H
#define PLANISH_SUPPORT_TRY_H

#include <planish/base.h>

#define PLN_TRY(call)                                                                              \
    do {                                                                                           \
        pln_status tried_status = (call);                                                          \
        if (tried_status != PLN_OK)                                                                \
            return tried_status;                                                                   \
    } while (0)

#endif
