#include "bench/requests.h"

#include "bench/workload.h"
#include "common/arithmetic.h"
#include "support/try.h"
#include "system/clock.h"
#include "terminal/terminal.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct trial trial;

typedef struct client {
    trial *trial;
    int32_t *reply;
    size_t received;
    double heard_at; /* its latest token, or when it asked */
} client;

struct trial {
    const cli_model *opened;
    const cli_load *load;
    pln_scheduler *scheduler;
    client *clients;
    int32_t *prompt, *replies;
    double *first_waits, *gaps;
    size_t sent, started, finished, gap_count;
    bool is_drafting; /* `replies` are those of an earlier run */
    uint32_t random;
    pln_status status;
    char message[256];
    double seconds, warm_up_seconds;
    pln_scheduler_info totals;
};

static void note_failure(trial *t, pln_status status, const char *message) {
    if (!status || t->status)
        return;
    t->status = status;
    (void)snprintf(t->message, sizeof t->message, "%s", message);
}

static bool hear_piece(void *user, const pln_piece *piece) {
    client *c = user;
    trial *t = c->trial;
    double now = cli_seconds();
    *(c->received ? &t->gaps[t->gap_count++] : &t->first_waits[t->started++]) = now - c->heard_at;
    c->heard_at = now;
    if (t->is_drafting && c->reply[c->received] != piece->token)
        note_failure(t, PLN_ERROR_DEVICE, "a reply changed when it was drafted");
    c->reply[c->received++] = piece->token;
    return true;
}

static void hear_outcome(void *user, const pln_outcome *outcome) {
    trial *t = ((client *)user)->trial;
    note_failure(t, outcome->status, outcome->message);
    t->finished++;
}

static void hear_late_outcome(void *user, const pln_outcome *outcome) {
    note_failure(user, outcome->status, outcome->message);
}

static size_t simulate_drafts(void *user, void **state, const pln_draft_query *query,
                              int32_t *guesses) {
    (void)state;
    const client *c = user;
    trial *t = c->trial;
    size_t count = pln_min(query->most, (size_t)t->load->tokens - c->received);
    for (size_t i = 0; i < count; i++) {
        t->random = t->random * 1664525u + 1013904223u;
        bool is_wrong = (float)(t->random >> 8) * 0x1p-24f >= t->load->draft_accuracy;
        guesses[i] = (c->reply[c->received + i] + is_wrong) % t->opened->info.vocabulary;
    }
    return count;
}

static pln_status send_next(trial *t) {
    const cli_load *load = t->load;
    size_t index = t->sent++;
    client *c = &t->clients[index];
    *c = (client){t, t->replies + index * (size_t)load->tokens, .heard_at = cli_seconds()};
    cli_arbitrary_tokens(t->opened, t->prompt, (size_t)load->prompt,
                         (uint32_t)t->sent * 2654435761u);
    cli_arbitrary_tokens(t->opened, t->prompt, (size_t)load->shared, 0);
    pln_request request = {
        .tokens = t->prompt,
        .count = (size_t)load->prompt,
        .generate = {.on_piece = hear_piece,
                     .user = c,
                     .max_tokens = (size_t)load->tokens,
                     .sampling = &load->sampling,
                     .seed = index,
                     .ignore_end = true,
                     .drafter = &(pln_drafter){.propose = simulate_drafts, .user = c},
                     .draft_tokens = t->is_drafting ? load->draft_tokens : -1},
        .on_finish = hear_outcome,
        .salt = t->is_drafting ? "again" : NULL};
    return pln_scheduler_add(t->scheduler, &request, NULL);
}

/* One that is not measured. */
static pln_status send_aside(trial *t, size_t count, size_t tokens) {
    cli_arbitrary_tokens(t->opened, t->prompt, count, 1);
    pln_request request = {.tokens = t->prompt,
                           .count = count,
                           .generate = {.user = t,
                                        .max_tokens = tokens,
                                        .sampling = &t->load->sampling,
                                        .ignore_end = true,
                                        .draft_tokens = -1},
                           .on_finish = hear_late_outcome};
    return pln_scheduler_add(t->scheduler, &request, NULL);
}

static pln_status step(trial *t) {
    PLN_TRY(pln_scheduler_step(t->scheduler));
    return t->status ? pln_fail(t->status, "%s", t->message) : PLN_OK;
}

static pln_status serve_all(trial *t) {
    size_t count = (size_t)t->load->requests, late = (size_t)t->load->late_prompt;
    size_t at_once = t->load->concurrency ? pln_min((size_t)t->load->concurrency, count) : count;
    pln_scheduler_info before;
    PLN_TRY(pln_scheduler_describe(t->scheduler, &before));
    t->sent = t->started = t->finished = t->gap_count = 0;
    double start = cli_seconds();
    while (t->sent < count || pln_scheduler_unfinished(t->scheduler)) {
        while (t->sent < count && t->sent - t->finished < at_once)
            PLN_TRY(send_next(t));
        if (late && t->started >= at_once) {
            PLN_TRY(send_aside(t, late, 1));
            late = 0;
            t->gap_count = 0; /* so that the gaps are those that it causes */
        }
        PLN_TRY(step(t));
    }
    t->seconds = cli_seconds() - start;
    PLN_TRY(pln_scheduler_describe(t->scheduler, &t->totals));
    t->totals.passes -= before.passes;
    t->totals.rows -= before.rows;
    t->totals.cached_tokens -= before.cached_tokens;
    t->totals.preemptions -= before.preemptions;
    t->totals.compiles -= before.compiles;
    return PLN_OK;
}

