/* The replies of Anthropic's /v1/messages. */
#include "server/dialects/dialect.h"
#include "server/dialects/writing.h"

static void put_block(pln_json_writer *w, const char *key, const server_block *block) {
    if (block->kind == SERVER_TEXT) {
        server_open_typed(w, key, "text");
        server_put_bytes(w, "text", &block->text);
    } else if (block->kind == SERVER_REASONING) {
        server_open_typed(w, key, "thinking");
        server_put_bytes(w, "thinking", &block->text);
        pln_json_put_text(w, "signature", "");
    } else {
        server_open_typed(w, key, "tool_use");
        pln_json_put_text(w, "id", block->call_id);
        pln_json_put_text(w, "name", block->tool);
        if (block->text.size)
            pln_json_put_written(w, "input", block->text.data, block->text.size);
        else
            pln_json_put_written(w, "input", "{}", 2);
    }
    pln_json_close_object(w);
}

static const char *stop_reason(const server_choice *choice) {
    switch (choice->ending.finish) {
    case PLN_FINISH_ERROR:
        return NULL;
    case PLN_FINISH_MAX_TOKENS:
        return "max_tokens";
    case PLN_FINISH_CONTEXT_FULL:
        return "model_context_window_exceeded";
    default:
        return choice->call_count ? "tool_use" : choice->ending.stop ? "stop_sequence" : "end_turn";
    }
}

static void put_stop(pln_json_writer *w, const server_choice *choice) {
    pln_json_put_text(w, "stop_reason", stop_reason(choice));
    pln_json_put_text(w, "stop_sequence", choice->call_count ? NULL : choice->ending.stop);
}

/* Here, unlike in OpenAI's dialects, the input tokens leave out the cached ones. */
static void put_usage(server_reply *reply) {
    pln_json_writer *w = &reply->out;
    server_usage usage = server_reply_usage(reply);
    pln_json_open_object(w, "usage");
    server_put_count(w, "input_tokens", usage.prompt - usage.cached);
    server_put_count(w, "cache_read_input_tokens", usage.cached);
    server_put_count(w, "cache_creation_input_tokens", 0);
    server_put_count(w, "output_tokens", usage.reply);
    pln_json_close_object(w);
}

static void put_message(server_reply *reply, const char *key) {
    pln_json_writer *w = &reply->out;
    const server_choice *choice = reply->choices;
    server_open_typed(w, key, "message");
    server_put_id(w, "id", "msg_", reply);
    pln_json_put_text(w, "role", "assistant");
    pln_json_put_text(w, "model", server_answering_name(reply->request));
    pln_json_open_array(w, "content");
    for (size_t i = 0; i < choice->block_count; i++)
        put_block(w, NULL, &choice->blocks[i]);
    pln_json_close_array(w);
    put_stop(w, choice);
    put_usage(reply);
    pln_json_close_object(w);
}

static void write_whole(server_reply *reply) {
    put_message(reply, NULL);
}

/* Streamed */

static void begin(server_reply *reply) {
    server_open_event(reply, "message_start");
    put_message(reply, "message");
    server_close_event(reply);
}

static pln_json_writer *open_event_in(server_reply *reply, const char *type,
                                      const server_block *block) {
    pln_json_writer *w = server_open_event(reply, type);
    server_put_count(w, "index", block->index);
    return w;
}

static void open_block(server_reply *reply, server_choice *choice, const server_block *block) {
    (void)choice;
    put_block(open_event_in(reply, "content_block_start", block), "content_block", block);
    server_close_event(reply);
}

static void extend_block(server_reply *reply, server_choice *choice, const server_block *block,
                         server_delta delta) {
    static const char *const words[][2] = {[SERVER_TEXT] = {"text_delta", "text"},
                                           [SERVER_REASONING] = {"thinking_delta", "thinking"},
                                           [SERVER_CALL] = {"input_json_delta", "partial_json"}};
    (void)choice;
    pln_json_writer *w = open_event_in(reply, "content_block_delta", block);
    server_open_typed(w, "delta", words[block->kind][0]);
    pln_json_put_string(w, words[block->kind][1], delta.text.data, delta.text.size);
    pln_json_close_object(w);
    server_close_event(reply);
}

static void close_block(server_reply *reply, server_choice *choice, const server_block *block) {
    (void)choice;
    open_event_in(reply, "content_block_stop", block);
    server_close_event(reply);
}

static void end(server_reply *reply) {
    pln_json_writer *w = server_open_event(reply, "message_delta");
    pln_json_open_object(w, "delta");
    put_stop(w, reply->choices);
    pln_json_close_object(w);
    put_usage(reply);
    server_close_event(reply);
    server_open_event(reply, "message_stop");
    server_close_event(reply);
}

static void fail(server_reply *reply, const server_error *error) {
    pln_json_put_between(&reply->out, "event: error\ndata: ");
    server_put_anthropic_error(&reply->out, error);
    pln_json_put_between(&reply->out, "\n\n");
}

static const server_streamer streamer = {begin,       open_block, extend_block,
                                         close_block, .end = end, .fail = fail};

const server_dialect server_messages = {server_read_messages, write_whole, &streamer};
