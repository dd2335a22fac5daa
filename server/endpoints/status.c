/* What the server says of itself: its models, its health and its metrics. */
#include "server/dialects/writing.h"
#include "server/endpoints/service.h"

#include <string.h>
#include <time.h>

enum { MAX_MODELS = 3 + PLN_MAX_ADAPTERS };

typedef struct listed_model {
    const char *name, *task;
    int max_tokens;
    bool takes_images;
} listed_model;

static size_t list_models(const server_service *s, listed_model models[MAX_MODELS]) {
    size_t count = 0;
    const server_model *m = &s->model;
    for (size_t i = 0; m->name && i <= m->info.adapter_count; i++)
        models[count++] =
            (listed_model){i ? m->info.adapters[i - 1] : m->name, m->chat ? "chat" : "completion",
                           m->info.context_length, m->info.image_token >= 0};
    if (s->embedder)
        models[count++] =
            (listed_model){s->embedder_name, "embedding", s->embedder_info.max_tokens, false};
    if (s->reranker)
        models[count++] =
            (listed_model){s->reranker_name, "rerank", s->reranker_info.max_tokens, false};
    return count;
}

/* Both dialects ask at one path, so an entry has the fields of both. */
static void put_model(const server_service *s, pln_json_writer *w, const listed_model *model) {
    char date[32] = "";
    struct tm fields;
    if (gmtime_r(&(time_t){(time_t)s->started}, &fields))
        (void)strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &fields);
    server_open_typed(w, NULL, "model");
    pln_json_put_text(w, "object", "model");
    pln_json_put_text(w, "id", model->name);
    pln_json_put_text(w, "display_name", model->name);
    pln_json_put_text(w, "owned_by", "planish");
    pln_json_put_text(w, "lifecycle", "active");
    pln_json_put_integer(w, "created", s->started);
    pln_json_put_text(w, "created_at", date);
    pln_json_put_integer(w, "max_model_len", model->max_tokens);
    pln_json_put_integer(w, "max_input_tokens", model->max_tokens);
    pln_json_put_text(w, "task", model->task);
    pln_json_put_bool(w, "takes_images", model->takes_images);
    pln_json_close_object(w);
}

void server_get_models(server_service *s, server_exchange *x) {
    listed_model models[MAX_MODELS];
    size_t count = list_models(s, models);
    pln_json_writer w = {0};
    pln_json_open_object(&w, NULL);
    pln_json_put_text(&w, "object", "list");
    pln_json_open_array(&w, "data");
    for (size_t i = 0; i < count; i++)
        put_model(s, &w, &models[i]);
    pln_json_close_array(&w);
    pln_json_put_bool(&w, "has_more", false);
    pln_json_close_object(&w);
    server_send_json(x, &w);
}

void server_get_model(server_service *s, server_exchange *x) {
    listed_model models[MAX_MODELS];
    for (size_t i = 0, count = list_models(s, models); i < count; i++) {
        if (strcmp(models[i].name, x->path + strlen("/v1/models/")) == 0) {
            pln_json_writer w = {0};
            put_model(s, &w, &models[i]);
            server_send_json(x, &w);
            return;
        }
    }
    server_fail(&x->error, 404, "model_not_found", "no such model is served here: see /v1/models");
}

void server_get_health(server_service *s, server_exchange *x) {
    static const char healthy[] = "{\"status\":\"ok\"}";
    if (s->engine && server_engine_check(s->engine))
        server_fail(&x->error, 503, NULL, "the engine has stopped");
    else
        server_send_static(x, "application/json", healthy, sizeof healthy - 1);
}

void server_get_metrics(server_service *s, server_exchange *x) {
    pln_scheduler_info info =
        s->engine ? server_engine_describe(s->engine) : (pln_scheduler_info){0};
    size_t connections = server_connection_count(&s->connections);
    pln_bytes text = {0};
    if (server_check(&x->error, server_write_metrics(&s->metrics, &info, connections, &text), NULL))
        server_send(x, 200, "text/plain; version=0.0.4; charset=utf-8", &text);
    pln_bytes_free(&text);
}
