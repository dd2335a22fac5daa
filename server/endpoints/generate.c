/* The endpoints that generate. They differ only in their dialects. */
#include "server/dialects/dialect.h"
#include "server/endpoints/service.h"
#include "server/request/prompt.h"
#include "system/clock.h"

#include <stdio.h>
#include <stdlib.h>

/* How often a wait looks for a client that has left, and how often it tells proxies to hold on. */
enum { LOOK_MILLISECONDS = 200, LOOKS_TO_A_COMMENT = 50 };

typedef struct generation {
    server_service *service;
    server_request request;
    server_job *job;
    server_reply reply;
    pln_bytes events;
    bool has_sent, has_ended; /* its stream */
} generation;

static void end_generation(server_exchange *x) {
    generation *g = x->work;
    server_usage usage = server_reply_usage(&g->reply);
    x->prompt_tokens = usage.prompt;
    x->reply_tokens = usage.reply;
    double first_token = g->job ? server_job_first_token_time(g->job) : 0;
    if (first_token > 0)
        server_time_reply(&g->service->metrics, first_token - x->started,
                          cli_seconds() - x->started);
    server_job_free(g->job);
    server_reply_free(&g->reply);
    server_request_free(&g->request);
    pln_bytes_free(&g->events);
    free(g);
}

/* Adds what comes in one wait to the reply. Says whether more may come. */
static bool follow(server_exchange *x) {
    generation *g = x->work;
    server_error failure = {0};
    pln_bytes_set_size(&g->events, 0);
    bool is_done = server_job_take(g->job, LOOK_MILLISECONDS, &g->events, &failure);
    server_reply_add(&g->reply, &g->events);
    if (failure.status && !x->error.status)
        x->error = failure;
    server_check(&x->error, g->reply.out.status, NULL);
    /* A stream that is flowing finds out by failing to write. */
    bool is_flowing = g->reply.out.text.size > 0;
    return !is_done && !x->error.status && (is_flowing || server_check_client(x));
}

static void end_stream(server_exchange *x) {
    generation *g = x->work;
    g->has_ended = true;
    if (g->reply.out.status) /* what it holds is not whole */
        pln_bytes_free(&g->reply.out.text);
    g->reply.out = (pln_json_writer){.text = g->reply.out.text};
    if (x->error.status)
        g->reply.streamer->fail(&g->reply, &x->error);
    else
        g->reply.streamer->end(&g->reply);
}

/* The writer's bytes stay as they are until the next call writes more. */
static pln_json_text next_events(server_exchange *x) {
    generation *g = x->work;
    pln_json_writer *out = &g->reply.out;
    pln_bytes_set_size(&out->text, g->has_sent ? 0 : out->text.size);
    g->has_sent = true;
    for (int looks = 0; !g->has_ended && !out->text.size; looks++) {
        if (looks == LOOKS_TO_A_COMMENT)
            pln_json_put_between(out, ": working\n\n");
        else if (!follow(x))
            end_stream(x);
    }
    return (pln_json_text){out->text.data, out->text.size};
}

static bool submit(server_service *s, server_exchange *x) {
    generation *g = x->work;
    char salt[24];
    (void)snprintf(salt, sizeof salt, "%zu", x->key);
    if (!server_engine_has_room(s->engine, g->request.prompt_count * g->request.n, &x->error))
        return false;
    server_enter(&s->reading_gate);
    g->job = server_job_new(&g->request, salt);
    server_leave(&s->reading_gate);
    return g->job && server_engine_submit(s->engine, g->job, &x->error) &&
           server_job_await_start(g->job, &x->error);
}

static void generate(server_service *s, server_exchange *x, const server_dialect *dialect) {
    if (s->engine) /* so that a full queue costs no parsing */
        server_engine_has_room(s->engine, 1, &x->error);
    generation *g = server_allocate(&x->error, 1, sizeof *g);
    if (!g)
        return;
    g->service = s;
    x->work = g;
    x->end_work = end_generation;
    if (!server_read_request(s, x, dialect->read, &g->request) || !submit(s, x))
        return;

    server_reply_start(&g->reply, &g->request, g->request.streams ? dialect->streamer : NULL);
    if (!server_check(&x->error, g->reply.out.status, NULL))
        return;
    if (g->request.streams) {
        server_send_events(x, next_events);
        return;
    }
    while (follow(x))
        continue;
    if (!x->error.status)
        dialect->write_whole(&g->reply);
    server_send_json(x, &g->reply.out);
}

void server_post_chat(server_service *s, server_exchange *x) {
    generate(s, x, &server_chat);
}

void server_post_completions(server_service *s, server_exchange *x) {
    generate(s, x, &server_completions);
}

void server_post_responses(server_service *s, server_exchange *x) {
    generate(s, x, &server_responses);
}

void server_post_messages(server_service *s, server_exchange *x) {
    generate(s, x, &server_messages);
}
