/* Checks that many public functions share. */
#ifndef PLANISH_CORE_ARGUMENTS_H
#define PLANISH_CORE_ARGUMENTS_H

#include <planish/base.h>

/* The statuses are spelt out after pln_fail so that static analysis can follow them. */
static inline pln_status pln_fail_null(const char *call, const char *argument) {
    (void)pln_fail(PLN_ERROR_ARGUMENT, "%s: %s is NULL", call, argument);
    return PLN_ERROR_ARGUMENT;
}

static inline pln_status pln_fail_host_memory(const char *call) {
    (void)pln_fail(PLN_ERROR_MEMORY, "%s: out of host memory", call);
    return PLN_ERROR_MEMORY;
}

#define PLN_REFUSE(...) (pln_fail(PLN_ERROR_ARGUMENT, __VA_ARGS__), PLN_ERROR_ARGUMENT)

static inline pln_status pln_check_reserved(const char *what, const void *tail, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (((const uint8_t *)tail)[i])
            return pln_fail(PLN_ERROR_ARGUMENT, "%s has a reserved field that is not zero", what);
    }
    return PLN_OK;
}

/* Checks the reserved tail of the struct that `options` points to. */
#define PLN_CHECK_RESERVED(what, options)                                                          \
    pln_check_reserved(what, (options)->reserved, sizeof(options)->reserved)

#endif
