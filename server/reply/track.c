#include "server/reply/track.h"

#include "system/clock.h"

#include <math.h>
#include <string.h>

static pln_status open_for_chat(server_track *t, const server_track *sibling) {
    const server_request *r = t->request;
    pln_reply_options options = {.prompt = t->prompt->ids,
                                 .prompt_count = t->prompt->count,
                                 .end_tokens = r->model->info.end_tokens,
                                 .end_token_count = r->model->info.end_token_count,
                                 .tools = r->tools.text.data,
                                 .tool_choice = r->tool_choice,
                                 .tool_name = r->tool_name,
                                 .single_call = r->single_call,
                                 .answer = r->answer,
                                 .stop = r->stop,
                                 .stop_count = r->stop_count,
                                 .max_reasoning_tokens = r->max_reasoning_tokens};
    if (!r->stop_count && !r->ignore_end) { /* so that the answer does not show them */
        options.stop = r->model->info.stop;
        options.stop_count = r->model->info.stop_count;
    }
    pln_status status = pln_reply_parser_new(r->model->chat, &options, &t->parser);
    if (status || (sibling && !sibling->constraint))
        return status;
    return sibling ? pln_constraint_copy(sibling->constraint, &t->constraint)
                   : pln_reply_constraint_new(r->model->chat, &options, &t->constraint);
}

static pln_status open_for_text(server_track *t) {
    const server_model *model = t->request->model;
    pln_constraint_options options = {.end_tokens = model->info.end_tokens,
                                      .end_token_count = model->info.end_token_count};
    if (!t->request->answer)
        return PLN_OK;
    return pln_constraint_new(t->request->answer, model->tokenizer, &options, &t->constraint);
}

void server_track_open(server_track *t, const server_request *request, size_t index,
                       const server_track *sibling, server_news *news) {
    enum { TREE_BYTES_A_BYTE = 16 }; /* each parser has the tools as a tree */
    *t = (server_track){request, &request->prompts[index / request->n], index, .news = news};
    server_check(request->fields->error,
                 server_is_chat(request) ? open_for_chat(t, sibling) : open_for_text(t), NULL);
    server_hold(request->fields->allowance,
                pln_constraint_bytes(t->constraint) + TREE_BYTES_A_BYTE * request->tools.text.size,
                request->fields->error);
}

void server_track_close(server_track *t) {
    pln_reply_parser_free(t->parser);
    pln_constraint_free(t->constraint);
}

/* Events */

static void append(server_track *t, const void *bytes, size_t size) {
    server_check(&t->news->error, pln_bytes_append(&t->news->events, bytes, size), NULL);
}

static void begin_event(server_track *t, server_event_kind kind, size_t size) {
    append(t, &(server_event){kind, (uint32_t)t->index, size}, sizeof(server_event));
}

static void add_event(server_track *t, server_event_kind kind, const void *bytes, size_t size) {
    if (size) {
        begin_event(t, kind, size);
        append(t, bytes, size);
    }
}

static void add_scores(server_track *t, const pln_piece *piece) {
    pln_logprob row[1 + PLN_MAX_TOP_LOGPROBS] = {{piece->token, piece->logprob}};
    int top = t->request->top_logprobs;
    for (int i = 0; i < top; i++)
        row[1 + i] = i < piece->top_count ? piece->top[i] : (pln_logprob){-1, 0};
    add_event(t, SERVER_SCORES, row, (size_t)(1 + top) * sizeof *row);
}

static void add_call(server_track *t, const pln_reply_part *call) {
    const char *id = call->id ? call->id : "";
    begin_event(t, SERVER_CALL, strlen(call->name) + 1 + strlen(id) + 1 + call->length);
    append(t, call->name, strlen(call->name) + 1);
    append(t, id, strlen(id) + 1);
    append(t, call->text, call->length);
}

static void note_stop(server_track *t, const char *text) {
    t->ending.finish = PLN_FINISH_STOP_STRING;
    for (size_t i = 0; i < t->request->stop_count; i++)
        if (strcmp(t->request->stop[i], text) == 0)
            t->ending.stop = t->request->stop[i];
}

