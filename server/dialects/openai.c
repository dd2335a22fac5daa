#include "server/dialects/openai.h"

#include <stdlib.h>
#include <string.h>

/* Reading */

void server_read_openai_basics(server_request *r) {
    static const char *const harmless[] = {"model",
                                           "user",
                                           "metadata",
                                           "store",
                                           "service_tier",
                                           "prediction",
                                           "safety_identifier",
                                           "prompt_cache_key",
                                           "cache_prompt",
                                           "request_id",
                                           "client_metadata",
                                           "prompt_cache_retention",
                                           "stream_options",
                                           "cache_control",
                                           "prompt_cache_options",
                                           NULL};
    server_ignore(r->fields, harmless);
    server_read_sampling(r);
}

static void read_biases(server_request *r) {
    server_fields *f = r->fields;
    const pln_json *biases = server_field_of(f, f->body, "logit_bias", PLN_JSON_OBJECT);
    size_t count = pln_json_member_count(biases);
    if (count > SERVER_MAX_BIASES)
        server_refuse(f->error, "logit_bias", "there may be at most %d", SERVER_MAX_BIASES);
    r->biases = count ? server_allocate(f->error, count, sizeof *r->biases) : NULL;
    for (size_t i = 0; r->biases && i < count; i++) {
        const char *key = pln_json_key_at(biases, i);
        char *end;
        long token = strtol(key, &end, 10);
        double bias = pln_json_as_number(pln_json_at(biases, i));
        if (!*key || *end || token < 0 || token >= r->model->info.vocabulary)
            server_refuse(f->error, "logit_bias", "\"%.20s\" is no token id from 0 to %d", key,
                          r->model->info.vocabulary - 1);
        else if (!pln_json_is_number(pln_json_at(biases, i)) || bias < -100 || bias > 100)
            server_refuse(f->error, "logit_bias", "each must be a number from -100 to 100");
        else
            r->biases[r->bias_count++] = (pln_logit_bias){(int32_t)token, (float)bias};
    }
}

static void require_choice(server_request *r, const pln_json *list, const char *field) {
    size_t count = pln_json_length(list);
    const char **choices = (const char **)server_allocate(r->fields->error, count, sizeof *choices);
    for (size_t i = 0; choices && i < count; i++)
        choices[i] = server_item_text(r->fields, pln_json_at(list, i), field);
    if (!r->fields->error->status) {
        pln_grammar *grammar = NULL;
        pln_status made = pln_grammar_from_choices(choices, count, &grammar);
        server_require(r, made, grammar, field);
    }
    free((void *)choices);
}

/* OpenAI has no field for a regular expression or a list of choices. This is vLLM's. */
static void read_structured_outputs(server_request *r) {
    server_fields *f = r->fields;
    const char *field = "structured_outputs";
    const pln_json *outputs = server_field_of(f, f->body, field, PLN_JSON_OBJECT);
    for (size_t i = 0; i < pln_json_member_count(outputs) && !f->error->status; i++) {
        const char *kind = pln_json_key_at(outputs, i);
        const pln_json *value = pln_json_at(outputs, i);
        if (strcmp(kind, "json") == 0 && pln_json_is(value, PLN_JSON_OBJECT)) {
            server_require_json(r, value, field);
        } else if (strcmp(kind, "choice") == 0 && pln_json_is(value, PLN_JSON_ARRAY)) {
            require_choice(r, value, field);
        } else if (strcmp(kind, "regex") == 0 && pln_json_is(value, PLN_JSON_STRING)) {
            pln_grammar *grammar = NULL;
            pln_status made = pln_grammar_from_regex(pln_json_as_text(value),
                                                     pln_json_text_size(value), &grammar);
            server_require(r, made, grammar, field);
        } else if (value) {
            server_refuse(f->error, field,
                          "takes json (an object), regex (a string) or choice (a list), "
                          "and not this \"%.40s\"",
                          kind);
        }
    }
}

void server_read_completion_basics(server_request *r) {
    static const server_unsupported unsupported[] = {{"best_of", "1"},
                                                     {"min_tokens", "0"},
                                                     {"typical_p", "1"},
                                                     {"length_penalty", "1"},
                                                     {"stop_token_ids", "[]"},
                                                     {"use_beam_search", "false"},
                                                     {0}};
    server_fields *f = r->fields;
    server_read_openai_basics(r);
    server_refuse_unsupported(f, unsupported);
    r->n = (size_t)server_integer(f, f->body, "n", 1, SERVER_MAX_CHOICES, 1);
    const pln_json *options = server_field_of(f, f->body, "stream_options", PLN_JSON_OBJECT);
    r->streams_usage = server_flag(f, options, "include_usage", false);
    server_read_stops(r, "stop");
    read_biases(r);
    server_read_format(r, server_field_of(f, f->body, "response_format", PLN_JSON_OBJECT),
                       "json_schema", "response_format");
    read_structured_outputs(r);
}

void server_read_function(server_request *r, const pln_json *function) {
    server_fields *f = r->fields;
    server_add_tool(r, server_needed_text(f, function, "name"),
                    server_field_of(f, function, "description", PLN_JSON_STRING),
                    server_field_of(f, function, "parameters", PLN_JSON_OBJECT),
                    server_flag(f, function, "strict", false));
}

