/* /v1/rerank, as Cohere and Jina have it. */
#include "server/dialects/writing.h"
#include "server/endpoints/encoding.h"

#include "common/arithmetic.h"

#include <math.h>
#include <stdlib.h>

/* A document is a text, or an object that has one. */
static const pln_json *text_at(const server_encoding *e, size_t index) {
    const pln_json *document = server_input_at(e->list, index);
    return pln_json_is(document, PLN_JSON_OBJECT) ? pln_json_get(document, "text") : document;
}

static pln_status score(server_encoding *e, size_t count, float *logits) {
    server_fields *f = &e->exchange->fields;
    const char *texts[SERVER_TEXTS_A_TURN];
    for (size_t i = 0; i < count; i++)
        texts[i] = server_item_text(f, text_at(e, e->options.texts_before + i), e->field);
    if (f->error->status)
        return PLN_OK;
    return pln_reranker_score(e->service->reranker, pln_json_string(f->body, "query"), texts, count,
                              &e->options, logits);
}

typedef struct ranked {
    float logit;
    size_t index;
} ranked;

static int best_first(const void *a, const void *b) {
    const ranked *x = a, *y = b;
    if (x->logit != y->logit)
        return x->logit > y->logit ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

static void put_results(const server_encoding *e, pln_json_writer *w, size_t most,
                        bool with_texts) {
    ranked order[SERVER_MAX_TEXTS];
    for (size_t i = 0; i < e->count; i++)
        order[i] = (ranked){e->results[i], i};
    qsort(order, e->count, sizeof *order, best_first);
    pln_json_open_array(w, "results");
    for (size_t i = 0; i < pln_min(most, e->count); i++) {
        pln_json_open_object(w, NULL);
        server_put_count(w, "index", order[i].index);
        pln_json_put_double(w, "relevance_score", 1 / (1 + exp(-(double)order[i].logit)));
        if (with_texts) {
            pln_json_open_object(w, "document");
            pln_json_put_value(w, "text", text_at(e, order[i].index));
            pln_json_close_object(w);
        }
        pln_json_close_object(w);
    }
    pln_json_close_array(w);
}

void server_post_rerank(server_service *s, server_exchange *x) {
    server_encoding e = {s, x, .field = "documents"};
    server_fields *f = &x->fields;
    if (!server_read_encoding(&e, s->reranker_name, "--reranker"))
        return;
    server_needed_text(f, f->body, "query");
    int64_t most = server_integer(f, f->body, "top_n", 1, INT32_MAX, INT32_MAX);
    bool with_texts = server_flag(f, f->body, "return_documents", true);
    pln_json_writer w = {0};
    if (server_encode(&e, &s->reranker_gate, 1, score)) {
        pln_json_open_object(&w, NULL);
        pln_json_put_text(&w, "model", s->reranker_name);
        put_results(&e, &w, (size_t)most, with_texts);
        server_put_encoding_usage(&e, &w);
        pln_json_close_object(&w);
    }
    free(e.results);
    server_send_json(x, &w);
}
