/* The body of /v1/chat/completions. */
#include "server/dialects/openai.h"

#include <string.h>

static void read_part(server_request *r, const pln_json *part) {
    enum { TEXT, REFUSAL, IMAGE };
    static const char *const types[] = {"text", "refusal", "image_url", NULL};
    server_fields *f = r->fields;
    int type = server_word(f, part, "type", types, TEXT);
    if (type != IMAGE) {
        server_add_text(&r->conversation, server_needed(f, part, types[type], PLN_JSON_STRING));
        return;
    }
    const pln_json *image = pln_json_object(part, "image_url");
    const char *url =
        image ? server_needed_text(f, image, "url") : server_needed_text(f, part, "image_url");
    server_add_image_url(&r->conversation, url, "image_url");
}

static void read_call(server_request *r, const pln_json *call) {
    server_fields *f = r->fields;
    const pln_json *function = server_needed(f, call, "function", PLN_JSON_OBJECT);
    server_add_call(&r->conversation, server_needed_text(f, call, "id"),
                    server_needed_text(f, function, "name"), pln_json_get(function, "arguments"));
}

static void read_message(server_request *r, const pln_json *message) {
    server_fields *f = r->fields;
    server_conversation *c = &r->conversation;
    server_role role = server_read_role(r, message);
    if (role == SERVER_TOOL)
        server_begin_result(c, server_needed_text(f, message, "tool_call_id"));
    else
        server_begin_message(c, role);
    const char *name = server_text(f, message, "name");
    c->last.name = name ? name : c->last.name;

    const pln_json *content = pln_json_get(message, "content");
    if (pln_json_is(content, PLN_JSON_STRING))
        server_add_text(c, content);
    else if (!pln_json_is(content, PLN_JSON_ARRAY) && (content || role != SERVER_ASSISTANT))
        server_refuse(f->error, "content", "must be a string or a list of parts");
    for (size_t i = 0; i < pln_json_length(content) && !f->error->status; i++)
        read_part(r, pln_json_at(content, i));

    const pln_json *reasoning = server_field_of(f, message, "reasoning_content", PLN_JSON_STRING);
    server_add_reasoning(c, reasoning ? reasoning : pln_json_get(message, "reasoning"));
    const pln_json *calls = server_field_of(f, message, "tool_calls", PLN_JSON_ARRAY);
    for (size_t i = 0; i < pln_json_length(calls) && !f->error->status; i++)
        read_call(r, pln_json_at(calls, i));
    if (pln_json_get(message, "function_call"))
        server_refuse(f->error, "function_call", "this is not supported: use tool_calls");
}

static void read_conversation(server_request *r) {
    server_fields *f = r->fields;
    /* Nobody here could run a tool of another type, so the model is not told of it. */
    const pln_json *tools = server_field_of(f, f->body, "tools", PLN_JSON_ARRAY);
    for (size_t i = 0; i < pln_json_length(tools) && !f->error->status; i++) {
        const pln_json *tool = pln_json_at(tools, i);
        if (strcmp(server_needed_text(f, tool, "type"), "function") == 0)
            server_read_function(r, server_needed(f, tool, "function", PLN_JSON_OBJECT));
        else if (pln_json_get(tool, "function"))
            server_refuse(f->error, "tools", "one with a function must have the type function");
    }
    server_read_tool_choice(r, "function");
    server_end_tools(r);

    const pln_json *messages = server_needed(f, f->body, "messages", PLN_JSON_ARRAY);
    for (size_t i = 0; i < pln_json_length(messages) && !f->error->status; i++)
        read_message(r, pln_json_at(messages, i));

    server_read_effort(r, f->body, "reasoning_effort");
    r->variables = server_field_of(f, f->body, "chat_template_kwargs", PLN_JSON_OBJECT);
    r->continues_last_message = server_flag(f, f->body, "continue_final_message", false);
    r->no_generation_prompt =
        !server_flag(f, f->body, "add_generation_prompt", true) && !r->continues_last_message;
}

void server_read_chat(server_request *r) {
    static const server_unsupported unsupported[] = {{"modalities", "[\"text\"]"},
                                                     {"verbosity", "\"medium\""},
                                                     {"functions", "[]"},
                                                     {"function_call", "\"none\""},
                                                     {"audio", "null"},
                                                     {"web_search_options", "null"},
                                                     {"echo", "false"},
                                                     {0}};
    server_fields *f = r->fields;
    server_refuse_unsupported(f, unsupported);
    server_read_completion_basics(r);
    int64_t older = server_integer(f, f->body, "max_tokens", 1, INT64_MAX, 0);
    r->max_tokens =
        (size_t)server_integer(f, f->body, "max_completion_tokens", 1, INT64_MAX, older);
    r->top_logprobs = (int)server_integer(f, f->body, "top_logprobs", 0, PLN_MAX_TOP_LOGPROBS, 0);
    r->logprobs = server_flag(f, f->body, "logprobs", false) || r->top_logprobs;
    read_conversation(r);
}

void server_read_tokenize(server_request *r) {
    server_fields *f = r->fields;
    server_flag(f, f->body, "return_token_strs", false); /* which the endpoint reads */
    if (pln_json_get(f->body, "messages")) {
        read_conversation(r);
        return;
    }
    r->inputs = server_field_of(f, f->body, "content", PLN_JSON_STRING);
    if (!r->inputs)
        r->inputs = server_needed(f, f->body, "prompt", PLN_JSON_STRING);
    r->is_bare = !server_flag(f, f->body, "add_special_tokens", true);
}
