/* planish run: one prompt and its reply, or a batch of them. */
#include "commands/batch.h"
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

static pln_status run_one(cli_call *call, const cli_reply_settings *settings,
                          const cli_texts *image_paths) {
    cli_text prompt = {0};
    cli_images images = {0};
    cli_model model = {0};
    cli_text reply = {0};
    int32_t *ids = NULL;
    size_t count = 0;
    pln_status status = cli_add_images(&images, image_paths);
    if (!status)
        status = read_prompt(call, &prompt);
    if (!status && !settings->raw && !prompt.size && !images.count)
        status = pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty");
    if (!status)
        status = cli_open_model(call, settings->raw ? CLI_WITH_TEXT : CLI_WITH_CHAT, &model);
    if (!status)
        status = cli_check_images(&model, &images);
    if (!status)
        status = cli_encode_prompt(&model, settings, prompt.size ? prompt.data : "", images.count,
                                   &ids, &count);
    if (!status)
        status = cli_fit_context(call, &model,
                                 count + (settings->max_tokens ? (size_t)settings->max_tokens : 1));
    if (!status)
        status = cli_stream_reply(&model, settings, ids, count, &images, &reply);
    free(reply.data);
    pln_free(ids);
    cli_close_model(&model);
    cli_keep_images(&images, 0);
    free(prompt.data);
    return status;
}

int cli_run(cli_call *call) {
    cli_reply_settings settings;
    cli_texts image_paths = {0};
    cli_grammar_source shape = {0};
    const char *batch_path = NULL;
    const cli_option options[] = {
        {"batch", 0, "FILE", "answer each line of JSON in this file, or in standard input for -",
         .text = &batch_path},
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
    if (batch_path && (call->operand_count > 1 || image_paths.count))
        cli_bad_usage(call, "with --batch, prompts and images come from its file");
    call->can_draft = true;
    call->has_images = image_paths.count > 0;
    call->needs_vision = batch_path || call->has_images;
    cli_lead(call);

    pln_grammar *grammar;
    pln_status status = cli_make_grammar(call, &shape, &grammar);
    settings.grammar = grammar;
    if (!status)
        status = batch_path ? cli_run_batch(call, &settings, batch_path)
                            : run_one(call, &settings, &image_paths);
    pln_grammar_free(grammar);
    return cli_exit_status(status);
}
