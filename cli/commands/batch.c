#include "commands/batch.h"

#include "commands/batch_line.h"
#include "commands/constraint.h"
#include "support/file.h"
#include "support/try.h"
#include "system/clock.h"
#include "terminal/messages.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Lines are read this far ahead of their replies, and of the output, which one long reply holds up.
 */
enum { MOST_WAITING = 64, MOST_UNPRINTED = 1 << 16 };

typedef struct item {
    struct item *next;
    size_t line; /* from 1 */
    pln_json *json;
    cli_constraint constraint;
    pln_bytes text, reasoning;
    pln_bytes ids; /* int32_t, with --ids */
    bool keeps_ids, is_constrained, is_done;
    pln_outcome outcome;
    char *error;
} item;

typedef struct batch {
    const cli_reply_settings *settings;
    cli_model model;
    pln_scheduler *scheduler;
    item *oldest, *newest; /* of those not yet printed */
    size_t lines, read, printed, failed;
    bool after_cr, is_read;
    off_t input_size; /* 0 if unknown */
    double started, shown;
} batch;

static void fail_item(item *it, pln_status status, const char *message) {
    if (it->outcome.status || !status)
        return;
    it->outcome.status = status;
    it->error = strdup(message);
}

static pln_status take_parts(item *it, int32_t token) {
    pln_reply_parser *parser = it->constraint.parser;
    const pln_reply_part *parts;
    size_t count;
    PLN_TRY(token < 0 ? pln_reply_parser_finish(parser, &parts, &count)
                      : pln_reply_parser_push(parser, token, &parts, &count));
    for (size_t i = 0; i < count; i++)
        PLN_TRY(pln_bytes_append(parts[i].kind == PLN_PART_REASONING ? &it->reasoning : &it->text,
                                 parts[i].text, parts[i].length));
    return PLN_OK;
}

static pln_status keep_piece(item *it, const pln_piece *piece) {
    if (it->keeps_ids && piece->token >= 0)
        PLN_TRY(pln_bytes_append(&it->ids, &piece->token, sizeof piece->token));
    if (!it->constraint.parser)
        return pln_bytes_append(&it->text, piece->text, piece->length);
    return piece->token < 0 ? PLN_OK : take_parts(it, piece->token);
}

static bool take_piece(void *user, const pln_piece *piece) {
    pln_status status = keep_piece(user, piece);
    fail_item(user, status, pln_last_error());
    return !status;
}

static pln_status complete(item *it, const pln_outcome *outcome) {
    if (outcome->status)
        return pln_fail(outcome->status, "%s", outcome->message);
    if (outcome->end_piece && it->keeps_ids)
        PLN_TRY(pln_bytes_append(&it->ids, &outcome->last_token, sizeof outcome->last_token));
    if (it->constraint.parser)
        PLN_TRY(take_parts(it, -1));
    return it->is_constrained ? cli_check_whole(outcome->finish, outcome->reply_tokens) : PLN_OK;
}

static void take_outcome(void *user, const pln_outcome *outcome) {
    item *it = user;
    if (!it->outcome.status) {
        pln_status status = complete(it, outcome);
        fail_item(it, status, pln_last_error());
    }
    if (!it->outcome.status)
        it->outcome = *outcome;
    cli_free_constraint(&it->constraint);
    it->constraint = (cli_constraint){0};
    it->is_done = true;
}

static pln_status add_request(batch *b, item *it, const cli_batch_line *line) {
    const cli_reply_settings *settings = &line->settings;
    if (settings->grammar)
        PLN_TRY(cli_constrain(&b->model, settings->grammar, settings->raw ? NULL : line->ids,
                              line->count, &it->constraint));
    pln_sampling sampling;
    pln_request request = {.tokens = line->ids,
                           .count = line->count,
                           .images = line->images.items,
                           .image_count = line->images.count,
                           .generate = cli_generate_options(&b->model, settings, &sampling),
                           .on_finish = take_outcome};
    request.generate.on_piece = take_piece;
    request.generate.user = it;
    request.generate.mask_user = it->constraint.constraint;
    return pln_scheduler_add(b->scheduler, &request, NULL);
}

static pln_status start_item(batch *b, item *it, const cli_text *text) {
    PLN_TRY(pln_json_parse(text->data, text->size, "the line", &it->json));
    cli_batch_line line = {.settings = *b->settings};
    line.settings.seed += b->read - 1; /* so that equal prompts get different samples */
    pln_status status = cli_read_batch_line(&b->model, it->json, &line);
    if (!status)
        status = add_request(b, it, &line);
    cli_free_batch_line(&line);
    return status;
}

static pln_status queue_item(batch *b, const cli_text *text) {
    item *it = calloc(1, sizeof *it);
    if (!it)
        return pln_out_of_memory();
    *it = (item){.line = b->lines,
                 .keeps_ids = b->settings->ids,
                 .is_constrained = b->settings->grammar != NULL};
    *(b->oldest ? &b->newest->next : &b->oldest) = it;
    b->newest = it;
    b->read++;
    pln_status status = start_item(b, it, text);
    fail_item(it, status, pln_last_error());
    it->is_done = status != PLN_OK;
    return PLN_OK;
}

static pln_status read_line(batch *b) {
    cli_text text = {0};
    pln_status status = cli_read_line(&text, &b->after_cr);
    b->is_read = status || !text.data;
    b->lines++;
    if (!b->is_read && text.data[strspn(text.data, " \t")])
        status = queue_item(b, &text);
    free(text.data);
    return status ? pln_fail(status, "line %zu: %s", b->lines, pln_last_error()) : PLN_OK;
}

