/* Reads a chat's messages: from a terminal with line editing and history, else a line at a time. */
#ifndef CLI_EDITOR_H
#define CLI_EDITOR_H

#include "terminal/terminal.h"

#include <histedit.h>

typedef struct cli_editor {
    EditLine *terminal; /* NULL if standard input is none */
    History *history;
    bool continuing, after_cr;
} cli_editor;

/* Fills in a zeroed editor, which must not move. Close it whatever this returns. */
pln_status cli_editor_open(cli_editor *editor);
void cli_editor_close(cli_editor *editor);

/* Reads one message into an empty text; a line that ends with a backslash goes on to the next.
 * At the end of the input message->data stays NULL. A signal gives PLN_ERROR_CANCELLED. */
pln_status cli_editor_read(cli_editor *editor, cli_text *message);

#endif