static pln_status measure(trial *t) {
    const cli_load *load = t->load;
    int running = (int)pln_min(load->concurrency + (load->late_prompt > 0), PLN_MAX_BATCH);
    pln_scheduler_options options = {.max_running = load->concurrency ? running : 0};
    double start = cli_seconds();
    PLN_TRY(pln_scheduler_new(t->opened->context, &options, &t->scheduler));
    PLN_TRY(pln_scheduler_warm_up(t->scheduler));
    t->warm_up_seconds = cli_seconds() - start;
    PLN_TRY(send_aside(t, (size_t)pln_min(load->prompt, 32), (size_t)pln_min(load->tokens, 8)));
    while (pln_scheduler_unfinished(t->scheduler))
        PLN_TRY(step(t));
    PLN_TRY(serve_all(t));
    t->is_drafting = load->draft_accuracy > 0;
    return t->is_drafting ? serve_all(t) : PLN_OK;
}

static double output_rate(const trial *t) {
    return (double)t->load->requests * t->load->tokens / t->seconds;
}

static void print_times(const char *label, double *seconds, size_t count) {
    if (count)
        printf("%-10s median %.2f ms, 99th percentile %.2f ms, longest %.2f ms\n", label,
               1e3 * cli_quantile(seconds, count, 0.5), 1e3 * cli_quantile(seconds, count, 0.99),
               1e3 * cli_quantile(seconds, count, 1));
}

static void print_text(const trial *t, const pln_device_info *device) {
    const pln_scheduler_info *totals = &t->totals;
    printf("device     %s: %s\n", device->name, device->description);
    printf("requests   %d of %d + %d tokens in %.2f s, after %.2f s of compiling\n",
           t->load->requests, t->load->prompt, t->load->tokens, t->seconds, t->warm_up_seconds);
    printf("output     %.1f tok/s\n", output_rate(t));
    print_times("first", t->first_waits, t->started);
    print_times("between", t->gaps, t->gap_count);
    printf("passes     %llu, with %llu rows; %llu tokens from the cache; %llu preemptions\n",
           (unsigned long long)totals->passes, (unsigned long long)totals->rows,
           (unsigned long long)totals->cached_tokens, (unsigned long long)totals->preemptions);
    if (t->is_drafting)
        printf("drafts     %llu of %llu accepted (simulated)\n",
               (unsigned long long)totals->accepted_tokens,
               (unsigned long long)totals->drafted_tokens);
}

static void put_times(pln_json_writer *w, const char *key, double *seconds, size_t count) {
    pln_json_open_object(w, key);
    pln_json_put_double(w, "median", 1e3 * cli_quantile(seconds, count, 0.5));
    pln_json_put_double(w, "p99", 1e3 * cli_quantile(seconds, count, 0.99));
    pln_json_put_double(w, "max", 1e3 * cli_quantile(seconds, count, 1));
    pln_json_close_object(w);
}

static pln_status print_json(const trial *t, const pln_device_info *device) {
    const pln_scheduler_info *totals = &t->totals;
    pln_json_writer w = cli_begin_json();
    pln_json_put_text(&w, "device", device->name);
    pln_json_put_text(&w, "description", device->description);
    pln_json_put_integer(&w, "requests", t->load->requests);
    pln_json_put_integer(&w, "concurrency",
                         t->load->concurrency ? t->load->concurrency : t->load->requests);
    pln_json_put_integer(&w, "prompt_tokens", t->load->prompt);
    pln_json_put_integer(&w, "output_tokens", t->load->tokens);
    pln_json_put_double(&w, "warm_up_s", t->warm_up_seconds);
    pln_json_put_double(&w, "duration_s", t->seconds);
    pln_json_put_double(&w, "output_tok_s", output_rate(t));
    put_times(&w, "first_token_ms", t->first_waits, t->started);
    put_times(&w, "between_tokens_ms", t->gaps, t->gap_count);
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {{"passes", totals->passes},
                  {"rows", totals->rows},
                  {"cached_tokens", totals->cached_tokens},
                  {"preemptions", totals->preemptions},
                  {"compiles", totals->compiles},
                  {"drafted_tokens", totals->drafted_tokens},
                  {"accepted_tokens", totals->accepted_tokens}};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        pln_json_put_integer(&w, counts[i].key, (int64_t)counts[i].value);
    return cli_print_json(&w);
}

static pln_status measure_and_print(trial *t, bool json) {
    pln_device_info device;
    if (!t->clients || !t->prompt || !t->replies || !t->first_waits || !t->gaps)
        return pln_out_of_memory();
    PLN_TRY(pln_device_describe(t->opened->device, &device));
    PLN_TRY(measure(t));
    if (!json)
        print_text(t, &device);
    return json ? print_json(t, &device) : PLN_OK;
}

pln_status cli_bench_requests(const cli_model *opened, const cli_load *load, bool json) {
    long long longest = pln_max((long long)load->prompt + load->tokens, load->late_prompt + 1LL);
    if (longest > opened->info.context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%lld tokens do not fit the context of %d", longest,
                        opened->info.context_length);
    size_t count = (size_t)load->requests, tokens = count * (size_t)load->tokens;
    trial t = {.opened = opened,
               .load = load,
               .clients = calloc(count, sizeof *t.clients),
               .prompt = calloc((size_t)longest, sizeof *t.prompt),
               .replies = calloc(tokens, sizeof *t.replies),
               .first_waits = calloc(count, sizeof *t.first_waits),
               .gaps = calloc(tokens, sizeof *t.gaps)};
    pln_status status = measure_and_print(&t, json);
    pln_scheduler_free(t.scheduler);
    free(t.clients);
    free(t.prompt);
    free(t.replies);
    free(t.first_waits);
    free(t.gaps);
    return status;
}
