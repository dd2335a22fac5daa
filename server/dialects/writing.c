#include "server/dialects/writing.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

/* Errors */

static const char *error_type(int status, const char *for_servers) {
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 429:
        return "rate_limit_error";
    default:
        return status < 500 ? "invalid_request_error" : for_servers;
    }
}

void server_put_openai_error(pln_json_writer *w, const server_error *error) {
    pln_json_open_object(w, NULL);
    pln_json_open_object(w, "error");
    pln_json_put_text(w, "message", error->message);
    pln_json_put_text(w, "type", error_type(error->status, "server_error"));
    pln_json_put_text(w, "param", error->field[0] ? error->field : NULL);
    pln_json_put_text(w, "code", error->code);
    pln_json_close_object(w);
    pln_json_close_object(w);
}

void server_put_anthropic_error(pln_json_writer *w, const server_error *error) {
    const char *for_servers = error->status == 503 ? "overloaded_error" : "api_error";
    server_open_typed(w, NULL, "error");
    server_open_typed(w, "error",
                      error->status == 413 ? "request_too_large"
                                           : error_type(error->status, for_servers));
    pln_json_put_text(w, "message", error->message);
    pln_json_close_object(w);
    pln_json_close_object(w);
}

/* Events and ids */

void server_open_typed(pln_json_writer *w, const char *key, const char *type) {
    pln_json_open_object(w, key);
    pln_json_put_text(w, "type", type);
}

pln_json_writer *server_open_event(server_reply *reply, const char *type) {
    pln_json_writer *w = &reply->out;
    if (type) {
        pln_json_put_between(w, "event: ");
        pln_json_put_between(w, type);
        pln_json_put_between(w, "\ndata: ");
        server_open_typed(w, NULL, type);
    } else {
        pln_json_put_between(w, "data: ");
        pln_json_open_object(w, NULL);
    }
    return w;
}

void server_close_event(server_reply *reply) {
    pln_json_close_object(&reply->out);
    pln_json_put_between(&reply->out, "\n\n");
    reply->events_written++;
}

void server_put_id(pln_json_writer *w, const char *key, const char *prefix,
                   const server_reply *reply) {
    pln_json_open_string(w, key);
    pln_json_put_characters(w, prefix, strlen(prefix));
    pln_json_put_characters(w, reply->id, SERVER_ID_LETTERS);
    pln_json_close_string(w);
}

/* Tokens and their scores */

pln_json_text server_token_bytes(const pln_tokenizer *tokenizer, int32_t token) {
    pln_json_text text;
    if (pln_tokenizer_bytes(tokenizer, token, &text.data, &text.size) != PLN_OK)
        return (pln_json_text){"", 0};
    return text;
}

static bool is_utf8(pln_json_text text) {
    utf8proc_ssize_t size = 0;
    for (size_t at = 0; at < text.size && size >= 0; at += (size_t)size) {
        int32_t character;
        size = utf8proc_iterate((const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.size - at),
                                &character);
    }
    return size >= 0;
}

void server_put_token_characters(pln_json_writer *w, pln_json_text token) {
    if (is_utf8(token)) {
        pln_json_put_characters(w, token.data, token.size);
        return;
    }
    pln_json_put_characters(w, "bytes:", 6);
    for (size_t i = 0; i < token.size; i++) {
        char spelled[8];
        (void)snprintf(spelled, sizeof spelled, "\\x%02x", (uint8_t)token.data[i]);
        pln_json_put_characters(w, spelled, 4);
    }
}

void server_put_token(pln_json_writer *w, const char *key, pln_json_text token) {
    pln_json_open_string(w, key);
    server_put_token_characters(w, token);
    pln_json_close_string(w);
}

void server_put_logprob(pln_json_writer *w, const char *key, float logprob) {
    pln_json_put_float(w, key, isinf(logprob) ? -9999 : logprob);
}

/* Leaves the object open. */
static void open_score(server_reply *reply, pln_logprob score) {
    pln_json_writer *w = &reply->out;
    pln_json_text token = server_token_bytes(reply->request->model->tokenizer, score.token);
    pln_json_open_object(w, NULL);
    server_put_token(w, "token", token);
    server_put_logprob(w, "logprob", score.logprob);
    pln_json_open_array(w, "bytes");
    for (size_t i = 0; i < token.size; i++)
        pln_json_put_integer(w, NULL, (uint8_t)token.data[i]);
    pln_json_close_array(w);
}

void server_put_scores(server_reply *reply, const char *key, const server_choice *choice,
                       server_range range) {
    pln_json_writer *w = &reply->out;
    pln_json_open_array(w, key);
    for (size_t i = range.begin; i < range.end; i++) {
        const pln_logprob *row = server_scores_at(reply, choice, i);
        open_score(reply, row[0]);
        pln_json_open_array(w, "top_logprobs");
        for (int k = 1; k <= reply->request->top_logprobs && row[k].token >= 0; k++) {
            open_score(reply, row[k]);
            pln_json_close_object(w);
        }
        pln_json_close_array(w);
        pln_json_close_object(w);
    }
    pln_json_close_array(w);
}
