/* planish run: one prompt, one reply. */
#include "commands/commands.h"
#include "commands/constraint.h"
#include "commands/reply.h"
#include "model/open.h"
#include "terminal/messages.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether standard input is a pipe or a file, rather than a terminal, /dev/null or nothing. */
static bool has_piped_input(void) {
    enum { PATIENCE_MS = 3000 };
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0 || S_ISCHR(input.st_mode))
        return false;
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, PATIENCE_MS) == 0)
        cli_note("waiting for standard input, which follows the prompt; </dev/null gives none");
    return true;
}

static pln_status read_input(cli_text *input) {
    pln_status status = cli_read_input(input);
    return status ? status : cli_tidy_prompt(input);
}

/* The argument, just as it is, then a blank line, and then standard input: or either alone. */
static pln_status read_prompt(const cli_call *call, cli_text *prompt) {
    if (call->operand_count < 2) {
        if (isatty(STDIN_FILENO))
            (void)fputs("Type a prompt, then Ctrl-D.\n", stderr);
        return read_input(prompt);
    }
    cli_text input = {0};
    pln_status status = cli_text_append(prompt, call->operands[1], strlen(call->operands[1]));
    if (!status && has_piped_input())
        status = read_input(&input);
    if (!status && input.size && prompt->size)
        status = cli_text_append(prompt, "\n\n", 2);
    if (!status && input.size)
        status = cli_text_append(prompt, input.data, input.size);
    free(input.data);
    return status;
}

static pln_status encode_raw(const cli_model *model, const cli_text *prompt, int32_t **ids,
                             size_t *count) {
    const pln_tokenizer *tokenizer;
    pln_status status = pln_model_tokenizer(model->model, &tokenizer);
    if (!status)
        status = pln_tokenizer_encode(tokenizer, prompt->data, prompt->size, NULL, ids, count);
    if (!status && !*count)
        return pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty");
    return status;
}

static pln_status encode_as_chat(const cli_model *model, const cli_reply_settings *settings,
                                 const cli_text *prompt, size_t images, int32_t **ids,
                                 size_t *count) {
    const pln_message messages[] = {
        {.role = "system", .content = settings->system},
        {.role = "user", .content = prompt->data, .image_count = images},
    };
    size_t skipped = !settings->system;
    return cli_encode_messages(model, settings, messages + skipped, 2 - skipped, ids, count);
}

int cli_run(cli_call *call) {
    cli_reply_settings settings;
    cli_texts image_paths = {0};
    cli_grammar_source shape = {0};
    const cli_option options[] = {
        {"image", 0, "FILE", "show a JPEG, PNG or WebP image before the prompt; may be repeated",
         .texts = &image_paths},
        {"raw", 0, NULL, "continue the prompt as it is, without the chat template",
         .flag = &settings.raw},
        {"ids", 0, NULL, "print the reply as a JSON array of token ids", .flag = &settings.ids},
        {"schema", 0, "FILE", "answer with JSON that is valid under this JSON Schema",
         .text = &shape.schema},
        {"regex", 0, "PATTERN", "answer with text that matches this whole", .text = &shape.regex},
        {"choice", 0, "TEXT", "answer with this text, or another choice; may be repeated",
         .texts = &shape.choices},
        {0},
    };
    cli_parse_reply_options(call, options, &settings);
    if (settings.raw && (settings.system || settings.no_think))
        cli_bad_usage(call,
                      "--system and --no-think need the chat template, which --raw leaves out");
    call->needs_vision = image_paths.count > 0;

    cli_text prompt = {0};
    cli_images images = {0};
    cli_model model = {0};
    cli_text reply = {0};
    int32_t *ids = NULL;
    size_t count = 0;
    pln_grammar *grammar;
    pln_status status = cli_make_grammar(call, &shape, &grammar);
    settings.grammar = grammar;
    if (!status)
        status = cli_add_images(&images, &image_paths);
    if (!status)
        status = read_prompt(call, &prompt);
    if (!status && !settings.raw && !prompt.size && !images.count)
        status = pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty");
    if (!status)
        status = cli_open_model(call, settings.raw ? CLI_WITH_TEXT : CLI_WITH_CHAT, &model);
    if (!status)
        status = cli_check_images(&model, &images);
    if (!status)
        status = settings.raw
                     ? encode_raw(&model, &prompt, &ids, &count)
                     : encode_as_chat(&model, &settings, &prompt, images.count, &ids, &count);
    if (!status)
        status = cli_fit_context(call, &model,
                                 count + (settings.max_tokens ? (size_t)settings.max_tokens : 1));
    if (!status)
        status = cli_stream_reply(&model, &settings, ids, count, &images, &reply);
    int exit_status = cli_exit_status(status);
    pln_grammar_free(grammar);
    free(reply.data);
    pln_free(ids);
    cli_close_model(&model);
    cli_keep_images(&images, 0);
    free(prompt.data);
    return exit_status;
}
