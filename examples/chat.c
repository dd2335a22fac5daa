/* A streaming chat. Each line of input is a turn, and Ctrl-C stops the reply under way.
 *
 *     chat MODEL [QUESTION]
 *
 * With a question, it answers that and ends. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <planish/lm.h>

enum { MAX_MESSAGES = 256, MAX_TEXT_BYTES = 1 << 14, MAX_REPLY_TOKENS = 256 };

static pln_context *context;
static pln_message messages[MAX_MESSAGES];
static char texts[MAX_MESSAGES][MAX_TEXT_BYTES];
static size_t message_count;

static void stop_reply(int signal_number) {
    (void)signal_number;
    pln_context_cancel(context, true); /* NOLINT(bugprone-signal-handler): made for this */
}

/* Starts a message, and returns the room for its text. */
static char *add_message(const char *role) {
    messages[message_count] = (pln_message){.role = role, .content = texts[message_count]};
    return texts[message_count++];
}

/* Prints whole characters but for the controls, with which a model could drive the terminal. */
static bool show(const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (c[0] == 0xc2 && c[1] < 0xa0)
            c++;
        else if ((*c >= ' ' && *c != 0x7f) || *c == '\n' || *c == '\t')
            (void)putchar(*c);
    }
    return fflush(stdout) == 0 && !ferror(stdout);
}

/* Shows a piece, and keeps it for the next turn's prompt. */
static bool take_piece(void *reply, const pln_piece *piece) {
    size_t length = strlen(reply);
    if (piece->length >= MAX_TEXT_BYTES - length)
        return false;
    memcpy((char *)reply + length, piece->text, piece->length + 1);
    return show(piece->text);
}

/* The whole conversation is encoded each turn, but the sequence runs only what is new to it. */
static pln_status answer(const pln_chat_template *chat, pln_sequence *sequence, const char *line) {
    if (message_count == MAX_MESSAGES)
        return pln_fail(PLN_ERROR_LIMIT, "the conversation is too long");
    (void)snprintf(add_message("user"), MAX_TEXT_BYTES, "%s", line);
    int32_t *ids;
    size_t count;
    pln_status status = pln_chat_encode(chat, messages, message_count, NULL, &ids, &count);
    pln_generate_options reply = {
        .on_piece = take_piece, .user = add_message("assistant"), .max_tokens = MAX_REPLY_TOKENS};

    pln_context_cancel(context, false); /* forgets a Ctrl-C that came too late for the last reply */
    (void)signal(SIGINT, stop_reply);
    if (status == PLN_OK)
        status = pln_sequence_set_prompt(sequence, ids, count, NULL, NULL);
    if (status == PLN_OK)
        status = pln_generate(sequence, &reply, NULL);
    (void)signal(SIGINT, SIG_DFL);
    pln_free(ids);
    if (!show("\n"))
        return pln_fail(PLN_ERROR_IO, "cannot write the reply");
    return status == PLN_ERROR_CANCELLED ? PLN_OK : status;
}

static pln_status converse(const pln_chat_template *chat, pln_sequence *sequence) {
    static char line[MAX_TEXT_BYTES];
    pln_status status = PLN_OK;
    while (status == PLN_OK && fputs("> ", stderr) >= 0 && fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = '\0';
        status = answer(chat, sequence, line);
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        (void)fputs("usage: chat MODEL [QUESTION]\n", stderr);
        return 2;
    }
    pln_device *device = NULL;
    pln_model *model = NULL;
    pln_sequence *sequence = NULL;
    const pln_chat_template *chat;
    bool failed = pln_device_open("auto", NULL, &device) ||
                  pln_model_load(device, argv[1], NULL, &model) ||
                  pln_model_chat_template(model, &chat) || pln_context_new(model, NULL, &context) ||
                  pln_sequence_new(context, &sequence) ||
                  (argc == 3 ? answer(chat, sequence, argv[2]) : converse(chat, sequence));
    if (failed)
        (void)fprintf(stderr, "%s\n", pln_last_error());

    pln_sequence_free(sequence);
    pln_context_free(context);
    pln_model_free(model);
    pln_device_free(device);
    return failed;
}
