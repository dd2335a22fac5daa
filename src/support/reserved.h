/* The check of a public struct's reserved tail. */
#ifndef PLANISH_SUPPORT_RESERVED_H
#define PLANISH_SUPPORT_RESERVED_H

#include <planish/base.h>

static inline pln_status pln_check_zero_tail(const char *type, const uint64_t *tail, size_t size) {
    for (size_t i = 0; i < size / sizeof *tail; i++)
        if (tail[i])
            return pln_fail(PLN_ERROR_ARGUMENT, "%s: the reserved fields must be zero", type);
    return PLN_OK;
}

#define PLN_CHECK_TAIL(type, options)                                                              \
    pln_check_zero_tail(#type, (options)->reserved, sizeof(options)->reserved)

#endif
