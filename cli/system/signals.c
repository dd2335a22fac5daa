#include "system/signals.h"

#include <stdatomic.h>

static atomic_int held;

void cli_handle_signal(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler}, old;
    sigemptyset(&action.sa_mask);
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        sigaction(number, &action, NULL);
}

static void handle_ending_signals(void (*handler)(int)) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        cli_handle_signal(numbers[i], handler);
}

static void hold(int number) {
    held = number;
}

void cli_hold_signals(void) {
    handle_ending_signals(hold);
}

void cli_release_signals(void) {
    handle_ending_signals(SIG_DFL);
    if (held)
        (void)raise(held);
}

pln_status cli_check_signals(void) {
    return held ? pln_fail(PLN_ERROR_CANCELLED, "interrupted") : PLN_OK;
}
