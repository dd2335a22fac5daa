/* planish serve: opens the models and the socket, and leaves the rest to server/. */
#include "commands/commands.h"
#include "commands/texts.h"
#include "model/images.h"
#include "model/open.h"
#include "server/server.h"
#include "support/file.h"
#include "support/try.h"
#include "system/signals.h"
#include "terminal/messages.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_NAME_BYTES = 255, MAX_SECRET_BYTES = 1 << 20, TEND_NANOSECONDS = 50000000 };

typedef struct serving {
    const char *host, *embedder_path, *reranker_path, *key_path, *certificate_path,
        *private_key_path;
    int port;
    pln_long_texts long_texts;
    cli_texts hosts, ignored_fields, adapter_options;
    pln_named_adapter adapters[CLI_MAX_TEXTS];
    char adapter_names[CLI_MAX_TEXTS][MAX_NAME_BYTES + 1];
    server_settings settings;

    server_access access;
    pln_bytes model_name, embedder_name, reranker_name, certificate, private_key;
    server_listener listener;
    cli_model opened;
    server *server;
} serving;

static void parse_adapters(cli_call *call, serving *s) {
    for (size_t i = 0; i < s->adapter_options.count; i++) {
        const char *option = s->adapter_options.items[i];
        size_t length = strcspn(option, "=");
        if (!length || length > MAX_NAME_BYTES || !option[length] || !call->operand_count)
            cli_bad_usage(
                call,
                "--named-adapter needs a MODEL, and takes NAME=DIR with a name of 1 to %d bytes",
                MAX_NAME_BYTES);
        s->adapters[i] = (pln_named_adapter){.name = memcpy(s->adapter_names[i], option, length),
                                             .folder = option + length + 1};
    }
    call->adapters = s->adapters;
    call->adapter_count = s->adapter_options.count;
}

static void parse(cli_call *call, serving *s) {
    server_settings *set = &s->settings;
    bool no_think = false;
    const char *long_texts = NULL;
    int memory_mib = 0;
    const cli_option options[] = {
        {"host", 0, "ADDRESS", "where to listen (127.0.0.1); any other needs an API key",
         .text = &s->host},
        {"port", 0, "N", "the port (8080); 0 takes a free one", .integer = &s->port, .max = 65535},
        {"api-key-file", 0, "FILE", "API keys, one a line (default: $PLANISH_API_KEY, or none)",
         .text = &s->key_path},
        {"allow-host", 0, "NAME", "a name by which clients reach the server; may be repeated",
         .texts = &s->hosts},
        {"tls-cert", 0, "FILE", "serve HTTPS with this certificate chain, as PEM",
         .text = &s->certificate_path},
        {"tls-key", 0, "FILE", "its private key, as PEM", .text = &s->private_key_path},
        {"name", 0, "NAME", "the model's name in replies (default: MODEL's own)",
         .text = &set->model_name},
        {"embedder", 0, "MODEL", "also serve this encoder at /v1/embeddings",
         .text = &s->embedder_path},
        {"reranker", 0, "MODEL", "also serve this cross-encoder at /v1/rerank",
         .text = &s->reranker_path},
        {"long", 0, "WAY", "refuse (the default), truncate or split a text too long for those two",
         .text = &long_texts},
        {"context", 'c', "N", "the most tokens in a prompt and reply (default: the model's limit)",
         .integer = &call->context.context_length, .min = 2, .max = INT_MAX},
        {"no-think", 0, NULL, "reason only where a request asks for it", .flag = &no_think},
        {"ignore-field", 0, "NAME", "accept this unknown field in requests; may be repeated",
         .texts = &s->ignored_fields},
        {"max-running", 0, "N", "replies generated at once (256 on a GPU, 16 on a CPU)",
         .integer = &set->scheduler.max_running, .min = 1, .max = PLN_MAX_BATCH},
        {"max-queue", 0, "N", "unfinished replies, running or waiting (1024)",
         .integer = &set->max_queue, .min = 1, .max = 1 << 16},
        {"max-connections", 0, "N", "open connections (2048)", .integer = &set->max_connections,
         .min = 1, .max = 1 << 14},
        {"max-body", 0, "MIB", "the size of a request's body (32)", .integer = &set->max_body_mib,
         .min = 1, .max = 128},
        {"timeout", 0, "SECONDS", "how long a client may keep the server waiting (60)",
         .integer = &set->timeout_seconds, .min = 1, .max = 86400},
        {"cache-memory", 0, "MIB",
         "device memory for the KV cache and programs (default: what is free)",
         .integer = &memory_mib, .min = 1, .max = INT_MAX},
        {"no-prefix-cache", 0, NULL, "keep nothing of a prompt for later requests",
         .flag = &set->scheduler.no_prefix_cache},
        {"no-warm-up", 0, NULL, "start sooner, and compile each program when it is first needed",
         .flag = &set->no_warm_up},
        {"quiet", 'q', NULL, "log no requests", .flag = &set->is_quiet},
        CLI_DRAFT_OPTION(call),
        CLI_DRAFT_TOKENS_OPTION(call),
        CLI_CHUNK_OPTION(call),
        CLI_ADAPTER_OPTION(call),
        {"named-adapter", 0, "NAME=DIR",
         "also serve MODEL with this adapter, as NAME; may be repeated",
         .texts = &s->adapter_options},
        CLI_IMAGE_TOKENS_OPTION(call),
        {0},
    };
    cli_parse(call, options);
    if (!call->operand_count && !s->embedder_path && !s->reranker_path)
        cli_bad_usage(call, "MODEL is missing");
    if (!s->certificate_path != !s->private_key_path)
        cli_bad_usage(call, "--tls-cert and --tls-key go together");
    parse_adapters(call, s);
    call->context.memory_limit = (uint64_t)memory_mib << 20;
    s->long_texts = cli_parse_long(call, long_texts);
    call->needs_vision = call->can_draft = true;
    set->thinking = no_think ? PLN_THINKING_OFF : PLN_THINKING_DEFAULT;
    set->ignored_fields = s->ignored_fields.items;
    set->ignored_field_count = s->ignored_fields.count;
    set->access = &s->access;
    s->access.hosts = s->hosts.items;
    s->access.host_count = s->hosts.count;
}

