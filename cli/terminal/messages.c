/* One-line messages on stderr. They quote files, servers and arguments, so nothing in them may
 * drive the terminal. */
#include "terminal/messages.h"

#include "common/arithmetic.h"
#include "terminal/harmless.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MESSAGE_SIZE = 2048, USUAL_COLUMNS = 80 };

static atomic_int progress_width; /* of the progress line that is showing, or 0 */

static void format_line(char *line, size_t room, const char *format, va_list arguments) {
    char raw[MESSAGE_SIZE];
    vsnprintf(raw, sizeof raw, format, arguments);
    cli_make_harmless(raw, strlen(raw), CLI_ONE_LINE, line, room);
}

/* The line is cut to the terminal's width, since one that wraps cannot be drawn over. */
void cli_progress(const char *format, ...) {
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
        return;
    char line[MESSAGE_SIZE];
    size_t columns = window.ws_col ? window.ws_col : USUAL_COLUMNS;
    va_list arguments;
    va_start(arguments, format);
    format_line(line, pln_min(columns, sizeof line), format, arguments);
    va_end(arguments);
    fprintf(stderr, "\r%-*s", atomic_exchange(&progress_width, (int)strlen(line)), line);
}

void cli_progress_end(void) {
    int width = atomic_exchange(&progress_width, 0);
    if (width)
        fprintf(stderr, "\r%*s\r", width, "");
}

static void print_line(const char *prefix, const char *format, va_list arguments) {
    char line[MESSAGE_SIZE];
    format_line(line, sizeof line, format, arguments);
    cli_progress_end();
    fprintf(stderr, "%s%s\n", prefix, line);
}

void cli_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

int cli_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("planish: ", format, arguments);
    va_end(arguments);
    return CLI_FAILED;
}

int cli_exit_status(pln_status status) {
    return status ? cli_error("%s", pln_last_error()) : CLI_OK;
}

void cli_warning(void *unused, const char *message) {
    (void)unused;
    cli_error("warning: %s", message);
}

int cli_finish_output(int exit_status) {
    errno = 0;
    if ((fflush(stdout) == 0 && !ferror(stdout)) || exit_status != CLI_OK)
        return exit_status;
    return cli_error("standard output: %s", errno ? strerror(errno) : "a write failed");
}
