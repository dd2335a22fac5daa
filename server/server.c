#include "server/server.h"

#include "common/arithmetic.h"
#include "server/routes.h"
#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum {
    READERS = 8,
    EXCESS_CONNECTIONS = 256, /* that are accepted beyond the limit, to be told of it */
    OTHER_FILES = 256,
    HEADER_BYTES = 64 << 10,
    STACK_BYTES = 4 << 20,
};

struct server {
    server_router router;
    struct MHD_Daemon *daemon;
};

static pln_status describe_model(const server_settings *settings, server_model *model) {
    *model = (server_model){settings->model_name, settings->model_info, settings->context,
                            .thinking = settings->thinking};
    PLN_TRY(pln_model_tokenizer(settings->model, &model->tokenizer));
    if (pln_model_chat_template(settings->model, &model->chat) == PLN_OK)
        model->turns = server_find_turns(model->chat);
    else
        (void)snprintf(model->why_no_chat, sizeof model->why_no_chat,
                       "%s has no chat template that can be used", model->name);
    return PLN_OK;
}

static pln_status start_engine(const server_settings *settings, server_service *service) {
    PLN_TRY(describe_model(settings, &service->model));
    pln_scheduler *scheduler;
    PLN_TRY(pln_scheduler_new(settings->context, &settings->scheduler, &scheduler));
    pln_status status = settings->no_warm_up ? PLN_OK : pln_scheduler_warm_up(scheduler);
    if (!status)
        return server_engine_start(scheduler, (size_t)settings->max_queue, &service->engine);
    pln_scheduler_free(scheduler);
    return status;
}

/* Gives how many of the connections the system allows, whose usual limit is 1,024 files. */
static size_t make_room_for(size_t connections) {
    struct rlimit files;
    rlim_t others = EXCESS_CONNECTIONS + OTHER_FILES, wanted = connections + others;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= wanted)
        return connections;
    rlim_t before = files.rlim_cur;
    files.rlim_cur = pln_min(wanted, files.rlim_max);
    rlim_t allowed = setrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : before;
    return allowed > 2 * others ? allowed - others : allowed / 2;
}

static pln_status start_daemon(const server_settings *settings, server_listener *listener,
                               server *s) {
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)settings->certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)settings->private_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL}};
    bool has_tls = settings->certificate != NULL;
    if (has_tls && MHD_is_feature_supported(MHD_FEATURE_TLS) != MHD_YES)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "this libmicrohttpd was built without TLS");
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    unsigned most = (unsigned)s->router.service.connections.most + EXCESS_CONNECTIONS;
    // clang-format off
    s->daemon = MHD_start_daemon(
        flags | (has_tls ? MHD_USE_TLS : 0), 0, NULL, NULL, server_on_request, &s->router,
        MHD_OPTION_LISTEN_SOCKET, listener->socket,
        MHD_OPTION_NOTIFY_COMPLETED, server_on_completed, &s->router,
        MHD_OPTION_NOTIFY_CONNECTION, server_on_connection, &s->router,
        MHD_OPTION_CONNECTION_LIMIT, most,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_BYTES,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
        MHD_OPTION_ARRAY, has_tls ? tls : &tls[3],
        MHD_OPTION_END);
    // clang-format on
    listener->socket = -1;
    if (s->daemon)
        return PLN_OK;
    return has_tls ? pln_fail(PLN_ERROR_FORMAT, "the TLS certificate and key must be PEM files "
                                                "that belong together, with no password")
                   : pln_fail(PLN_ERROR_MEMORY, "cannot start the HTTP server");
}

pln_status server_start(const server_settings *settings, server_listener *listener,
                        server **started) {
    server *s = *started = malloc(sizeof *s);
    if (!s)
        return pln_out_of_memory();
    *s = (server){.router = {.access = settings->access,
                             .is_loopback = listener->is_loopback,
                             .max_body_bytes = (size_t)settings->max_body_mib << 20,
                             .is_quiet = settings->is_quiet}};
    server_service *service = &s->router.service;
    *service = (server_service){
        .embedder_name = settings->embedder_name,
        .embedder = settings->embedder,
        .embedder_gate = SERVER_GATE(1),
        .reranker_name = settings->reranker_name,
        .reranker = settings->reranker,
        .reranker_gate = SERVER_GATE(1),
        .reading_gate = SERVER_GATE(READERS),
        .ignored_fields = settings->ignored_fields,
        .ignored_field_count = settings->ignored_field_count,
        .started = time(NULL),
        .connections = {.most = make_room_for((size_t)settings->max_connections),
                        .timeout = settings->timeout_seconds,
                        .lock = PTHREAD_MUTEX_INITIALIZER},
        .metrics.lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (settings->embedder)
        PLN_TRY(pln_embedder_describe(settings->embedder, &service->embedder_info));
    if (settings->reranker)
        PLN_TRY(pln_reranker_describe(settings->reranker, &service->reranker_info));
    if (settings->model)
        PLN_TRY(start_engine(settings, service));
    return start_daemon(settings, listener, s);
}

pln_status server_tend(server *s) {
    server_service *service = &s->router.service;
    server_drop_overdue(&service->connections);
    return service->engine ? server_engine_check(service->engine) : PLN_OK;
}

void server_drain(server *s) {
    s->router.is_draining = true;
}

size_t server_unfinished(const server *s) {
    return s->router.unfinished;
}

void server_stop(server *s) {
    if (!s)
        return;
    server_engine *engine = s->router.service.engine;
    server_drain(s);
    server_engine_stop(engine);
    /* A moment for clients to be told why. */
    for (int waits = 0; waits < 50 && server_unfinished(s); waits++)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    if (s->daemon)
        MHD_stop_daemon(s->daemon);
    server_engine_free(engine);
    free(s);
}
