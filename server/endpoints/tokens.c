/* The endpoints that need only the tokenizer and the template. */
#include "server/dialects/dialect.h"
#include "server/dialects/writing.h"
#include "server/endpoints/service.h"

#include <stdlib.h>

static void read_to_count(server_request *r) {
    r->only_counts = true;
    server_read_messages(r);
}

static void read_to_tokenize(server_request *r) {
    r->only_counts = true;
    server_read_tokenize(r);
}

void server_post_count_tokens(server_service *s, server_exchange *x) {
    server_request request;
    pln_json_writer w = {0};
    if (server_read_request(s, x, read_to_count, &request)) {
        pln_json_open_object(&w, NULL);
        server_put_count(&w, "input_tokens", request.prompts->length);
        pln_json_close_object(&w);
    }
    server_request_free(&request);
    server_send_json(x, &w);
}

static void put_tokens(pln_json_writer *w, const server_model *model, const server_prompt *prompt,
                       bool with_spellings) {
    pln_json_open_object(w, NULL);
    server_put_count(w, "count", prompt->length);
    pln_json_put_integer(w, "max_model_len", model->info.context_length);
    pln_json_open_array(w, "tokens");
    for (size_t i = 0; i < prompt->count; i++)
        pln_json_put_integer(w, NULL, prompt->ids[i]);
    pln_json_close_array(w);
    if (with_spellings) {
        pln_json_open_array(w, "token_strs");
        for (size_t i = 0; i < prompt->count; i++)
            server_put_token(w, NULL, server_token_bytes(model->tokenizer, prompt->ids[i]));
        pln_json_close_array(w);
    }
    pln_json_close_object(w);
}

void server_post_tokenize(server_service *s, server_exchange *x) {
    enum { BYTES_AN_ID = 8, BYTES_A_SPELLING = 16 };
    server_request request;
    pln_json_writer w = {0};
    if (server_read_request(s, x, read_to_tokenize, &request)) {
        bool with_spellings = pln_json_is_true(pln_json_get(x->fields.body, "return_token_strs"));
        size_t bytes = request.prompts->count * (BYTES_AN_ID + BYTES_A_SPELLING * with_spellings);
        if (server_hold(&x->allowance, bytes, &x->error))
            put_tokens(&w, &s->model, request.prompts, with_spellings);
    }
    server_request_free(&request);
    server_send_json(x, &w);
}

static void put_decoded(server_service *s, server_exchange *x, pln_json_writer *w) {
    server_fields *f = &x->fields;
    const pln_json *list = server_needed(f, f->body, "tokens", PLN_JSON_ARRAY);
    int32_t *ids = server_token_ids(f, list, "tokens", s->model.info.vocabulary);
    char *text = NULL;
    size_t size = 0;
    if (server_check_fields(s, x) &&
        server_check(&x->error,
                     pln_tokenizer_decode(s->model.tokenizer, ids, pln_json_length(list), NULL,
                                          &text, &size),
                     "tokens") &&
        server_hold(&x->allowance, size, &x->error)) {
        pln_json_open_object(w, NULL);
        pln_json_put_string(w, "prompt", text, size);
        pln_json_close_object(w);
    }
    pln_free(text);
    free(ids);
}

void server_post_detokenize(server_service *s, server_exchange *x) {
    pln_json_writer w = {0};
    server_enter(&s->reading_gate);
    if (server_parse(x) && server_check_model(s, x, s->model.name, "a MODEL"))
        put_decoded(s, x, &w);
    server_leave(&s->reading_gate);
    server_send_json(x, &w);
}