/* A key is never an argument, which any user of the machine could read. */
static pln_status read_keys(serving *s) {
    const char *variable = getenv("PLANISH_API_KEY");
    if (!s->key_path)
        return variable ? server_add_keys(&s->access, variable, strlen(variable), "PLANISH_API_KEY")
                        : PLN_OK;
    pln_bytes text = {0};
    pln_status status = pln_file_read_text(s->key_path, MAX_SECRET_BYTES, &text);
    if (!status)
        status = server_add_keys(&s->access, text.data, text.size, s->key_path);
    pln_bytes_free(&text);
    return status;
}

static pln_status read_certificate(serving *s) {
    if (!s->certificate_path)
        return PLN_OK;
    PLN_TRY(pln_file_read_text(s->certificate_path, MAX_SECRET_BYTES, &s->certificate));
    PLN_TRY(pln_file_read_text(s->private_key_path, MAX_SECRET_BYTES, &s->private_key));
    s->settings.certificate = s->certificate.data;
    s->settings.private_key = s->private_key.data;
    return PLN_OK;
}

/* A hub name as it is, and of a path its last part: clients need not learn where files lie. */
static pln_status name_model(const char *model, pln_bytes *name) {
    char *path = realpath(model, NULL);
    const char *last = model;
    size_t length = strlen(model);
    if (path) {
        while (length > 1 && model[length - 1] == '/')
            length--;
        for (last = model + length; last > model && last[-1] != '/';)
            last--;
        length -= (size_t)(last - model);
        if (strspn(last, ".") >= length) /* such as . or .. */
            length = strlen(last = strrchr(path, '/') + 1);
    }
    pln_status status = pln_bytes_append(name, last, length);
    free(path);
    return status;
}

static pln_status open_embedder(const cli_call *call, pln_device *device, serving *s) {
    pln_embedder_options options = {.precision = call->context.precision,
                                    .no_fusion = call->context.no_fusion,
                                    .long_texts = s->long_texts,
                                    .on_warning = cli_warning};
    PLN_TRY(name_model(s->embedder_path, &s->embedder_name));
    s->settings.embedder_name = s->embedder_name.data;
    char *path = NULL;
    pln_status status = cli_find_embedder(device, s->embedder_path, &options, &path);
    if (!status)
        status = pln_embedder_load(device, path, &options, &s->settings.embedder);
    free(path);
    return status;
}

static pln_status open_reranker(const cli_call *call, pln_device *device, serving *s) {
    pln_reranker_options options = {.precision = call->context.precision,
                                    .no_fusion = call->context.no_fusion,
                                    .long_texts = s->long_texts,
                                    .on_warning = cli_warning};
    PLN_TRY(name_model(s->reranker_path, &s->reranker_name));
    s->settings.reranker_name = s->reranker_name.data;
    char *path = NULL;
    pln_status status = cli_find_reranker(device, s->reranker_path, &path);
    if (!status)
        status = pln_reranker_load(device, path, &options, &s->settings.reranker);
    free(path);
    return status;
}

