/* One-line messages on stderr. They quote files and arguments, so nothing in them may drive the
 * terminal. */
#include "cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MESSAGE_SIZE = 2048 };

/* Replaces C0 controls, DEL, and the C1 controls that UTF-8 writes as C2 80 to C2 9F. */
static void make_harmless(char *text) {
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = *at == '\n' || *at == '\t' ? ' ' : '?';
    }
}

int cli_error(const char *format, ...) {
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    make_harmless(message);
    fprintf(stderr, "planish: %s\n", message);
    return CLI_FAILED;
}

void cli_bad_usage(const cli_call *call, const char *format, ...) {
    char message[MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cli_error("%s (see planish %s --help)", message, call->command->name);
    exit(CLI_BAD_USAGE);
}

int cli_exit_status(pln_status status) {
    return status ? cli_error("%s", pln_last_error()) : CLI_OK;
}

void cli_warning(void *unused, const char *message) {
    (void)unused;
    cli_error("warning: %s", message);
}
