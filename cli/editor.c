#include "editor.h"

#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

pln_status cli_editor_open(cli_editor *editor) {
    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return PLN_OK;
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
    el_set(editor->terminal, EL_SIGNAL, 1); /* restores the terminal before a signal acts */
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
