/* planish tokenize: standard input to token ids. */
#include "commands/commands.h"
#include "hub/hub.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <stdlib.h>

typedef struct tokenize_job {
    bool chat, as_text;
    pln_chat_options options;
    pln_checkpoint *checkpoint;
    pln_tokenizer *tokenizer;
    pln_chat_template *chat_template;
    cli_text input;
} tokenize_job;

static pln_status load(tokenize_job *job, const char *model) {
    char *path = NULL;
    const pln_checkpoint_options options = {.on_warning = cli_warning, .no_weights = true};
    pln_status status = hub_resolve(model, HUB_NEED_TEXT, &path);
    if (!status)
        status = pln_checkpoint_open(path, &options, &job->checkpoint);
    free(path);
    if (!status)
        status = pln_tokenizer_load(job->checkpoint, &job->tokenizer);
    if (!status && job->chat)
        status = pln_chat_template_load(job->checkpoint, job->tokenizer, &job->chat_template);
    return status;
}

static pln_status print_ids(const tokenize_job *job) {
    int32_t *ids = NULL;
    size_t count = 0;
    const cli_text *input = &job->input;
    pln_status status =
        job->chat
            ? pln_chat_encode_json(job->chat_template, input->data, &job->options, &ids, &count)
            : pln_tokenizer_encode(job->tokenizer, input->data, input->size, NULL, &ids, &count);
    if (status)
        return status;
    cli_output output = {0};
    cli_print_ids(&output, 0, ids, count);
    cli_end_ids(&output, count);
    pln_free(ids);
    return output.status;
}

static pln_status print_prompt(const tokenize_job *job) {
    char *text = NULL;
    size_t size = 0;
    pln_status status =
        pln_chat_render_json(job->chat_template, job->input.data, &job->options, &text, &size);
    if (status)
        return status;
    cli_output output = {0};
    cli_print(&output, text, size);
    pln_free(text);
    return output.status;
}

int cli_tokenize(cli_call *call) {
    tokenize_job job = {0};
    bool no_think = false;
    const cli_option options[] = {
        {"chat", 0, NULL, "read a JSON list of messages, and render it with the generation prompt",
         .flag = &job.chat},
        {"text", 0, NULL, "with --chat: print the prompt, not its ids", .flag = &job.as_text},
        {"tools", 0, "JSON", "with --chat: a list of tool schemas", .text = &job.options.tools},
        {"no-think", 0, NULL, "with --chat: turn thinking off", .flag = &no_think},
        {0},
    };
    cli_parse(call, options);
    if (!job.chat && (job.as_text || job.options.tools || no_think))
        cli_bad_usage(call, "--text, --tools and --no-think need --chat");
    job.options.thinking = no_think ? PLN_THINKING_OFF : PLN_THINKING_DEFAULT;

    pln_status status = load(&job, call->operands[0]);
    if (!status)
        status = cli_read_input(&job.input);
    if (!status && job.chat)
        status = cli_tidy_prompt(&job.input);
    if (!status)
        status = job.as_text ? print_prompt(&job) : print_ids(&job);
    int exit_status = cli_exit_status(status);
    free(job.input.data);
    pln_chat_template_free(job.chat_template);
    pln_tokenizer_free(job.tokenizer);
    pln_checkpoint_free(job.checkpoint);
    return exit_status;
}
