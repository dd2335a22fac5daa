#include "terminal/keyboard.h"

#include "system/output_file.h"
#include "system/signals.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static struct termios usual_modes;
static bool knows_escapes;
static atomic_bool resumed;

static void mark_pastes(bool on) {
    const char *request = on ? "\033[?2004h" : "\033[?2004l";
    if (knows_escapes)
        (void)cli_write_all(STDERR_FILENO, request, strlen(request));
}

/* A job in the background has given the terminal up, and would be stopped for touching it. */
static void restore_terminal(void) {
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;
    mark_pastes(false);
    tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
}

/* Takes the signal's default action at once, from inside its handler. */
static void act_by_default(int number) {
    sigset_t just_this;
    sigemptyset(&just_this);
    sigaddset(&just_this, number);
    cli_handle_signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &just_this, NULL);
    (void)raise(number);
}

static void on_signal(int number) {
    int error = errno;
    struct termios editing_modes;
    bool known = tcgetattr(STDIN_FILENO, &editing_modes) == 0;
    restore_terminal();
    act_by_default(number);

    /* Only Ctrl-Z comes back. After `bg`, setting the modes waits for `fg`. */
    cli_handle_signal(number, on_signal);
    if (known)
        tcsetattr(STDIN_FILENO, TCSANOW, &editing_modes);
    mark_pastes(true);
    resumed = true;
    errno = error;
}

static void handle_signals(void (*handler)(int)) {
    static const int numbers[] = {SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        cli_handle_signal(numbers[i], handler);
}

void cli_keyboard_take(void) {
    const char *kind = getenv("TERM");
    knows_escapes = kind && *kind && strcmp(kind, "dumb") != 0;
    tcdrain(STDIN_FILENO); /* in the background this waits for `fg`: the modes are the shell's */
    tcgetattr(STDIN_FILENO, &usual_modes);
    handle_signals(on_signal);
    mark_pastes(true);
}

void cli_keyboard_give_back(void) {
    mark_pastes(false);
    handle_signals(SIG_DFL);
}

bool cli_keyboard_resumed(void) {
    return atomic_exchange(&resumed, false);
}
