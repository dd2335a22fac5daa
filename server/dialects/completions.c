/* /v1/completions: plain prompts, as text or as token ids. */
#include "server/dialects/openai.h"

#include "common/arithmetic.h"

#include <math.h>
#include <string.h>

#define OBJECT "text_completion"

enum { USUAL_MAX_TOKENS = 16 };

static void read_body(server_request *r) {
    static const server_unsupported unsupported[] = {
        {"suffix", "\"\""}, {"skip_special_tokens", "false"}, {0}};
    server_fields *f = r->fields;
    server_refuse_unsupported(f, unsupported);
    server_read_completion_basics(r);
    r->inputs = server_field(f, f->body, "prompt");
    if (!r->inputs)
        server_refuse(f->error, "prompt", "this field is required");
    r->is_bare = !server_flag(f, f->body, "add_special_tokens", true);
    r->echoes = server_flag(f, f->body, "echo", false);

    int64_t most = server_integer(f, f->body, "max_tokens", 0, INT64_MAX, USUAL_MAX_TOKENS);
    r->max_tokens = (size_t)server_integer(f, f->body, "max_completion_tokens", 0, INT64_MAX, most);
    r->no_reply = r->max_tokens == 0;
    int64_t top = server_integer(f, f->body, "logprobs", 0, PLN_MAX_TOP_LOGPROBS, -1);
    r->logprobs = top >= 0;
    r->top_logprobs = (int)pln_max(top, 0);
}

/* Log-probabilities, as four lists with an item for each token */

static pln_json_text token_of(const server_reply *reply, int32_t token) {
    return server_token_bytes(reply->request->model->tokenizer, token);
}

static int64_t count_characters(pln_json_text text) {
    int64_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += (text.data[i] & 0xc0) != 0x80;
    return count;
}

/* Where the first scored token starts, counted from the prompt's first character. That is before it
 * if the tokenizer put something there, such as a BOS. */
static int64_t first_offset(const server_reply *reply, const server_prompt *prompt) {
    int64_t offset = count_characters(prompt->echo);
    for (size_t i = 0; reply->request->echoes && i < prompt->count; i++)
        offset -= count_characters(token_of(reply, prompt->ids[i]));
    return offset;
}

static bool repeats_a_spelling(const server_reply *reply, const pln_logprob *list, int index) {
    pln_json_text token = token_of(reply, list[index].token);
    for (int i = 0; i < index; i++) {
        pln_json_text other = token_of(reply, list[i].token);
        if (other.size == token.size && memcmp(other.data, token.data, token.size) == 0)
            return true;
    }
    return false;
}

/* The likeliest tokens and then the chosen one, by spelling. The likelier of two keeps its key. */
static void put_top(server_reply *reply, const pln_logprob *row) {
    pln_json_writer *w = &reply->out;
    if (isnan(row[0].logprob)) {
        pln_json_put_null(w, NULL);
        return;
    }
    pln_logprob list[PLN_MAX_TOP_LOGPROBS + 1];
    int count = 0;
    for (; count < reply->request->top_logprobs && row[1 + count].token >= 0; count++)
        list[count] = row[1 + count];
    list[count++] = row[0];
    pln_json_open_object(w, NULL);
    for (int i = 0; i < count; i++) {
        if (repeats_a_spelling(reply, list, i))
            continue;
        pln_json_open_string(w, NULL);
        server_put_token_characters(w, token_of(reply, list[i].token));
        pln_json_close_key(w);
        server_put_logprob(w, NULL, list[i].logprob);
    }
    pln_json_close_object(w);
}

static void put_logprobs(server_reply *reply, server_choice *choice, server_range range) {
    pln_json_writer *w = &reply->out;
    pln_json_open_object(w, "logprobs");
    pln_json_open_array(w, "tokens");
    for (size_t i = range.begin; i < range.end; i++)
        server_put_token(w, NULL, token_of(reply, server_scores_at(reply, choice, i)->token));
    pln_json_close_array(w);
    pln_json_open_array(w, "token_logprobs");
    for (size_t i = range.begin; i < range.end; i++)
        server_put_logprob(w, NULL, server_scores_at(reply, choice, i)->logprob);
    pln_json_close_array(w);
    pln_json_open_array(w, "top_logprobs");
    for (size_t i = range.begin; i < range.end; i++)
        put_top(reply, server_scores_at(reply, choice, i));
    pln_json_close_array(w);

    if (!choice->has_begun)
        choice->characters_scored = first_offset(reply, choice->prompt);
    pln_json_open_array(w, "text_offset");
    for (size_t i = range.begin; i < range.end; i++) {
        pln_json_put_integer(w, NULL, pln_max(choice->characters_scored, 0));
        choice->characters_scored +=
            count_characters(token_of(reply, server_scores_at(reply, choice, i)->token));
    }
    pln_json_close_array(w);
    pln_json_close_object(w);
}

/* Replies */

static void put_choice(server_reply *reply, server_choice *choice, server_delta delta,
                       bool is_last) {
    pln_json_writer *w = &reply->out;
    pln_json_open_object(w, NULL);
    server_put_count(w, "index", choice->index);
    pln_json_open_string(w, "text");
    if (reply->request->echoes && !choice->has_begun)
        pln_json_put_characters(w, choice->prompt->echo.data, choice->prompt->echo.size);
    pln_json_put_characters(w, delta.text.data, delta.text.size);
    pln_json_close_string(w);
    if (reply->request->logprobs)
        put_logprobs(reply, choice, delta.scores);
    else
        pln_json_put_null(w, "logprobs");
    server_put_finish_reason(w, choice, is_last);
    pln_json_close_object(w);
    choice->has_begun = true;
}

static void write_whole(server_reply *reply) {
    pln_json_open_object(&reply->out, NULL);
    server_put_completion_head(reply, OBJECT);
    for (size_t i = 0; i < reply->choice_count; i++) {
        server_choice *choice = &reply->choices[i];
        server_delta all = {.scores.end = choice->score_count};
        if (choice->block_count) /* a completion has one at most */
            all.text = (pln_json_text){choice->blocks->text.data, choice->blocks->text.size};
        put_choice(reply, choice, all, true);
    }
    server_put_completion_usage(reply);
    pln_json_close_object(&reply->out);
}

static void put_chunk(server_reply *reply, server_choice *choice, server_delta delta,
                      bool is_last) {
    server_open_event(reply, NULL);
    server_put_completion_head(reply, OBJECT);
    put_choice(reply, choice, delta, is_last);
    pln_json_close_array(&reply->out);
    server_close_event(reply);
}

static void extend_block(server_reply *reply, server_choice *choice, const server_block *block,
                         server_delta delta) {
    (void)block;
    put_chunk(reply, choice, delta, false);
}

static void finish_choice(server_reply *reply, server_choice *choice) {
    server_range rest = {choice->scores_in_blocks, choice->score_count};
    put_chunk(reply, choice, (server_delta){.scores = rest}, true);
}

static void end(server_reply *reply) {
    server_end_completion_stream(reply, OBJECT);
}

static const server_streamer streamer = {.extend_block = extend_block,
                                         .finish_choice = finish_choice,
                                         .end = end,
                                         .fail = server_fail_completion_stream};

const server_dialect server_completions = {read_body, write_whole, &streamer};