static void add_parts(server_track *t, const pln_reply_part *parts, size_t count) {
    for (const pln_reply_part *part = parts; count--; part++) {
        if (part->kind == PLN_PART_STOP)
            note_stop(t, part->text);
        else if (part->kind == PLN_PART_CALL)
            add_call(t, part);
        else
            add_event(t, part->kind == PLN_PART_TEXT ? SERVER_TEXT : SERVER_REASONING, part->text,
                      part->length);
    }
}

/* The scheduler's callbacks */

static void parse_token(server_track *t, const pln_piece *piece) {
    const pln_reply_part *parts = NULL;
    size_t count = 0;
    bool is_reasoning = pln_reply_parser_is_reasoning(t->parser);
    if (!server_check(&t->news->error,
                      pln_reply_parser_push(t->parser, piece->token, &parts, &count), NULL))
        return;
    if (is_reasoning || pln_reply_parser_is_reasoning(t->parser))
        t->ending.usage.reasoning++;
    else if (t->request->logprobs)
        add_scores(t, piece);
    add_parts(t, parts, count);
}

static bool on_piece(void *user, const pln_piece *piece) {
    server_track *t = user;
    if (t->news->first_token_time == 0)
        t->news->first_token_time = cli_seconds();
    if (!t->parser) {
        if (t->request->logprobs && piece->token >= 0)
            add_scores(t, piece);
        add_event(t, SERVER_TEXT, piece->text, piece->length);
    } else if (piece->token >= 0 && !t->news->error.status) {
        parse_token(t, piece);
    }
    return !t->news->error.status && t->ending.finish != PLN_FINISH_STOP_STRING;
}

static void on_prompt_piece(void *user, const pln_piece *piece) {
    add_scores(user, piece);
}

static void on_finish(void *user, const pln_outcome *outcome) {
    server_track *t = user;
    server_error *error = &t->news->error;
    t->news->unfinished--;
    if (outcome->status)
        server_check(error, pln_fail(outcome->status, "%s", outcome->message), NULL);
    if (error->status)
        return;

    const pln_reply_part *parts = NULL;
    size_t count = 0;
    if (t->parser && server_check(error, pln_reply_parser_finish(t->parser, &parts, &count), NULL))
        add_parts(t, parts, count);
    /* Evaluation tools drop the last score of a completion, whichever token it was. */
    if (!t->parser && t->request->logprobs && outcome->end_piece)
        add_scores(t, outcome->end_piece);

    server_ending *ending = &t->ending;
    ending->finish = ending->finish ? ending->finish : outcome->finish;
    ending->usage.cached = outcome->cached_tokens;
    ending->usage.reply = outcome->reply_tokens;
    add_event(t, SERVER_ENDING, ending, sizeof *ending);
}

void server_track_start(server_track *t, pln_scheduler *scheduler, const char *salt) {
    const server_request *r = t->request;
    bool scores_prompt = r->echoes && r->logprobs;
    pln_request request = {
        .tokens = t->prompt->ids,
        .count = t->prompt->count,
        .images = r->conversation.images,
        .image_count = r->conversation.image_count,
        .generate = {.on_piece = on_piece,
                     .user = t,
                     .max_tokens = r->max_tokens,
                     .sampling = &r->sampling,
                     .seed = r->seed + t->index % r->n,
                     .ignore_end = r->ignore_end,
                     .keep_control = !t->parser,
                     .biases = r->biases,
                     .bias_count = r->bias_count,
                     .fill_mask = t->constraint ? pln_constraint_fill_mask : NULL,
                     .mask_user = t->constraint,
                     .logprobs = r->logprobs,
                     .top_logprobs = r->top_logprobs},
        .on_finish = on_finish,
        .on_prompt_piece = scores_prompt ? on_prompt_piece : NULL,
        .no_reply = r->no_reply,
        .salt = salt,
        .adapter = r->adapter,
    };
    if (!t->parser && r->stop_count) { /* or else the parser looks for them, in the answer alone */
        request.generate.stop = r->stop;
        request.generate.stop_count = r->stop_count;
    }
    if (scores_prompt) /* nothing predicts the first token */
        add_scores(t, &(pln_piece){.token = t->prompt->ids[0], .logprob = NAN});
    pln_status status = pln_scheduler_add(scheduler, &request, &t->id);
    t->news->unfinished += status == PLN_OK;
    server_check(&t->news->error, status, NULL);
}
