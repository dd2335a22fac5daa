/* The body of Anthropic's /v1/messages, and of its count_tokens. */
#include "server/dialects/dialect.h"

#include <string.h>

/* Claude Code opens its system prompt with a line for Anthropic's accounts that differs in every
 * request, so that nothing after it would ever come from the prefix cache. */
#define BILLING_LINE "x-anthropic-billing-header:"

static bool is_billing_line(const pln_json *text) {
    const char *line = pln_json_as_text(text);
    return line && strncmp(line, BILLING_LINE, strlen(BILLING_LINE)) == 0 &&
           strcspn(line, "\n") + 1 >= pln_json_text_size(text);
}

static void read_system(server_request *r) {
    server_fields *f = r->fields;
    const pln_json *system = server_field(f, f->body, "system");
    bool is_list = pln_json_is(system, PLN_JSON_ARRAY), has_begun = false;
    for (size_t i = 0; i < (is_list ? pln_json_length(system) : 1); i++) {
        const pln_json *text =
            is_list ? server_needed(f, pln_json_at(system, i), "text", PLN_JSON_STRING)
                    : server_field_of(f, f->body, "system", PLN_JSON_STRING);
        if (!pln_json_text_size(text) || is_billing_line(text))
            continue;
        if (!has_begun)
            server_begin_message(&r->conversation, SERVER_SYSTEM);
        has_begun = true;
        server_add_text(&r->conversation, text);
    }
}

enum { TEXT, IMAGE, TOOL_USE, TOOL_RESULT, THINKING, REDACTED_THINKING };

static void read_text_or_image(server_request *r, const pln_json *block) {
    server_fields *f = r->fields;
    if (server_word(f, block, "type", (const char *const[]){"text", "image", NULL}, TEXT) == TEXT) {
        server_add_text(&r->conversation, server_needed(f, block, "text", PLN_JSON_STRING));
        return;
    }
    const pln_json *source = server_needed(f, block, "source", PLN_JSON_OBJECT);
    if (server_word(f, source, "type", (const char *const[]){"base64", "url", NULL}, 0) == 0)
        server_add_image(&r->conversation, server_needed_text(f, source, "data"), "source");
    else
        server_add_image_url(&r->conversation, server_needed_text(f, source, "url"), "source.url");
}

static void read_result(server_request *r, const pln_json *block) {
    server_fields *f = r->fields;
    server_conversation *c = &r->conversation;
    server_begin_result(c, server_needed_text(f, block, "tool_use_id"));
    if (server_flag(f, block, "is_error", false)) /* templates have no place for the flag */
        server_check(f->error,
                     pln_bytes_append_text(&c->last.text, c->last.text.size ? " Error:" : "Error:"),
                     NULL);
    const pln_json *content = pln_json_get(block, "content");
    if (!pln_json_is(content, PLN_JSON_ARRAY))
        server_add_text(c, server_field_of(f, block, "content", PLN_JSON_STRING));
    for (size_t i = 0; i < pln_json_length(content) && !f->error->status; i++)
        read_text_or_image(r, pln_json_at(content, i));
}

/* Neighbours of one role are one turn in this dialect. */
static void join(server_conversation *c, server_role role) {
    if (c->last.role != role)
        server_begin_message(c, role);
}

static void read_block(server_request *r, const pln_json *block, server_role role) {
    static const char *const types[] = {
        "text", "image", "tool_use", "tool_result", "thinking", "redacted_thinking", NULL};
    server_fields *f = r->fields;
    server_conversation *c = &r->conversation;
    int type = server_word(f, block, "type", types, TEXT);
    if (type == TOOL_RESULT) {
        read_result(r, block);
        return;
    }
    join(c, role);
    if (type == TOOL_USE)
        server_add_call(c, server_needed_text(f, block, "id"), server_needed_text(f, block, "name"),
                        server_needed(f, block, "input", PLN_JSON_OBJECT));
    else if (type == THINKING)
        server_add_reasoning(c, server_needed(f, block, "thinking", PLN_JSON_STRING));
    else if (type != REDACTED_THINKING) /* which only the model that wrote it can read */
        read_text_or_image(r, block);
}

static void read_message(server_request *r, const pln_json *message) {
    static const char *const words[] = {"user", "assistant", "system", NULL};
    static const server_role roles[] = {SERVER_USER, SERVER_ASSISTANT, SERVER_SYSTEM};
    server_fields *f = r->fields;
    server_needed_text(f, message, "role");
    server_role role = roles[server_word(f, message, "role", words, 0)];
    const pln_json *content = pln_json_get(message, "content");
    if (!pln_json_is(content, PLN_JSON_ARRAY)) {
        join(&r->conversation, role);
        server_add_text(&r->conversation, server_needed(f, message, "content", PLN_JSON_STRING));
    }
    for (size_t i = 0; i < pln_json_length(content) && !f->error->status; i++)
        read_block(r, pln_json_at(content, i), role);
}

