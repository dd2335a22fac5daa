/* The terminal while a line is being edited: whatever ends or stops the process, the shell gets it
 * back as it was. libedit's own signal handler would see to the modes, but it then passes the
 * signal to the whole process group. */
#ifndef CLI_KEYBOARD_H
#define CLI_KEYBOARD_H

#include <stdbool.h>

/* A terminal that has been asked to mark pasted text puts it between these. */
#define CLI_PASTE_START L"\033[200~"
#define CLI_PASTE_END "\033[201~"

/* Call these around editing a line. In between, the terminal marks pasted text. */
void cli_keyboard_take(void);
void cli_keyboard_give_back(void);

/* True once each time that the process goes on after Ctrl-Z. */
bool cli_keyboard_resumed(void);

#endif
