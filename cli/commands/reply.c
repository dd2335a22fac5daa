#include "commands/reply.h"

#include "commands/constraint.h"
#include "support/try.h"
#include "system/clock.h"
#include "terminal/messages.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_OWN_OPTIONS = 12 };

static uint64_t fresh_seed(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ^ (uint64_t)getpid() << 40;
}

void cli_parse_reply_options(cli_call *call, const cli_option *own, cli_reply_settings *settings) {
    *settings = (cli_reply_settings){
        .sampling =
            {.temperature = -1, .top_k = -1, .top_p = -1, .min_p = -1, .repeat_penalty = -1},
        .seed = fresh_seed(),
    };
    pln_sampling *sampling = &settings->sampling;
    const cli_option shared[] = {
        {"max-tokens", 'n', "N",
         "the most tokens in a reply (default: the model's, or the context's)",
         .integer = &settings->max_tokens, .min = 1, .max = INT_MAX},
        {"system", 0, "TEXT", "a system message", .text = &settings->system},
        {"no-think", 0, NULL, "ask a reasoning model to answer at once",
         .flag = &settings->no_think},
        {"temp", 0, "T",
         "the temperature; 0 is greedy (default: the model's, as for the next four)",
         .number = &sampling->temperature, .max = 100},
        {"top-k", 0, "N", "keep the N likeliest tokens; 0 keeps all", .integer = &sampling->top_k,
         .max = INT_MAX},
        {"top-p", 0, "P", "keep the likeliest tokens that add up to P", .number = &sampling->top_p,
         .max = 1},
        {"min-p", 0, "P", "drop tokens less than P times as likely as the best",
         .number = &sampling->min_p, .max = 1},
        {"repeat-penalty", 0, "X", "penalise tokens already seen; 1 is off",
         .number = &sampling->repeat_penalty, .max = 100},
        {"seed", 0, "N", "makes sampling repeatable (default: random)",
         .unsigned64 = &settings->seed},
        {"stop", 0, "TEXT", "end the reply before this text; may be repeated",
         .texts = &settings->stop},
        {"context", 'c', "N",
         "the most tokens in the prompt and reply (default: the model's limit)",
         .integer = &call->context.context_length, .min = 2, .max = INT_MAX},
        CLI_DRAFT_OPTION(call),
        CLI_DRAFT_TOKENS_OPTION(call),
        CLI_CHUNK_OPTION(call),
        CLI_ADAPTER_OPTION(call),
        CLI_IMAGE_TOKENS_OPTION(call),
        {0},
    };
    cli_option options[MAX_OWN_OPTIONS + sizeof shared / sizeof *shared];
    size_t count = 0;
    for (; own && own[count].name && count < MAX_OWN_OPTIONS; count++)
        options[count] = own[count];
    memcpy(options + count, shared, sizeof shared);
    cli_parse(call, options);
    for (size_t i = 0; i < settings->stop.count; i++)
        if (!settings->stop.items[i][0])
            cli_bad_usage(call, "--stop needs text that is not empty");
}

pln_status cli_encode_messages(const cli_model *model, const cli_reply_settings *settings,
                               const pln_message *messages, size_t message_count, int32_t **ids,
                               size_t *count) {
    const pln_tokenizer *tokenizer;
    const pln_chat_template *chat;
    pln_status status = pln_model_tokenizer(model->model, &tokenizer);
    if (status)
        return status;
    status = pln_model_chat_template(model->model, &chat);
    if (status)
        return pln_fail(status, "%s (`run --raw` needs none)", pln_last_error());
    pln_chat_options options = {
        .thinking = settings->no_think ? PLN_THINKING_OFF : PLN_THINKING_DEFAULT,
    };
    return pln_chat_encode(chat, messages, message_count, &options, ids, count);
}

pln_status cli_encode_prompt(const cli_model *model, const cli_reply_settings *settings,
                             const char *prompt, size_t images, int32_t **ids, size_t *count) {
    const pln_message messages[] = {
        {.role = "system", .content = settings->system},
        {.role = "user", .content = prompt, .image_count = images},
    };
    size_t skipped = !settings->system;
    if (!settings->raw && !prompt[0] && !images)
        return pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty");
    if (!settings->raw)
        return cli_encode_messages(model, settings, messages + skipped, 2 - skipped, ids, count);
    const pln_tokenizer *tokenizer;
    PLN_TRY(pln_model_tokenizer(model->model, &tokenizer));
    PLN_TRY(pln_tokenizer_encode(tokenizer, prompt, strlen(prompt), NULL, ids, count));
    return *count ? PLN_OK : pln_fail(PLN_ERROR_ARGUMENT, "the prompt is empty");
}

static pln_sampling choose_sampling(pln_sampling sampling, const pln_sampling *asked) {
    /* To narrow the choice is to ask for one, even from a model whose default is greedy. */
    bool narrows = asked->top_k > 0 || (asked->top_p > 0 && asked->top_p < 1) || asked->min_p > 0;
    if (sampling.temperature == 0 && narrows)
        sampling.temperature = 1;
    if (asked->temperature >= 0) {
        sampling.temperature = asked->temperature;
        sampling.refusal = NULL;
    }
    if (asked->top_k >= 0)
        sampling.top_k = asked->top_k;
    if (asked->top_p >= 0)
        sampling.top_p = asked->top_p;
    if (asked->top_p == 0) /* the likeliest token is always kept */
        sampling.top_k = 1;
    if (asked->min_p >= 0)
        sampling.min_p = asked->min_p;
    if (asked->repeat_penalty >= 0)
        sampling.repeat_penalty = asked->repeat_penalty;
    return sampling;
}

