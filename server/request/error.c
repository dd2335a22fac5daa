#include "server/request/error.h"

#include "support/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool server_fail(server_error *error, int status, const char *code, const char *format, ...) {
    if (error->status)
        return false;
    *error = (server_error){.status = status, .code = code};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}

bool server_refuse(server_error *error, const char *field, const char *format, ...) {
    if (error->status)
        return false;
    char problem[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    server_fail(error, 400, NULL, "%.60s: %s", field, problem);
    (void)snprintf(error->field, sizeof error->field, "%s", field);
    return false;
}

bool server_check(server_error *error, pln_status status, const char *field) {
    switch (status) {
    case PLN_OK:
        return !error->status;
    case PLN_ERROR_ARGUMENT:
    case PLN_ERROR_FORMAT:
    case PLN_ERROR_UNSUPPORTED:
    case PLN_ERROR_LIMIT:
        return field ? server_refuse(error, field, "%s", pln_last_error())
                     : server_fail(error, 400, NULL, "%s", pln_last_error());
    case PLN_ERROR_MEMORY:
        return server_fail(error, 503, "out_of_memory", "%s", pln_last_error());
    default:
        return server_fail(error, 500, NULL, "%s", pln_last_error());
    }
}

void *server_allocate(server_error *error, size_t count, size_t size) {
    void *block = error->status ? NULL : calloc(count ? count : 1, size);
    if (!block && !error->status)
        server_check(error, pln_out_of_memory(), NULL);
    return block;
}
