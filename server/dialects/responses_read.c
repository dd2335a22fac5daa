/* The body of /v1/responses. The server keeps nothing, so `input` holds the whole conversation. */
#include "server/dialects/openai.h"

#include <string.h>

static void read_content(server_request *r, const pln_json *item, const char *key) {
    enum { INPUT_TEXT, OUTPUT_TEXT, REFUSAL, IMAGE };
    static const char *const types[] = {"input_text", "output_text", "refusal", "input_image",
                                        NULL};
    server_fields *f = r->fields;
    const pln_json *content = pln_json_get(item, key);
    if (!pln_json_is(content, PLN_JSON_ARRAY))
        server_add_text(&r->conversation, server_needed(f, item, key, PLN_JSON_STRING));
    for (size_t i = 0; i < pln_json_length(content) && !f->error->status; i++) {
        const pln_json *part = pln_json_at(content, i);
        int type = server_word(f, part, "type", types, INPUT_TEXT);
        if (type == IMAGE)
            server_add_image_url(&r->conversation, server_needed_text(f, part, "image_url"),
                                 "image_url");
        else
            server_add_text(
                &r->conversation,
                server_needed(f, part, type == REFUSAL ? "refusal" : "text", PLN_JSON_STRING));
    }
}

/* The assistant's reasoning, text and calls are items of their own here, and one turn to a model.
 */
static void join_assistant(server_conversation *c) {
    if (c->last.role != SERVER_ASSISTANT)
        server_begin_message(c, SERVER_ASSISTANT);
}

static void read_reasoning(server_request *r, const pln_json *item) {
    const pln_json *parts = pln_json_array(item, "content");
    if (!pln_json_length(parts))
        parts = pln_json_array(item, "summary");
    for (size_t i = 0; i < pln_json_length(parts); i++) {
        join_assistant(&r->conversation);
        server_add_reasoning(&r->conversation, pln_json_get(pln_json_at(parts, i), "text"));
    }
}

static void read_message(server_request *r, const pln_json *item) {
    server_role role = server_read_role(r, item);
    if (role == SERVER_TOOL)
        server_refuse(r->fields->error, "role", "a tool's result is a function_call_output item");
    if (role == SERVER_ASSISTANT)
        join_assistant(&r->conversation);
    else
        server_begin_message(&r->conversation, role);
    read_content(r, item, "content");
}

static void read_item(server_request *r, const pln_json *item) {
    enum { MESSAGE, REASONING, CALL, RESULT };
    static const char *const types[] = {"message", "reasoning", "function_call",
                                        "function_call_output", NULL};
    server_fields *f = r->fields;
    switch (server_word(f, item, "type", types, MESSAGE)) {
    case REASONING:
        read_reasoning(r, item);
        break;
    case CALL:
        join_assistant(&r->conversation);
        server_add_call(&r->conversation, server_needed_text(f, item, "call_id"),
                        server_needed_text(f, item, "name"), pln_json_get(item, "arguments"));
        break;
    case RESULT:
        server_begin_result(&r->conversation, server_needed_text(f, item, "call_id"));
        read_content(r, item, "output");
        break;
    default:
        read_message(r, item);
    }
}

static void read_conversation(server_request *r) {
    server_fields *f = r->fields;
    /* Nobody here could run a tool of another type, so the model is not told of it. */
    const pln_json *tools = server_field_of(f, f->body, "tools", PLN_JSON_ARRAY);
    for (size_t i = 0; i < pln_json_length(tools) && !f->error->status; i++) {
        const pln_json *tool = pln_json_at(tools, i);
        if (strcmp(server_needed_text(f, tool, "type"), "function") == 0)
            server_read_function(r, tool);
        else if (pln_json_get(tool, "name") && pln_json_get(tool, "parameters"))
            server_refuse(f->error, "tools",
                          "one with a name and parameters must have the type function");
    }
    server_read_tool_choice(r, NULL);
    server_end_tools(r);

    const pln_json *instructions = server_field_of(f, f->body, "instructions", PLN_JSON_STRING);
    if (pln_json_text_size(instructions)) {
        server_begin_message(&r->conversation, SERVER_SYSTEM);
        server_add_text(&r->conversation, instructions);
    }
    const pln_json *input = server_field(f, f->body, "input");
    if (!pln_json_is(input, PLN_JSON_ARRAY)) {
        server_begin_message(&r->conversation, SERVER_USER);
        read_content(r, f->body, "input");
    }
    for (size_t i = 0; i < pln_json_length(input) && !f->error->status; i++)
        read_item(r, pln_json_at(input, i));
}

static void read_logprobs(server_request *r) {
    server_fields *f = r->fields;
    const pln_json *include = server_field_of(f, f->body, "include", PLN_JSON_ARRAY);
    r->top_logprobs = (int)server_integer(f, f->body, "top_logprobs", 0, PLN_MAX_TOP_LOGPROBS, 0);
    r->logprobs = r->top_logprobs > 0;
    for (size_t i = 0; i < pln_json_length(include); i++)
        r->logprobs |= strcmp(server_item_text(f, pln_json_at(include, i), "include"),
                              "message.output_text.logprobs") == 0;
}

static void read_reasoning_settings(server_request *r) {
    server_fields *f = r->fields;
    const pln_json *reasoning = server_checked_object(f, "reasoning");
    server_read_effort(r, reasoning, "effort");
    server_word(f, reasoning, "context", (const char *const[]){"auto", NULL}, 0);
    server_word(f, reasoning, "mode", (const char *const[]){"standard", NULL}, 0);
    /* The reply has all of the reasoning, in place of any summary. */
    server_field(f, reasoning, "summary");
    server_field(f, reasoning, "generate_summary");
}

void server_read_responses(server_request *r) {
    static const char *const stateful[] = {"previous_response_id", "conversation", "prompt"};
    static const server_unsupported unsupported[] = {
        {"background", "false"}, {"truncation", "\"disabled\""}, {"context_management", "[]"}, {0}};
    server_fields *f = r->fields;
    for (size_t i = 0; i < sizeof stateful / sizeof *stateful; i++)
        if (server_field(f, f->body, stateful[i]))
            server_refuse(f->error, stateful[i],
                          "the server stores nothing: send the whole conversation as input");
    server_refuse_unsupported(f, unsupported);
    server_field(f, f->body, "max_tool_calls"); /* which counts only a server's own tools */
    server_read_openai_basics(r);
    r->max_tokens = (size_t)server_integer(f, f->body, "max_output_tokens", 1, INT64_MAX, 0);
    read_logprobs(r);

    const pln_json *text = server_checked_object(f, "text");
    server_word(f, text, "verbosity", (const char *const[]){"medium", NULL}, 0);
    server_read_format(r, server_field_of(f, text, "format", PLN_JSON_OBJECT), NULL, "text.format");
    read_reasoning_settings(r);
    r->variables = server_field_of(f, f->body, "chat_template_kwargs", PLN_JSON_OBJECT);
    read_conversation(r);
}