pln_generate_options cli_generate_options(const cli_model *model,
                                          const cli_reply_settings *settings,
                                          pln_sampling *sampling) {
    *sampling = choose_sampling(model->info.sampling, &settings->sampling);
    return (pln_generate_options){
        .max_tokens = (size_t)settings->max_tokens,
        .sampling = sampling,
        .seed = settings->seed,
        .stop = settings->stop.items,
        .stop_count = settings->stop.count,
        .keep_control = settings->raw,
        .fill_mask = settings->grammar ? pln_constraint_fill_mask : NULL,
        .drafter = model->drafter,
        .draft_tokens = model->draft_tokens,
    };
}

typedef struct printer {
    bool ids;
    size_t ids_printed;
    cli_output output;
    cli_text *text;
    cli_constraint constraint;
    pln_status status;
} printer;

static bool print_piece(void *user, const pln_piece *piece) {
    printer *p = user;
    p->status = cli_text_append(p->text, piece->text, piece->length);
    if (p->status)
        return false;
    if (!p->ids && p->constraint.parser && piece->token >= 0)
        p->status = cli_print_answer(&p->constraint, piece->token, &p->output);
    if (!p->ids && p->constraint.parser)
        return !p->status;
    if (!p->ids)
        return cli_print(&p->output, piece->text, piece->length);
    return piece->token < 0 || cli_print_ids(&p->output, p->ids_printed++, &piece->token, 1);
}

static void finish_printing(printer *p, const pln_sequence *sequence, pln_finish finish) {
    if (!p->ids) {
        if (p->constraint.parser && finish != PLN_FINISH_ERROR && !p->status)
            p->status = cli_print_answer(&p->constraint, -1, &p->output);
        if (finish != PLN_FINISH_ERROR || p->text->size)
            cli_print(&p->output, "\n", 1);
        return;
    }
    if (finish == PLN_FINISH_END_TOKEN) {
        int32_t end = pln_sequence_tokens(sequence)[pln_sequence_length(sequence) - 1];
        cli_print_ids(&p->output, p->ids_printed++, &end, 1);
    }
    cli_end_ids(&p->output, p->ids_printed);
}

static pln_status check_room(const cli_model *model, size_t count) {
    if (count == (size_t)model->info.context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%zu tokens fill the context, leaving none for a reply",
                        count);
    return PLN_OK;
}

pln_status cli_stream_reply(const cli_model *model, const cli_reply_settings *settings,
                            const int32_t *prompt, size_t count, const cli_images *images,
                            cli_text *reply) {
    pln_prompt_options shown = {.images = images->items, .image_count = images->count};
    const size_t prompt_count = count;
    size_t reused = 0;
    double started = cli_seconds();
    pln_status status = check_room(model, count);
    if (!status)
        status = pln_sequence_set_prompt(model->sequence, prompt, count, &shown, &reused);
    count = pln_sequence_length(model->sequence); /* with the images' tokens */
    if (!status)
        status = check_room(model, count);
    if (status)
        return status;
    double prompted = cli_seconds();

    printer p = {.ids = settings->ids, .text = reply};
    if (settings->grammar)
        status = cli_constrain(model, settings->grammar, settings->raw ? NULL : prompt,
                               prompt_count, &p.constraint);
    pln_sampling sampling;
    pln_generate_options options = cli_generate_options(model, settings, &sampling);
    options.on_piece = print_piece;
    options.user = &p;
    options.mask_user = p.constraint.constraint;
    pln_generation result = {0};
    if (!status)
        status = pln_generate(model->sequence, &options, &result);
    double ended = cli_seconds();
    finish_printing(&p, model->sequence, result.finish);
    cli_free_constraint(&p.constraint);
    if (!status)
        status = p.status ? p.status : p.output.status;
    if (!status && settings->grammar)
        status = cli_check_whole(result.finish, result.tokens);
    if (status)
        return status;

    if (result.finish == PLN_FINISH_CONTEXT_FULL)
        cli_warning(NULL, "the reply was cut short: the context is full");
    if (result.finish == PLN_FINISH_MAX_TOKENS && (settings->is_chat || isatty(STDERR_FILENO)))
        cli_note("[the reply was cut short by -n %d]", settings->max_tokens);
    char drafts[64] = "";
    if (result.drafted_tokens)
        (void)snprintf(drafts, sizeof drafts, "; drafts: %zu of %zu held", result.accepted_tokens,
                       result.drafted_tokens);
    if (isatty(STDERR_FILENO))
        (void)fprintf(stderr,
                      "[prompt: %zu new tokens of %zu, %.0f/s; reply: %zu tokens, %.1f/s%s]\n",
                      count - reused, count, (double)(count - reused) / (prompted - started),
                      result.tokens, (double)result.tokens / (ended - prompted), drafts);
    return PLN_OK;
}
