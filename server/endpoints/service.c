#include "server/endpoints/service.h"

#include "server/reply/reply.h"
#include "server/request/prompt.h"

#include <string.h>

bool server_parse(server_exchange *x) {
    bool is_parsed = server_parse_body(&x->fields, x->body.data, x->body.size);
    pln_bytes_free(&x->body);
    return is_parsed;
}

bool server_check_fields(const server_service *s, server_exchange *x) {
    return server_refuse_unknown(&x->fields, s->ignored_fields, s->ignored_field_count);
}

bool server_check_model(const server_service *s, server_exchange *x, const char *name,
                        const char *option) {
    if (!name)
        return server_fail(&x->error, 404, "model_not_found",
                           "no such model is served here: start the server with %s", option);
    const char *asked = server_text(&x->fields, x->fields.body, "model");
    const char *served[] = {s->model.name, s->embedder_name, s->reranker_name};
    for (size_t i = 0; asked && i < sizeof served / sizeof *served; i++)
        if (served[i] && strcmp(asked, served[i]) == 0 && strcmp(asked, name) != 0)
            server_refuse(&x->error, "model", "%s cannot do this; %s can", asked, name);
    return !x->error.status;
}

/* Beside adapters, a name that is not known may be a misspelling, which must not get the plain
 * model's answer. */
static bool choose_adapter(server_exchange *x, server_request *request) {
    const pln_model_info *info = &request->model->info;
    const char *asked = server_text(&x->fields, x->fields.body, "model");
    if (!asked || !info->adapter_count || strcmp(asked, request->model->name) == 0)
        return true;
    for (size_t i = 0; i < info->adapter_count; i++)
        if (strcmp(asked, info->adapters[i]) == 0)
            request->adapter = info->adapters[i];
    return request->adapter ||
           server_fail(&x->error, 404, "model_not_found",
                       "no such model or adapter is served here: see /v1/models");
}

bool server_read_request(server_service *s, server_exchange *x, void (*read)(server_request *),
                         server_request *request) {
    uint64_t seed = 0;
    server_draw_random(&seed, sizeof seed, &x->error);
    server_request_start(request, &x->fields, &s->model, seed);
    server_enter(&s->reading_gate);
    if (server_check_client(x) && server_parse(x) &&
        server_check_model(s, x, s->model.name, "a MODEL") && choose_adapter(x, request)) {
        read(request);
        if (server_check_fields(s, x))
            server_prepare(request);
    }
    server_leave(&s->reading_gate);
    return !x->error.status;
}
