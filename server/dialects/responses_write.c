/* The replies of /v1/responses. Each block is an output item; text and reasoning have one part. */
#include "server/dialects/openai.h"

#include <stdio.h>

static const struct block_words {
    const char *id_prefix, *item, *delta, *done;
} words[] = {
    [SERVER_TEXT] = {"msg", "message", "response.output_text.delta", "response.output_text.done"},
    [SERVER_REASONING] = {"rs", "reasoning", "response.reasoning_text.delta",
                          "response.reasoning_text.done"},
    [SERVER_CALL] = {"fc", "function_call", "response.function_call_arguments.delta",
                     "response.function_call_arguments.done"},
};

static void put_item_id(server_reply *reply, const char *key, const server_block *block) {
    char prefix[32];
    (void)snprintf(prefix, sizeof prefix, "%s_%zu", words[block->kind].id_prefix, block->index);
    server_put_id(&reply->out, key, prefix, reply);
}

static void put_part(server_reply *reply, const char *key, const server_block *block) {
    pln_json_writer *w = &reply->out;
    server_open_typed(w, key, block->kind == SERVER_TEXT ? "output_text" : "reasoning_text");
    server_put_bytes(w, "text", &block->text);
    if (block->kind == SERVER_TEXT) {
        server_put_empty_list(w, "annotations");
        server_put_scores(reply, "logprobs", reply->choices, block->scores);
    }
    pln_json_close_object(w);
}

static void put_item(server_reply *reply, const char *key, const server_block *block,
                     bool is_done) {
    pln_json_writer *w = &reply->out;
    const server_choice *choice = reply->choices;
    bool is_cut = server_was_cut_short(choice) && block->index + 1 == choice->block_count &&
                  block->kind != SERVER_CALL;
    server_open_typed(w, key, words[block->kind].item);
    put_item_id(reply, "id", block);
    pln_json_put_text(w, "status", !is_done ? "in_progress" : is_cut ? "incomplete" : "completed");
    if (block->kind == SERVER_CALL) {
        pln_json_put_text(w, "call_id", block->call_id);
        pln_json_put_text(w, "name", block->tool);
        server_put_bytes(w, "arguments", &block->text);
    } else {
        if (block->kind == SERVER_TEXT)
            pln_json_put_text(w, "role", "assistant");
        else
            server_put_empty_list(w, "summary");
        pln_json_open_array(w, "content");
        if (is_done)
            put_part(reply, NULL, block);
        pln_json_close_array(w);
    }
    pln_json_close_object(w);
}

static void put_usage(server_reply *reply) {
    pln_json_writer *w = &reply->out;
    server_usage usage = server_reply_usage(reply);
    pln_json_open_object(w, "usage");
    server_put_count(w, "input_tokens", usage.prompt);
    pln_json_open_object(w, "input_tokens_details");
    server_put_count(w, "cached_tokens", usage.cached);
    server_put_count(w, "cache_write_tokens", 0); /* those billed apart */
    pln_json_close_object(w);
    server_put_count(w, "output_tokens", usage.reply);
    pln_json_open_object(w, "output_tokens_details");
    server_put_count(w, "reasoning_tokens", usage.reasoning);
    pln_json_close_object(w);
    server_put_count(w, "total_tokens", usage.prompt + usage.reply);
    pln_json_close_object(w);
}

/* A response repeats its request's settings. */
static void put_settings(server_reply *reply) {
    static const char *const repeated[] = {
        "instructions", "max_output_tokens", "metadata", "reasoning", "text", "top_p"};
    pln_json_writer *w = &reply->out;
    const server_request *r = reply->request;
    const pln_json *body = r->fields->body;
    for (size_t i = 0; i < sizeof repeated / sizeof *repeated; i++)
        pln_json_put_value(w, repeated[i], pln_json_get(body, repeated[i]));
    pln_json_put_float(w, "temperature", r->sampling.temperature);
    pln_json_put_bool(w, "parallel_tool_calls", !r->single_call);
    pln_json_put_bool(w, "store", false);
    if (pln_json_get(body, "tool_choice"))
        pln_json_put_value(w, "tool_choice", pln_json_get(body, "tool_choice"));
    else
        pln_json_put_text(w, "tool_choice", "auto");
    if (pln_json_get(body, "tools"))
        pln_json_put_value(w, "tools", pln_json_get(body, "tools"));
    else
        server_put_empty_list(w, "tools");
}

static const char *status_of(const server_choice *choice) {
    if (!choice->ending.finish)
        return "in_progress";
    return server_was_cut_short(choice) ? "incomplete" : "completed";
}

