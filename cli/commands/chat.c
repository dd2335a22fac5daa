/* planish chat: a conversation. Each turn renders all of it again, since a template may rewrite
 * earlier turns, and the sequence keeps whatever prefix has not changed. */
#include "commands/commands.h"
#include "commands/reply.h"
#include "model/open.h"
#include "system/signals.h"
#include "terminal/editor.h"
#include "terminal/messages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct conversation {
    cli_reply_settings settings;
    cli_model model;
    cli_editor editor;
    pln_message *messages; /* their contents are from malloc */
    size_t count;
    cli_images images; /* the messages', and then those that wait for the next */
    size_t shown;      /* how many are the messages' */
    bool over;
} conversation;

static _Atomic(pln_context *) interruptible;

static void on_interrupt(int signal_number) {
    (void)signal_number;
    pln_context_cancel(interruptible, true);
}

static pln_status add_message(conversation *c, const char *role, const char *content) {
    pln_message *messages = realloc(c->messages, (c->count + 1) * sizeof *messages);
    if (messages)
        c->messages = messages;
    char *copy = messages ? strdup(content) : NULL;
    if (!copy)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    c->messages[c->count++] =
        (pln_message){.role = role, .content = copy, .image_count = c->images.count - c->shown};
    c->shown = c->images.count;
    return PLN_OK;
}

static void keep_messages(conversation *c, size_t count) {
    while (c->count > count) {
        free((char *)c->messages[--c->count].content);
        c->shown -= c->messages[c->count].image_count;
    }
    cli_keep_images(&c->images, c->shown);
}

/* A reply that was interrupted stays as far as it got. A turn without any is forgotten. */
static pln_status take_turn(conversation *c, const char *message) {
    size_t before = c->count, count = 0;
    int32_t *ids = NULL;
    cli_text reply = {0};
    pln_context_cancel(c->model.context, false);
    pln_status status = add_message(c, "user", message);
    if (!status)
        status = cli_encode_messages(&c->model, &c->settings, c->messages, c->count, &ids, &count);
    if (!status)
        status = cli_stream_reply(&c->model, &c->settings, ids, count, &c->images, &reply);
    if (!status || (status == PLN_ERROR_CANCELLED && reply.size))
        status = add_message(c, "assistant", reply.size ? reply.data : "");
    else if (status == PLN_ERROR_CANCELLED && c->editor.terminal)
        (void)fputc('\n', stderr);
    if (status)
        keep_messages(c, before);
    c->settings.seed++; /* or asking again after /clear would always get the same reply */
    free(reply.data);
    pln_free(ids);
    return status;
}

/* A mistyped name should not end a conversation, but it should end a script. */
static pln_status attach_image(conversation *c, const char *path) {
    size_t before = c->images.count;
    pln_status status = cli_add_image(&c->images, path);
    if (!status)
        status = cli_check_images(&c->model, &c->images);
    if (!status)
        return PLN_OK;
    cli_keep_images(&c->images, before);
    if (c->editor.terminal)
        cli_error("%s", pln_last_error());
    return c->editor.terminal ? PLN_OK : status;
}

static pln_status answer_next_message(conversation *c) {
    cli_text message = {0};
    pln_status status = cli_editor_read(&c->editor, &message);
    if (!status) {
        if (!message.data || strcmp(message.data, "/exit") == 0)
            c->over = true;
        else if (strcmp(message.data, "/clear") == 0)
            keep_messages(c, c->settings.system != NULL);
        else if (strncmp(message.data, "/image ", strlen("/image ")) == 0)
            status = attach_image(c, message.data + strlen("/image "));
        else if (message.size)
            status = take_turn(c, message.data);
    }
    free(message.data);
    return status;
}

static pln_status converse(conversation *c) {
    if (c->editor.terminal)
        (void)fputs("Ctrl-C stops a reply, /clear starts again and Ctrl-D leaves. "
                    "End a line with \\ to go on.\n",
                    stderr);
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
            cli_error("%s; /clear starts again", pln_last_error());
            status = PLN_OK;
        }
    }
    cli_handle_signal(SIGINT, SIG_DFL);
    return status;
}

int cli_chat(cli_call *call) {
    conversation c = {0};
    cli_parse_reply_options(call, NULL, &c.settings);
    call->needs_vision = true;
    const pln_chat_template *chat;
    pln_status status = cli_open_model(call, CLI_WITH_TEXT, &c.model);
    if (!status)
        status = pln_model_chat_template(c.model.model, &chat);
    if (!status && c.settings.system)
        status = add_message(&c, "system", c.settings.system);
    if (!status)
        status = cli_editor_open(&c.editor);
    if (!status)
        status = converse(&c);
    int exit_status = cli_exit_status(status);
    cli_editor_close(&c.editor);
    keep_messages(&c, 0);
    free(c.messages);
    cli_close_model(&c.model);
    return exit_status;
}
