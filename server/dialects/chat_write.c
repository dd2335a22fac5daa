/* The replies of /v1/chat/completions. */
#include "server/dialects/openai.h"

#define CHUNK "chat.completion.chunk"

static void put_logprobs(server_reply *reply, const server_choice *choice, server_range range) {
    if (!reply->request->logprobs) {
        pln_json_put_null(&reply->out, "logprobs");
        return;
    }
    pln_json_open_object(&reply->out, "logprobs");
    server_put_scores(reply, "content", choice, range);
    pln_json_close_object(&reply->out);
}

static void put_call(server_reply *reply, const server_block *call) {
    pln_json_writer *w = &reply->out;
    server_open_typed(w, NULL, "function");
    if (reply->request->streams)
        server_put_count(w, "index", call->call_index);
    pln_json_put_text(w, "id", call->call_id);
    pln_json_open_object(w, "function");
    pln_json_put_text(w, "name", call->tool);
    server_put_bytes(w, "arguments", &call->text);
    pln_json_close_object(w);
    pln_json_close_object(w);
}

/* Whole */

static bool has_block(const server_choice *choice, server_event_kind kind) {
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == kind)
            return true;
    return false;
}

static void put_joined(pln_json_writer *w, const char *key, const server_choice *choice,
                       server_event_kind kind) {
    pln_json_open_string(w, key);
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == kind)
            pln_json_put_characters(w, choice->blocks[i].text.data, choice->blocks[i].text.size);
    pln_json_close_string(w);
}

static void put_message(server_reply *reply, const server_choice *choice) {
    pln_json_writer *w = &reply->out;
    pln_json_open_object(w, "message");
    pln_json_put_text(w, "role", "assistant");
    if (choice->call_count && !has_block(choice, SERVER_TEXT))
        pln_json_put_null(w, "content");
    else
        put_joined(w, "content", choice, SERVER_TEXT);
    if (has_block(choice, SERVER_REASONING))
        put_joined(w, "reasoning_content", choice, SERVER_REASONING);
    if (choice->call_count) {
        pln_json_open_array(w, "tool_calls");
        for (size_t i = 0; i < choice->block_count; i++)
            if (choice->blocks[i].kind == SERVER_CALL)
                put_call(reply, &choice->blocks[i]);
        pln_json_close_array(w);
    }
    pln_json_close_object(w);
}

static void write_whole(server_reply *reply) {
    pln_json_writer *w = &reply->out;
    pln_json_open_object(w, NULL);
    server_put_completion_head(reply, "chat.completion");
    for (size_t i = 0; i < reply->choice_count; i++) {
        const server_choice *choice = &reply->choices[i];
        pln_json_open_object(w, NULL);
        server_put_count(w, "index", i);
        put_message(reply, choice);
        put_logprobs(reply, choice, (server_range){0, choice->score_count});
        server_put_finish_reason(w, choice, true);
        pln_json_close_object(w);
    }
    server_put_completion_usage(reply);
    pln_json_close_object(w);
}

/* Streamed */

static pln_json_writer *open_delta(server_reply *reply, const server_choice *choice) {
    pln_json_writer *w = server_open_event(reply, NULL);
    server_put_completion_head(reply, CHUNK);
    pln_json_open_object(w, NULL);
    server_put_count(w, "index", choice->index);
    pln_json_open_object(w, "delta");
    return w;
}

static void close_delta(server_reply *reply, const server_choice *choice, server_range scores,
                        bool is_last) {
    pln_json_writer *w = &reply->out;
    pln_json_close_object(w);
    if (scores.end > scores.begin)
        put_logprobs(reply, choice, scores);
    server_put_finish_reason(w, choice, is_last);
    pln_json_close_object(w);
    pln_json_close_array(w);
    server_close_event(reply);
}

/* OpenAI's SDK appends each choice that is new to it to a list, and then looks it up by index. So
 * choices must begin in order, even if a later one has text first. */
static void begin_earlier_choices(server_reply *reply, const server_choice *choice) {
    for (server_choice *earlier = reply->choices; earlier < choice; earlier++) {
        if (earlier->has_begun)
            continue;
        pln_json_put_text(open_delta(reply, earlier), "role", "assistant");
        close_delta(reply, earlier, (server_range){0, 0}, false);
        earlier->has_begun = true;
    }
}

/* Load tools time the first chunk, so the role waits for the first token. */
static pln_json_writer *open_delta_with_role(server_reply *reply, server_choice *choice) {
    if (choice->has_begun)
        return open_delta(reply, choice);
    begin_earlier_choices(reply, choice);
    choice->has_begun = true;
    pln_json_writer *w = open_delta(reply, choice);
    pln_json_put_text(w, "role", "assistant");
    return w;
}

static void extend_block(server_reply *reply, server_choice *choice, const server_block *block,
                         server_delta delta) {
    pln_json_writer *w = open_delta_with_role(reply, choice);
    if (block->kind == SERVER_CALL) { /* which comes whole */
        pln_json_open_array(w, "tool_calls");
        put_call(reply, block);
        pln_json_close_array(w);
    } else {
        pln_json_put_string(w, block->kind == SERVER_TEXT ? "content" : "reasoning_content",
                            delta.text.data, delta.text.size);
    }
    close_delta(reply, choice, delta.scores, false);
}

static void finish_choice(server_reply *reply, server_choice *choice) {
    pln_json_writer *w = open_delta_with_role(reply, choice);
    if (!choice->call_count && !has_block(choice, SERVER_TEXT))
        pln_json_put_text(w, "content", "");
    close_delta(reply, choice, (server_range){choice->scores_in_blocks, choice->score_count}, true);
}

static void end(server_reply *reply) {
    server_end_completion_stream(reply, CHUNK);
}

static const server_streamer streamer = {.extend_block = extend_block,
                                         .finish_choice = finish_choice,
                                         .end = end,
                                         .fail = server_fail_completion_stream};

const server_dialect server_chat = {server_read_chat, write_whole, &streamer};