static void put_reply(pln_json_writer *w, const item *it) {
    static const char *const finishes[] = {[PLN_FINISH_END_TOKEN] = "end_token",
                                           [PLN_FINISH_STOP_STRING] = "stop_string",
                                           [PLN_FINISH_MAX_TOKENS] = "max_tokens",
                                           [PLN_FINISH_CONTEXT_FULL] = "context_full"};
    if (it->reasoning.size)
        pln_json_put_string(w, "reasoning", it->reasoning.data, it->reasoning.size);
    pln_json_put_string(w, "text", it->text.size ? it->text.data : "", it->text.size);
    if (it->keeps_ids) {
        pln_json_open_array(w, "ids");
        for (size_t i = 0; i < it->ids.size / sizeof(int32_t); i++)
            pln_json_put_integer(w, NULL, ((const int32_t *)it->ids.data)[i]);
        pln_json_close_array(w);
    }
    pln_json_put_text(w, "finish", finishes[it->outcome.finish]);
    pln_json_put_integer(w, "prompt_tokens", (int64_t)it->outcome.prompt_tokens);
    pln_json_put_integer(w, "reply_tokens", (int64_t)it->outcome.reply_tokens);
}

static pln_status print_item(const item *it) {
    pln_json_writer w = cli_begin_json();
    pln_json_put_integer(&w, "line", (int64_t)it->line);
    if (pln_json_has(it->json, "id"))
        pln_json_put_value(&w, "id", pln_json_get(it->json, "id"));
    if (it->outcome.status)
        pln_json_put_text(&w, "error", it->error ? it->error : "out of memory");
    else
        put_reply(&w, it);
    cli_progress_end();
    PLN_TRY(cli_print_json(&w));
    return fflush(stdout) ? cli_output_error(errno) : PLN_OK;
}

static void drop_oldest(batch *b) {
    item *it = b->oldest;
    b->oldest = it->next;
    cli_free_constraint(&it->constraint);
    pln_json_free(it->json);
    pln_bytes_free(&it->text);
    pln_bytes_free(&it->reasoning);
    pln_bytes_free(&it->ids);
    free(it->error);
    free(it);
}

static pln_status print_what_is_done(batch *b) {
    for (; b->oldest && b->oldest->is_done; drop_oldest(b)) {
        PLN_TRY(print_item(b->oldest));
        b->printed++;
        b->failed += b->oldest->outcome.status != PLN_OK;
    }
    return PLN_OK;
}

static void show_progress(batch *b, const pln_scheduler_info *info) {
    double now = cli_seconds();
    if (now < b->shown + 0.1)
        return;
    b->shown = now;
    char rest[40] = "";
    if (!b->is_read && b->input_size)
        (void)snprintf(rest, sizeof rest, " read (%d%% of the file)",
                       (int)(100 * ftello(stdin) / b->input_size));
    cli_progress("%zu of %zu%s done, %.0f tokens/s", b->read - info->running - info->waiting,
                 b->read, b->is_read || rest[0] ? rest : " read",
                 (double)info->reply_tokens / (now - b->started));
}

/* The lines before one that cannot be read still get their replies. */
static pln_status serve(batch *b) {
    char unreadable[256] = "";
    pln_status reading = PLN_OK;
    while (!b->is_read || b->oldest) {
        pln_scheduler_info info;
        PLN_TRY(pln_scheduler_describe(b->scheduler, &info));
        show_progress(b, &info);
        if (b->is_read || info.waiting >= MOST_WAITING || b->read - b->printed >= MOST_UNPRINTED)
            PLN_TRY(pln_scheduler_step(b->scheduler));
        else if ((reading = read_line(b)) != PLN_OK)
            b->is_read = snprintf(unreadable, sizeof unreadable, "%s", pln_last_error()) >= 0;
        PLN_TRY(print_what_is_done(b));
    }
    if (reading)
        return pln_fail(reading, "%s", unreadable);
    return b->failed ? pln_fail(PLN_ERROR_ARGUMENT, "%zu of %zu lines failed: see their \"error\"",
                                b->failed, b->printed)
                     : PLN_OK;
}

static pln_status open_input(batch *b, const char *path) {
    struct stat input;
    if (strcmp(path, "-") != 0 && !freopen(path, "rb", stdin))
        return pln_fail_system(path, errno);
    if (fstat(fileno(stdin), &input) != 0)
        return cli_input_error(errno);
    b->input_size = S_ISREG(input.st_mode) ? input.st_size : 0;
    return S_ISDIR(input.st_mode) ? pln_fail_system(path, EISDIR) : PLN_OK;
}

pln_status cli_run_batch(const cli_call *call, const cli_reply_settings *settings,
                         const char *path) {
    batch b = {.settings = settings};
    pln_status status = open_input(&b, path);
    if (!status)
        status = cli_open_model(call, settings->raw ? CLI_WITH_TEXT : CLI_WITH_CHAT, &b.model);
    if (!status)
        status = pln_scheduler_new(b.model.context, NULL, &b.scheduler);
    b.started = cli_seconds();
    if (!status)
        status = serve(&b);
    cli_progress_end();
    pln_scheduler_free(b.scheduler);
    while (b.oldest)
        drop_oldest(&b);
    cli_close_model(&b.model);
    return status;
}
