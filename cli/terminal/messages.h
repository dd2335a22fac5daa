/* Exit statuses, and messages: each is one line on stderr, with control characters made harmless.
 */
#ifndef CLI_MESSAGES_H
#define CLI_MESSAGES_H

#include <planish/base.h>

enum { CLI_OK = 0, CLI_FAILED = 1, CLI_BAD_USAGE = 2 };

/* Returns CLI_FAILED. */
int cli_error(const char *format, ...) PLN_PRINTF(1);

/* Says what is happening, without the program's name. */
void cli_note(const char *format, ...) PLN_PRINTF(1);

/* Draws over the last progress line, if stderr is a terminal. Any message erases it too. */
void cli_progress(const char *format, ...) PLN_PRINTF(1);
void cli_progress_end(void);

/* Flushes stdout. A result that did not reach it, as on a full disk, turns CLI_OK into a failure.
 */
int cli_finish_output(int exit_status);

/* CLI_OK for PLN_OK; otherwise prints pln_last_error() and returns CLI_FAILED. */
int cli_exit_status(pln_status status);

/* Prints a warning. It has the shape of the libraries' warning callbacks. */
void cli_warning(void *unused, const char *message);

#endif
