/* Signals end the command as they end any program, but never while it has something to undo. */
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

#include <planish/base.h>

#include <signal.h>

/* Sets a handler, without SA_RESTART, so that the signal also ends a wait. A signal that is being
 * ignored, as under nohup, stays so. SIG_DFL takes the handler away again. */
void cli_handle_signal(int number, void (*handler)(int));

/* Between these two, a signal that would end the process is only noted. The second then lets it do
 * so, and a shell sees that it did. Pairs do not nest, but releasing twice is harmless. */
void cli_hold_signals(void);
void cli_release_signals(void);

/* PLN_ERROR_CANCELLED once a signal is being held. Any thread may ask. */
pln_status cli_check_signals(void);

#endif
