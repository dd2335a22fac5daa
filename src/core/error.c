#include <planish/base.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024 };

static _Thread_local char last_message[MESSAGE_BYTES];

const char *pln_last_error(void) {
    return last_message;
}

pln_status pln_fail(pln_status status, const char *format, ...) {
    /* Formatted apart, because the old message may be among the arguments. */
    char message[MESSAGE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    if (format)
        (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    /* Messages quote names from files, which must not break the line or steer a terminal. */
    for (char *c = message; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = ' ';
    }
    memcpy(last_message, message, sizeof message);
    return status;
}
