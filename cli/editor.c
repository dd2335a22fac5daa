#include "editor.h"

#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

enum { HISTORY_LINES = 1000 };

static char *prompt_of(EditLine *terminal) {
    cli_editor *editor = NULL;
    el_get(terminal, EL_CLIENTDATA, &editor);
    return editor && editor->continuing ? "  " : "> ";
}

/* libedit drops what the locale cannot decode, and containers often set no locale. */
static void use_utf8(void) {
    static const char *const names[] = {"", "C.UTF-8", "en_US.UTF-8"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (setlocale(LC_CTYPE, names[i]) && strcmp(nl_langinfo(CODESET), "UTF-8") == 0)
            return;
    }
}

static struct termios usual_modes;

/* Gives the terminal back before a signal ends or stops the process. libedit's own handler would
 * too, but it then passes the signal to the whole process group. */
static void on_signal(int number) {
    int error = errno;
    struct termios editing_modes;
    bool known = tcgetattr(STDIN_FILENO, &editing_modes) == 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
    if (number == SIGTSTP) {
        (void)raise(SIGSTOP);
        if (known)
            tcsetattr(STDIN_FILENO, TCSANOW, &editing_modes);
    } else {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    }
    errno = error;
}

static void guard_terminal(void) {
    static const int signals[] = {SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, old;
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &action, NULL);
    }
}

pln_status cli_editor_open(cli_editor *editor) {
    if (tcgetattr(STDIN_FILENO, &usual_modes) != 0 || !isatty(STDERR_FILENO))
        return PLN_OK;
    guard_terminal();
    use_utf8();
    editor->terminal = el_init("planish", stdin, stderr, stderr);
    editor->history = history_init();
    if (!editor->terminal || !editor->history)
        return pln_fail(PLN_ERROR_MEMORY, "cannot start the line editor");
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(editor->terminal, EL_CLIENTDATA, editor);
    el_set(editor->terminal, EL_PROMPT, prompt_of);
    el_set(editor->terminal, EL_EDITOR, "emacs");
    el_set(editor->terminal, EL_HIST, history, editor->history);
    return PLN_OK;
}

void cli_editor_close(cli_editor *editor) {
    if (editor->terminal)
        el_end(editor->terminal);
    if (editor->history)
        history_end(editor->history);
}

static pln_status input_error(int error) {
    return pln_fail(error == EINTR ? PLN_ERROR_CANCELLED : PLN_ERROR_IO, "standard input: %s",
                    strerror(error));
}

static pln_status read_edited_line(cli_editor *editor, cli_text *line) {
    int count = 0;
    el_resize(editor->terminal);
    const char *typed = el_gets(editor->terminal, &count);
    if (!typed) {
        int error = errno;
        (void)fputc('\n', stderr);
        return count < 0 ? input_error(error) : PLN_OK;
    }
    pln_status status = cli_text_append(line, typed, strlen(typed));
    if (!status)
        status = cli_tidy_prompt(line);
    HistEvent event;
    if (!status && line->size)
        history(editor->history, &event, H_ENTER, line->data);
    return status;
}

static pln_status read_plain_line(cli_text *line) {
    char *bytes = NULL;
    size_t capacity = 0;
    ssize_t size = getline(&bytes, &capacity, stdin);
    pln_status status = PLN_OK;
    if (size >= 0)
        status = cli_text_append(line, bytes, (size_t)size);
    else if (!feof(stdin))
        status = input_error(errno);
    free(bytes);
    clearerr(stdin);
    return status ? status : cli_tidy_prompt(line);
}

pln_status cli_editor_read(cli_editor *editor, cli_text *message) {
    pln_status status = PLN_OK;
    editor->continuing = false;
    do {
        cli_text line = {0};
        status = editor->terminal ? read_edited_line(editor, &line) : read_plain_line(&line);
        editor->continuing = line.size && line.data[line.size - 1] == '\\';
        if (editor->continuing)
            line.data[line.size - 1] = '\n';
        if (!status && line.data)
            status = cli_text_append(message, line.data, line.size);
        free(line.data);
    } while (!status && editor->continuing);
    return status;
}