void server_read_tool_choice(server_request *r, const char *nest) {
    static const char *const words[] = {[PLN_TOOL_CHOICE_AUTO] = "auto",
                                        [PLN_TOOL_CHOICE_NONE] = "none",
                                        [PLN_TOOL_CHOICE_REQUIRED] = "required",
                                        NULL};
    server_fields *f = r->fields;
    r->single_call = !server_flag(f, f->body, "parallel_tool_calls", true);
    const pln_json *choice = server_field(f, f->body, "tool_choice");
    if (!pln_json_is(choice, PLN_JSON_OBJECT)) {
        r->tool_choice = (pln_tool_choice)server_word(f, f->body, "tool_choice", words, 0);
        return;
    }
    if (strcmp(server_needed_text(f, choice, "type"), "function") != 0)
        server_refuse(f->error, "tool_choice", "as an object, it must name a function");
    r->tool_choice = PLN_TOOL_CHOICE_REQUIRED;
    r->tool_name = server_needed_text(
        f, nest ? server_needed(f, choice, nest, PLN_JSON_OBJECT) : choice, "name");
}

void server_read_format(server_request *r, const pln_json *format, const char *nest,
                        const char *field) {
    enum { TEXT, OBJECT, SCHEMA };
    static const char *const types[] = {"text", "json_object", "json_schema", NULL};
    server_fields *f = r->fields;
    if (format)
        server_needed_text(f, format, "type");
    int type = server_word(f, format, "type", types, TEXT);
    if (type == OBJECT) /* llama.cpp's clients put a schema beside this type */
        server_require_json(r, server_field_of(f, format, "schema", PLN_JSON_OBJECT), field);
    if (type == SCHEMA) {
        format = nest ? server_needed(f, format, nest, PLN_JSON_OBJECT) : format;
        server_require_json(r, server_needed(f, format, "schema", PLN_JSON_OBJECT), field);
    }
}

void server_read_effort(server_request *r, const pln_json *object, const char *key) {
    static const char *const efforts[] = {"none", "minimal", "low", "medium",
                                          "high", "xhigh",   "max", NULL};
    /* Templates know three levels at most. */
    static const char *const levels[] = {"low", "low", "low", "medium", "high", "high", "high"};
    int effort = server_word(r->fields, object, key, efforts, -1);
    if (effort < 0)
        return;
    r->thinking = effort < 2 ? PLN_THINKING_OFF : PLN_THINKING_ON;
    r->reasoning_effort = levels[effort];
}

server_role server_read_role(server_request *r, const pln_json *message) {
    static const char *const words[] = {"user", "system", "developer", "assistant", "tool", NULL};
    static const server_role roles[] = {SERVER_USER, SERVER_SYSTEM, SERVER_SYSTEM, SERVER_ASSISTANT,
                                        SERVER_TOOL};
    server_needed_text(r->fields, message, "role");
    return roles[server_word(r->fields, message, "role", words, 0)];
}

/* Writing */

void server_put_completion_head(server_reply *reply, const char *object) {
    pln_json_writer *w = &reply->out;
    server_put_id(w, "id", server_is_chat(reply->request) ? "chatcmpl-" : "cmpl-", reply);
    pln_json_put_text(w, "object", object);
    pln_json_put_integer(w, "created", reply->created);
    pln_json_put_text(w, "model", server_answering_name(reply->request));
    pln_json_open_array(w, "choices");
}

void server_put_completion_usage(server_reply *reply) {
    pln_json_writer *w = &reply->out;
    server_usage usage = server_reply_usage(reply);
    pln_json_close_array(w);
    pln_json_open_object(w, "usage");
    server_put_count(w, "prompt_tokens", usage.prompt);
    server_put_count(w, "completion_tokens", usage.reply);
    server_put_count(w, "total_tokens", usage.prompt + usage.reply);
    pln_json_open_object(w, "prompt_tokens_details");
    server_put_count(w, "cached_tokens", usage.cached);
    pln_json_close_object(w);
    pln_json_open_object(w, "completion_tokens_details");
    server_put_count(w, "reasoning_tokens", usage.reasoning);
    pln_json_close_object(w);
    pln_json_close_object(w);
}

void server_put_finish_reason(pln_json_writer *w, const server_choice *choice, bool is_last) {
    const char *reason = server_was_cut_short(choice) ? "length"
                         : choice->call_count         ? "tool_calls"
                                                      : "stop";
    pln_json_put_text(w, "finish_reason", is_last ? reason : NULL);
}

void server_end_completion_stream(server_reply *reply, const char *object) {
    if (reply->request->streams_usage) {
        server_open_event(reply, NULL);
        server_put_completion_head(reply, object);
        server_put_completion_usage(reply);
        server_close_event(reply);
    }
    pln_json_put_between(&reply->out, "data: [DONE]\n\n");
}

void server_fail_completion_stream(server_reply *reply, const server_error *error) {
    pln_json_put_between(&reply->out, "data: ");
    server_put_openai_error(&reply->out, error);
    pln_json_put_between(&reply->out, "\n\n");
}