static void put_response(server_reply *reply, const char *key, const server_error *error) {
    pln_json_writer *w = &reply->out;
    const server_choice *choice = reply->choices;
    pln_json_open_object(w, key);
    server_put_id(w, "id", "resp_", reply);
    pln_json_put_text(w, "object", "response");
    pln_json_put_integer(w, "created_at", reply->created);
    pln_json_put_text(w, "model", server_answering_name(reply->request));
    pln_json_put_text(w, "status", error ? "failed" : status_of(choice));
    if (error) {
        pln_json_open_object(w, "error");
        pln_json_put_text(w, "code", "server_error");
        pln_json_put_text(w, "message", error->message);
        pln_json_close_object(w);
    } else {
        pln_json_put_null(w, "error");
    }
    if (server_was_cut_short(choice)) {
        pln_json_open_object(w, "incomplete_details");
        pln_json_put_text(w, "reason", "max_output_tokens");
        pln_json_close_object(w);
    } else {
        pln_json_put_null(w, "incomplete_details");
    }
    pln_json_open_array(w, "output");
    for (size_t i = 0; !error && i < choice->block_count; i++)
        put_item(reply, NULL, &choice->blocks[i], true);
    pln_json_close_array(w);
    put_settings(reply);
    if (choice->ending.finish)
        put_usage(reply);
    pln_json_close_object(w);
}

static void write_whole(server_reply *reply) {
    put_response(reply, NULL, NULL);
}

/* Streamed */

static pln_json_writer *open_event(server_reply *reply, const char *type) {
    pln_json_writer *w = server_open_event(reply, type);
    pln_json_put_integer(w, "sequence_number", reply->events_written);
    return w;
}

static void send_response(server_reply *reply, const char *type, const server_error *error) {
    open_event(reply, type);
    put_response(reply, "response", error);
    server_close_event(reply);
}

static void send_item(server_reply *reply, const server_block *block, bool is_done) {
    open_event(reply, is_done ? "response.output_item.done" : "response.output_item.added");
    server_put_count(&reply->out, "output_index", block->index);
    put_item(reply, "item", block, is_done);
    server_close_event(reply);
}

static pln_json_writer *open_event_in(server_reply *reply, const char *type,
                                      const server_block *block) {
    pln_json_writer *w = open_event(reply, type);
    put_item_id(reply, "item_id", block);
    server_put_count(w, "output_index", block->index);
    if (block->kind != SERVER_CALL)
        server_put_count(w, "content_index", 0);
    return w;
}

static void send_part(server_reply *reply, const char *type, const server_block *block) {
    if (block->kind == SERVER_CALL)
        return;
    open_event_in(reply, type, block);
    put_part(reply, "part", block);
    server_close_event(reply);
}

static void begin(server_reply *reply) {
    send_response(reply, "response.created", NULL);
    send_response(reply, "response.in_progress", NULL);
}

static void open_block(server_reply *reply, server_choice *choice, const server_block *block) {
    (void)choice;
    send_item(reply, block, false);
    send_part(reply, "response.content_part.added", block);
}

static void extend_block(server_reply *reply, server_choice *choice, const server_block *block,
                         server_delta delta) {
    pln_json_writer *w = open_event_in(reply, words[block->kind].delta, block);
    pln_json_put_string(w, "delta", delta.text.data, delta.text.size);
    if (block->kind == SERVER_TEXT)
        server_put_scores(reply, "logprobs", choice, delta.scores);
    server_close_event(reply);
}

static void close_block(server_reply *reply, server_choice *choice, const server_block *block) {
    pln_json_writer *w = open_event_in(reply, words[block->kind].done, block);
    server_put_bytes(w, block->kind == SERVER_CALL ? "arguments" : "text", &block->text);
    if (block->kind == SERVER_CALL)
        pln_json_put_text(w, "name", block->tool);
    if (block->kind == SERVER_TEXT)
        server_put_scores(reply, "logprobs", choice, block->scores);
    server_close_event(reply);
    send_part(reply, "response.content_part.done", block);
    send_item(reply, block, true);
}

static void end(server_reply *reply) {
    bool is_cut = server_was_cut_short(reply->choices);
    send_response(reply, is_cut ? "response.incomplete" : "response.completed", NULL);
}

static void fail(server_reply *reply, const server_error *error) {
    send_response(reply, "response.failed", error);
}

static const server_streamer streamer = {begin,       open_block, extend_block,
                                         close_block, .end = end, .fail = fail};

const server_dialect server_responses = {server_read_responses, write_whole, &streamer};
