#include "server/endpoints/encoding.h"

#include "common/arithmetic.h"
#include "server/dialects/writing.h"

enum { BYTES_A_RESULT = 20 }; /* as it is kept and then as JSON */

bool server_read_encoding(server_encoding *e, const char *name, const char *option) {
    static const char *const words[] = {"refuse", "truncate", "split", NULL};
    static const pln_long_texts ways[] = {PLN_LONG_REFUSE, PLN_LONG_TRUNCATE, PLN_LONG_SPLIT};
    server_fields *f = &e->exchange->fields;
    server_enter(&e->service->reading_gate);
    bool is_parsed = server_parse(e->exchange);
    server_leave(&e->service->reading_gate);
    if (!is_parsed || !server_check_model(e->service, e->exchange, name, option))
        return false;

    server_field(f, f->body, "user");
    e->list = server_field(f, f->body, e->field);
    e->count = server_input_count(e->list);
    if (e->count == 0 || e->count > SERVER_MAX_TEXTS)
        server_refuse(f->error, e->field, "must be from 1 to %d texts", SERVER_MAX_TEXTS);
    e->options.prompt_name = server_text(f, f->body, "prompt_name");
    int way = server_word(f, f->body, "long_texts", words, -1);
    e->options.long_texts = way < 0 ? PLN_LONG_DEFAULT : ways[way];
    return !f->error->status;
}

bool server_encode(server_encoding *e, server_gate *gate, size_t width, server_turn *turn) {
    server_exchange *x = e->exchange;
    if (server_check_fields(e->service, x))
        server_hold(&x->allowance, e->count * width * BYTES_A_RESULT, &x->error);
    e->results = server_allocate(&x->error, e->count * width, sizeof *e->results);
    for (size_t first = 0; first < e->count && !x->error.status; first += SERVER_TEXTS_A_TURN) {
        size_t count = pln_min(e->count - first, SERVER_TEXTS_A_TURN);
        size_t lengths[SERVER_TEXTS_A_TURN] = {0};
        e->options.texts_before = first;
        e->options.token_counts = lengths;
        server_enter(gate);
        if (server_check_client(x))
            server_check(&x->error, turn(e, count, e->results + first * width), e->field);
        server_leave(gate);
        e->options.token_counts = NULL;
        for (size_t i = 0; i < count; i++)
            e->tokens += lengths[i];
    }
    x->prompt_tokens = e->tokens;
    return e->results && !x->error.status;
}

void server_put_encoding_usage(const server_encoding *e, pln_json_writer *w) {
    pln_json_open_object(w, "usage");
    server_put_count(w, "prompt_tokens", e->tokens);
    server_put_count(w, "total_tokens", e->tokens);
    pln_json_close_object(w);
}
