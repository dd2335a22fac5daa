#include "server/request/request.h"

#include <stdlib.h>
#include <string.h>

void server_request_start(server_request *r, server_fields *fields, const server_model *model,
                          uint64_t seed) {
    *r = (server_request){.fields = fields,
                          .model = model,
                          .conversation = {.fields = fields, .model = model},
                          .thinking = model->thinking,
                          .n = 1,
                          .sampling = model->info.sampling,
                          .seed = seed};
}

void server_request_free(server_request *r) {
    for (size_t i = 0; i < r->prompt_count; i++) {
        free(r->prompts[i].given);
        pln_free(r->prompts[i].encoded);
        pln_free(r->prompts[i].decoded);
    }
    free(r->prompts);
    free(r->biases);
    pln_grammar_free(r->answer);
    pln_bytes_free(&r->tools.text);
    server_free_conversation(&r->conversation);
}

static void read_filters(server_fields *f, pln_sampling *s) {
    int64_t top_k = server_integer(f, f->body, "top_k", -1, INT32_MAX, INT64_MIN);
    double top_p = server_number(f, f->body, "top_p", 0, 1, -1);
    double min_p = server_number(f, f->body, "min_p", 0, 1, -1);
    if (top_k != INT64_MIN)
        s->top_k = top_k < 0 ? 0 : (int)top_k;
    s->top_p = top_p < 0 ? s->top_p : (float)top_p;
    s->min_p = min_p < 0 ? s->min_p : (float)min_p;
    if (top_p >= 0 && s->top_p == 0) /* the likeliest token is always kept */
        s->top_k = 1;
    /* To narrow the choice is to ask for one, even from a model whose default is greedy. */
    if (s->temperature == 0 && (top_k > 0 || (top_p > 0 && top_p < 1) || min_p > 0))
        s->temperature = 1;
}

void server_read_sampling(server_request *r) {
    server_fields *f = r->fields;
    pln_sampling *s = &r->sampling;
    read_filters(f, s);
    if (server_field(f, f->body, "temperature"))
        s->refusal = NULL;
    s->temperature = (float)server_number(f, f->body, "temperature", 0, 100, s->temperature);
    s->presence_penalty = (float)server_number(f, f->body, "presence_penalty", -2, 2, 0);
    s->frequency_penalty = (float)server_number(f, f->body, "frequency_penalty", -2, 2, 0);
    s->repeat_penalty =
        (float)server_number(f, f->body, "repetition_penalty", 0.01, 100, s->repeat_penalty);

    /* Clients of other servers ask for a random seed with -1. */
    int64_t seed = server_integer(f, f->body, "seed", INT64_MIN, INT64_MAX, -1);
    if (pln_json_is_saturated(pln_json_get(f->body, "seed")))
        server_refuse(f->error, "seed", "must fit a signed 64-bit integer");
    r->seed = seed == -1 ? r->seed : (uint64_t)seed;
    r->ignore_end = server_flag(f, f->body, "ignore_eos", false);
    r->cache_salt = server_text(f, f->body, "cache_salt");
    r->streams = server_flag(f, f->body, "stream", false);
}

void server_read_stops(server_request *r, const char *key) {
    server_fields *f = r->fields;
    const pln_json *stops = server_field(f, f->body, key);
    if (server_input_count(stops) > SERVER_MAX_STOPS)
        server_refuse(f->error, key, "there may be at most %d", SERVER_MAX_STOPS);
    for (size_t i = 0; i < server_input_count(stops) && !f->error->status; i++) {
        const char *stop = server_item_text(f, server_input_at(stops, i), key);
        if (strlen(stop) > SERVER_MAX_STOP_BYTES)
            server_refuse(f->error, key, "each may have at most %d bytes", SERVER_MAX_STOP_BYTES);
        if (*stop)
            r->stop[r->stop_count++] = stop;
    }
}

void server_add_tool(server_request *r, const char *name, const pln_json *description,
                     const pln_json *parameters, bool strict) {
    static const char no_parameters[] = "{\"type\":\"object\",\"properties\":{}}";
    pln_json_writer *w = &r->tools;
    if (r->tool_count++ == 0)
        pln_json_open_array(w, NULL);
    pln_json_open_object(w, NULL);
    pln_json_put_text(w, "type", "function");
    pln_json_open_object(w, "function");
    pln_json_put_text(w, "name", name);
    /* Templates join these two to other text without asking whether they are there. */
    pln_json_put_string(w, "description", pln_json_as_text(description),
                        pln_json_text_size(description));
    if (parameters)
        pln_json_put_value(w, "parameters", parameters);
    else
        pln_json_put_written(w, "parameters", no_parameters, sizeof no_parameters - 1);
    if (strict)
        pln_json_put_bool(w, "strict", true);
    pln_json_close_object(w);
    pln_json_close_object(w);
    if (r->tool_count > SERVER_MAX_TOOLS || w->text.size > SERVER_MAX_SCHEMA_BYTES)
        server_refuse(r->fields->error, "tools", "there may be at most %d, of %d MiB together",
                      SERVER_MAX_TOOLS, SERVER_MAX_SCHEMA_BYTES >> 20);
}

/* For a template that has no tools. The grammar then makes the model write a call as plain JSON. */
static void describe_tools_in_words(server_request *r) {
    server_error *error = r->fields->error;
    if (r->tool_choice != PLN_TOOL_CHOICE_REQUIRED || error->status)
        return;
    server_begin_message(&r->conversation, SERVER_SYSTEM);
    server_check(error,
                 pln_bytes_printf(&r->conversation.last.text,
                                  "Reply with a call to one of these tools, as "
                                  "{\"name\": ..., \"arguments\": {...}}:\n%s",
                                  r->tools.text.data),
                 NULL);
}

void server_end_tools(server_request *r) {
    if (!r->tool_count)
        return;
    pln_json_close_array(&r->tools);
    if (server_check(r->fields->error, r->tools.status, NULL) && r->model->chat &&
        !r->model->turns.tools)
        describe_tools_in_words(r);
}

void server_require(server_request *r, pln_status made, pln_grammar *grammar, const char *field) {
    server_check(r->fields->error, made, field);
    if (r->answer)
        server_refuse(r->fields->error, field, "the answer has a format already");
    pln_grammar_free(r->answer);
    r->answer = grammar;
}

void server_require_json(server_request *r, const pln_json *schema, const char *field) {
    server_error *error = r->fields->error;
    pln_bytes text = {0};
    server_check(error,
                 schema ? pln_json_write(schema, NULL, &text)
                        : pln_bytes_append_text(&text, "{\"type\":\"object\"}"),
                 field);
    if (text.size > SERVER_MAX_SCHEMA_BYTES)
        server_refuse(error, field, "a schema may have at most %d MiB",
                      SERVER_MAX_SCHEMA_BYTES >> 20);
    if (!error->status) {
        pln_grammar *grammar = NULL;
        pln_status made = pln_grammar_from_schema(text.data, text.size, &grammar);
        server_require(r, made, grammar, field);
    }
    pln_bytes_free(&text);
}