/* Without its type, the rest of such an object would go unheeded. */
static const pln_json *typed_field(server_fields *f, const char *key) {
    const pln_json *object = server_checked_object(f, key);
    if (object && !pln_json_get(object, "type"))
        server_refuse(f->error, key, "it needs a type");
    return object;
}

static void read_tools(server_request *r) {
    enum { AUTO, NONE, ANY, TOOL };
    static const char *const choices[] = {"auto", "none", "any", "tool", NULL};
    server_fields *f = r->fields;
    const pln_json *tools = server_field_of(f, f->body, "tools", PLN_JSON_ARRAY);
    for (size_t i = 0; i < pln_json_length(tools) && !f->error->status; i++) {
        const pln_json *tool = pln_json_at(tools, i);
        const char *type = server_text(f, tool, "type");
        if (!type || strcmp(type, "custom") == 0) /* the others are built into Claude */
            server_add_tool(r, server_needed_text(f, tool, "name"),
                            server_field_of(f, tool, "description", PLN_JSON_STRING),
                            server_needed(f, tool, "input_schema", PLN_JSON_OBJECT),
                            server_flag(f, tool, "strict", false));
        else if (pln_json_get(tool, "input_schema"))
            server_refuse(f->error, "tools",
                          "one with an input_schema must have the type custom, or none");
    }

    const pln_json *choice = typed_field(f, "tool_choice");
    int type = server_word(f, choice, "type", choices, AUTO);
    r->tool_choice = type == AUTO   ? PLN_TOOL_CHOICE_AUTO
                     : type == NONE ? PLN_TOOL_CHOICE_NONE
                                    : PLN_TOOL_CHOICE_REQUIRED;
    r->tool_name = type == TOOL ? server_needed_text(f, choice, "name") : NULL;
    r->single_call = server_flag(f, choice, "disable_parallel_tool_use", false);
    server_end_tools(r);
}

/* A client that does not ask for thinking expects the first block to be the answer. */
static void read_thinking(server_request *r, const pln_json *output) {
    static const char *const types[] = {"disabled", "enabled", "adaptive", "between_tools", NULL};
    static const char *const efforts[] = {"low", "medium", "high", "xhigh", "max", NULL};
    server_fields *f = r->fields;
    const pln_json *thinking = typed_field(f, "thinking");
    r->thinking = server_word(f, thinking, "type", types, 0) ? PLN_THINKING_ON : PLN_THINKING_OFF;
    /* These concern how reasoning is shown and signed, and not what is answered. */
    server_field(f, thinking, "display");
    server_field(f, thinking, "block_binding");
    size_t budget = (size_t)server_integer(f, thinking, "budget_tokens", 1, INT64_MAX, 0);
    /* One that cannot be reached needs no mask at each step. */
    if (budget < r->max_tokens && budget < (size_t)r->model->info.context_length)
        r->max_reasoning_tokens = budget;
    int effort = server_word(f, output, "effort", efforts, -1);
    if (effort >= 0)
        r->reasoning_effort = efforts[effort < 2 ? effort : 2];
}

void server_read_messages(server_request *r) {
    /* context_management allows a server to drop old turns, and this one never does. */
    static const char *const harmless[] = {
        "model", "metadata",    "service_tier",       "cache_control",   "inference_geo",
        "speed", "diagnostics", "context_management", "user_profile_id", "workspace_id",
        NULL};
    static const server_unsupported unsupported[] = {
        {"container", "null"}, {"mcp_servers", "[]"}, {0}};
    server_fields *f = r->fields;
    server_ignore(f, harmless);
    server_refuse_unsupported(f, unsupported);
    server_read_sampling(r);
    server_read_stops(r, "stop_sequences");
    r->max_tokens = (size_t)server_integer(f, f->body, "max_tokens", 1, INT64_MAX, INT64_MAX);

    const pln_json *output = server_checked_object(f, "output_config");
    const pln_json *format = server_field_of(f, output, "format", PLN_JSON_OBJECT);
    if (!format)
        format = server_field_of(f, f->body, "output_format", PLN_JSON_OBJECT);
    if (format)
        server_require_json(r, server_needed(f, format, "schema", PLN_JSON_OBJECT),
                            "output_config.format");
    read_thinking(r, output);
    read_tools(r);

    read_system(r);
    const pln_json *messages = server_needed(f, f->body, "messages", PLN_JSON_ARRAY);
    for (size_t i = 0; i < pln_json_length(messages) && !f->error->status; i++)
        read_message(r, pln_json_at(messages, i));
    const server_message *last = &r->conversation.last;
    r->continues_last_message = last->role == SERVER_ASSISTANT && !last->calls.depth;
}