static pln_status check_adapter_names(const server_settings *set) {
    const char *others[] = {set->model_name, set->embedder_name, set->reranker_name};
    for (size_t i = 0; i < set->model_info.adapter_count; i++)
        for (size_t j = 0; j < sizeof others / sizeof *others; j++)
            if (others[j] && strcmp(others[j], set->model_info.adapters[i]) == 0)
                return pln_fail(PLN_ERROR_ARGUMENT, "an adapter and a model are both named %s",
                                others[j]);
    return PLN_OK;
}

static pln_status open_encoders(const cli_call *call, pln_device *device, void *user) {
    serving *s = user;
    if (s->embedder_path)
        PLN_TRY(open_embedder(call, device, s));
    return s->reranker_path ? open_reranker(call, device, s) : PLN_OK;
}

static pln_status open_models(const cli_call *call, serving *s) {
    server_settings *set = &s->settings;
    if (!call->operand_count) {
        PLN_TRY(cli_open_device(call, &s->opened.ranks.opened[0]));
        s->opened.device = s->opened.ranks.opened[0];
        return open_encoders(call, s->opened.device, s);
    }
    cli_neighbours encoders = {open_encoders, s};
    PLN_TRY(cli_open_model_beside(call, CLI_WITH_TEXT, encoders, &s->opened));
    PLN_TRY(name_model(call->operands[0], &s->model_name));
    set->model_name = set->model_name ? set->model_name : s->model_name.data;
    set->model = s->opened.model;
    set->context = s->opened.context;
    set->model_info = s->opened.info;
    set->scheduler.drafter = s->opened.drafter;
    set->scheduler.draft_tokens = s->opened.draft_tokens;
    return PLN_OK;
}

static atomic_int signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

static pln_status tend(const serving *s) {
    nanosleep(&(struct timespec){.tv_nsec = TEND_NANOSECONDS}, NULL);
    if (s->opened.model)
        PLN_TRY(pln_model_check_ranks(s->opened.model));
    return server_tend(s->server);
}

static pln_status serve_until_signal(serving *s) {
    (void)signal(SIGPIPE, SIG_IGN);
    PLN_TRY(server_start(&s->settings, &s->listener, &s->server));
    cli_handle_signal(SIGINT, count_signal);
    cli_handle_signal(SIGTERM, count_signal);
    if (!s->listener.is_loopback && !s->certificate_path)
        cli_warning(NULL, "without --tls-cert, keys and prompts cross the network unencrypted");
    cli_note("serving on %s://%s", s->certificate_path ? "https" : "http", s->listener.address);
    while (!signals)
        PLN_TRY(tend(s));

    server_drain(s->server);
    if (server_unfinished(s->server))
        cli_note("finishing the requests in progress; a second signal ends them");
    while (signals < 2 && server_unfinished(s->server))
        PLN_TRY(tend(s));
    return signals < 2 ? PLN_OK : pln_fail(PLN_ERROR_CANCELLED, "interrupted");
}

static pln_status serve(const cli_call *call, serving *s) {
    PLN_TRY(read_keys(s));
    PLN_TRY(read_certificate(s));
    PLN_TRY(server_listen(s->host, s->port, s->access.key_count > 0, &s->listener));
    PLN_TRY(open_models(call, s));
    PLN_TRY(check_adapter_names(&s->settings));
    return serve_until_signal(s);
}

int cli_serve(cli_call *call) {
    serving s = {.host = "127.0.0.1",
                 .port = 8080,
                 .settings = {.max_connections = 2048,
                              .max_queue = 1024,
                              .max_body_mib = 32,
                              .timeout_seconds = 60},
                 .listener.socket = -1};
    parse(call, &s);
    cli_lead(call);
    int exit_status = cli_exit_status(serve(call, &s));
    server_stop(s.server);
    server_stop_listening(&s.listener);
    pln_embedder_free(s.settings.embedder);
    pln_reranker_free(s.settings.reranker);
    cli_close_model(&s.opened);
    pln_bytes_free(&s.model_name);
    pln_bytes_free(&s.embedder_name);
    pln_bytes_free(&s.reranker_name);
    pln_bytes_free(&s.certificate);
    pln_bytes_free(&s.private_key);
    return exit_status;
}
