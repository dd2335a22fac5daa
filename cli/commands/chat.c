/* planish chat: a conversation. Each turn renders all of it again, since a template may rewrite
 * earlier turns, and the sequence keeps whatever prefix has not changed. */
#include "commands/commands.h"
#include "commands/conversation.h"
#include "system/signals.h"
#include "terminal/editor.h"
#include "terminal/messages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t"

typedef struct chat {
    cli_reply_settings settings;
    cli_model model;
    cli_editor editor;
    cli_conversation said;
    bool over;
} chat;

static _Atomic(pln_context *) interruptible;

static void on_interrupt(int signal_number) {
    (void)signal_number;
    pln_context_cancel(interruptible, true);
}

/* A reply that was interrupted stays as far as it got. A turn without any is forgotten. */
static pln_status take_turn(chat *c, const char *message) {
    cli_conversation *said = &c->said;
    pln_context_cancel(c->model.context, false);
    pln_status status = cli_conversation_add(said, "user", message);
    if (status)
        return status;
    size_t count = 0;
    int32_t *ids = NULL;
    cli_text reply = {0};
    status = cli_conversation_make_room(said, &c->model, &c->settings);
    if (!status)
        status =
            cli_encode_messages(&c->model, &c->settings, said->messages, said->count, &ids, &count);
    if (!status)
        status = cli_stream_reply(&c->model, &c->settings, ids, count, &said->images, &reply);
    if (!status || (status == PLN_ERROR_CANCELLED && reply.size))
        status = cli_conversation_add(said, "assistant", reply.size ? reply.data : "");
    else if (status == PLN_ERROR_CANCELLED && c->editor.terminal)
        (void)fputc('\n', stderr);
    if (status)
        cli_conversation_keep(said, said->count - 1);
    c->settings.seed++; /* or asking again after /clear would always get the same reply */
    free(reply.data);
    pln_free(ids);
    return status;
}

/* A mistyped name should not end a conversation, but it should end a script. */
static pln_status attach_image(chat *c, const char *path) {
    cli_images *images = &c->said.images;
    size_t before = images->count;
    pln_status status =
        *path ? cli_add_image(images, path) : pln_fail(PLN_ERROR_ARGUMENT, "/image needs a FILE");
    if (!status)
        status = cli_check_images(&c->model, images);
    if (!status)
        return PLN_OK;
    cli_keep_images(images, before);
    if (c->editor.terminal)
        cli_error("%s", pln_last_error());
    return c->editor.terminal ? PLN_OK : status;
}

static void print_help(void) {
    (void)fputs("/clear              starts again\n"
                "/image FILE         adds an image to the next message\n"
                "/exit, /quit, /bye  leaves, as Ctrl-D does\n"
                "/help, /?           shows this\n"
                "Ctrl-C stops a reply. End a line with \\ to go on to the next.\n",
                stderr);
}

/* What follows `command` and its blanks; NULL if the message starts with another word. */
static const char *after(const char *message, const char *command) {
    size_t length = strcspn(message, BLANKS);
    bool matches = length == strlen(command) && strncmp(message, command, length) == 0;
    return matches ? message + length + strspn(message + length, BLANKS) : NULL;
}

static bool is_command(const char *message, const char *command) {
    const char *rest = after(message, command);
    return rest && !*rest;
}

/* A lone word such as /exti is a slip. "/etc/hosts" and "/no_think Why?" are for the model. */
static bool looks_like_command(const char *message) {
    size_t letters = message[0] == '/' ? strspn(message + 1, "abcdefghijklmnopqrstuvwxyz") : 0;
    return letters && !message[1 + letters + strspn(message + 1 + letters, BLANKS)];
}

static pln_status act_on(chat *c, const char *message) {
    if (is_command(message, "/exit") || is_command(message, "/quit") || is_command(message, "/bye"))
        c->over = true;
    else if (is_command(message, "/help") || is_command(message, "/?"))
        print_help();
    else if (is_command(message, "/clear"))
        cli_conversation_keep(&c->said, c->settings.system != NULL);
    else if (after(message, "/image"))
        return attach_image(c, after(message, "/image"));
    else if (c->editor.terminal && looks_like_command(message))
        cli_error("%s is no command (see /help); to send it, put a space first", message);
    else if (*message)
        return take_turn(c, message);
    return PLN_OK;
}

static pln_status answer_next_message(chat *c) {
    cli_text message = {0};
    pln_status status = cli_editor_read(&c->editor, &message);
    if (!status)
        status = act_on(c, message.data ? message.data : "/exit");
    free(message.data);
    return status;
}

static pln_status converse(chat *c) {
    if (c->editor.terminal)
        (void)fputs("Ctrl-C stops a reply, Ctrl-D leaves, and /help lists the commands.\n", stderr);
    if (c->editor.terminal && c->model.info.image_token >= 0)
        (void)fputs("/image FILE adds an image to the next message.\n", stderr);
    /* A script that feeds the messages has nobody to resume it, so Ctrl-C still ends it. */
    interruptible = c->model.context;
    if (isatty(STDIN_FILENO)) {
        (void)signal(SIGINT, SIG_DFL); /* someone is there to press it, even if it was ignored */
        cli_handle_signal(SIGINT, on_interrupt);
    }
    pln_status status = PLN_OK;
    while (!status && !c->over) {
        status = answer_next_message(c);
        if (status == PLN_ERROR_CANCELLED) {
            status = PLN_OK;
        } else if (status == PLN_ERROR_LIMIT && c->editor.terminal) {
            cli_error("%s; the message was left out", pln_last_error());
            status = PLN_OK;
        }
    }
    cli_handle_signal(SIGINT, SIG_DFL);
    return status;
}

int cli_chat(cli_call *call) {
    chat c = {0};
    cli_parse_reply_options(call, NULL, &c.settings);
    c.settings.is_chat = true;
    call->needs_vision = call->can_draft = true;
    cli_lead(call);
    const pln_chat_template *chat_template;
    pln_status status = cli_open_model(call, CLI_WITH_CHAT, &c.model);
    if (!status)
        status = pln_model_chat_template(c.model.model, &chat_template);
    if (!status && c.settings.system)
        status = cli_conversation_add(&c.said, "system", c.settings.system);
    if (!status)
        status = cli_editor_open(&c.editor);
    if (!status)
        status = converse(&c);
    int exit_status = cli_exit_status(status);
    cli_editor_close(&c.editor);
    cli_conversation_free(&c.said);
    cli_close_model(&c.model);
    return exit_status;
}
