#include "terminal/editor.h"

#include "terminal/keyboard.h"

#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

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

/* As libedit reads by itself, but with the line drawn again after Ctrl-Z. */
static int read_character(EditLine *terminal, wchar_t *character) {
    mbstate_t state = {0};
    for (;;) {
        char byte;
        ssize_t got = read(STDIN_FILENO, &byte, 1);
        if (got < 0 && errno == EINTR && cli_keyboard_resumed()) {
            el_set(terminal, EL_REFRESH);
            continue;
        }
        if (got <= 0)
            return (int)got;
        size_t length = mbrtowc(character, &byte, 1, &state);
        if (length == (size_t)-1)
            state = (mbstate_t){0};
        else if (length != (size_t)-2)
            return 1;
    }
}

/* A terminal sends a pasted line break as CR, LF or both, and in its editing modes swaps the two.
 */
static void unify_line_breaks(char *text) {
    char *kept = text;
    for (; *text; text++) {
        bool breaks = *text == '\r' || *text == '\n';
        if (strncmp(text, "\r\n", 2) == 0 || strncmp(text, "\n\r", 2) == 0)
            text++;
        *kept++ = breaks ? '\n' : *text;
    }
    *kept = '\0';
}

/* Pasted text goes into the line as it is: no character of it acts as a key. */
static unsigned char insert_paste(EditLine *terminal, wint_t key) {
    (void)key;
    const size_t mark = strlen(CLI_PASTE_END);
    cli_text paste = {0};
    pln_status status = cli_text_append(&paste, "", 0);
    for (char byte; !status && read(STDIN_FILENO, &byte, 1) == 1;) {
        status = cli_text_append(&paste, &byte, byte != '\0');
        if (paste.size >= mark && strcmp(paste.data + paste.size - mark, CLI_PASTE_END) == 0) {
            paste.data[paste.size - mark] = '\0';
            break;
        }
    }
    if (!status)
        unify_line_breaks(paste.data);
    bool inserted = !status && (!paste.data[0] || el_insertstr(terminal, paste.data) == 0);
    free(paste.data);
    return inserted ? CC_REFRESH : CC_REFRESH_BEEP;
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
    el_wset(editor->terminal, EL_GETCFN, read_character);
    el_wset(editor->terminal, EL_ADDFN, L"paste", L"Insert pasted text", insert_paste);
    el_wset(editor->terminal, EL_BIND, CLI_PASTE_START, L"paste", NULL);
    return PLN_OK;
}

void cli_editor_close(cli_editor *editor) {
    if (editor->terminal)
        el_end(editor->terminal);
    if (editor->history)
        history_end(editor->history);
}

static pln_status read_edited_line(cli_editor *editor, cli_text *line) {
    int count = 0;
    el_resize(editor->terminal);
    cli_keyboard_take();
    const char *typed = el_gets(editor->terminal, &count);
    int error = errno;
    cli_keyboard_give_back();
    if (!typed) {
        (void)fputc('\n', stderr);
        return count < 0 ? cli_input_error(error) : PLN_OK;
    }
    pln_status status = cli_text_append(line, typed, strlen(typed));
    if (!status)
        status = cli_tidy_prompt(line);
    HistEvent event;
    if (!status && line->size)
        history(editor->history, &event, H_ENTER, line->data);
    return status;
}

pln_status cli_editor_read(cli_editor *editor, cli_text *message) {
    pln_status status = PLN_OK;
    editor->continuing = false;
    do {
        cli_text line = {0};
        status = editor->terminal ? read_edited_line(editor, &line)
                                  : cli_read_line(&line, &editor->after_cr);
        editor->continuing = line.size && line.data[line.size - 1] == '\\';
        if (editor->continuing)
            line.data[line.size - 1] = '\n';
        if (!status && line.data)
            status = cli_text_append(message, line.data, line.size);
        free(line.data);
    } while (!status && editor->continuing);
    return status;
}
