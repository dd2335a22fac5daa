#include <planish/base.h>

#include <stdarg.h>
#include <stdio.h>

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
    char *kept = last_message;
    for (const unsigned char *c = (const unsigned char *)message; *c; c++) {
        bool is_c1 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        *kept++ = *c < ' ' || *c == 0x7f || is_c1 ? ' ' : (char)*c;
        c += is_c1;
    }
    *kept = '\0';
    return status;
}
