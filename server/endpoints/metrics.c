#include "server/endpoints/metrics.h"

#include "support/real.h"
#include "support/try.h"

#include <inttypes.h>

static const double bounds[SERVER_TIME_BUCKETS] = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                                   1,     2.5,  5,     10,   30,  60,   300};

void server_count_response(server_metrics *m, int status) {
    pthread_mutex_lock(&m->lock);
    m->responses[status % SERVER_STATUSES]++;
    pthread_mutex_unlock(&m->lock);
}

static void observe(server_histogram *h, double seconds) {
    int bucket = 0;
    while (bucket < SERVER_TIME_BUCKETS && seconds > bounds[bucket])
        bucket++;
    h->counts[bucket]++;
    h->sum += seconds;
}

void server_time_reply(server_metrics *m, double first_token, double whole_reply) {
    pthread_mutex_lock(&m->lock);
    observe(&m->first_token, first_token);
    observe(&m->whole_reply, whole_reply);
    pthread_mutex_unlock(&m->lock);
}

static pln_status describe(pln_bytes *text, const char *name, const char *type, const char *help) {
    return pln_bytes_printf(text, "# HELP planish_%s %s\n# TYPE planish_%s %s\n", name, help, name,
                            type);
}

static pln_status write_histogram(pln_bytes *text, const char *name, const char *help,
                                  const server_histogram *h) {
    PLN_TRY(describe(text, name, "histogram", help));
    char number[PLN_REAL_BYTES];
    uint64_t count = 0;
    for (int i = 0; i <= SERVER_TIME_BUCKETS; i++) {
        count += h->counts[i];
        if (i < SERVER_TIME_BUCKETS)
            pln_spell_real(bounds[i], false, number);
        PLN_TRY(pln_bytes_printf(text, "planish_%s_bucket{le=\"%s\"} %" PRIu64 "\n", name,
                                 i < SERVER_TIME_BUCKETS ? number : "+Inf", count));
    }
    pln_spell_real(h->sum, false, number);
    return pln_bytes_printf(text, "planish_%s_sum %s\nplanish_%s_count %" PRIu64 "\n", name, number,
                            name, count);
}

static pln_status write_own(const server_metrics *m, pln_bytes *text) {
    PLN_TRY(describe(text, "http_responses_total", "counter",
                     "Responses by status; 499 if the client left first."));
    for (int status = 0; status < SERVER_STATUSES; status++)
        if (m->responses[status] || status == 200)
            PLN_TRY(pln_bytes_printf(text,
                                     "planish_http_responses_total{code=\"%d\"} %" PRIu64 "\n",
                                     status, m->responses[status]));
    PLN_TRY(write_histogram(text, "time_to_first_token_seconds",
                            "From a request's arrival to its first token.", &m->first_token));
    return write_histogram(text, "reply_seconds", "From a request's arrival to its reply's end.",
                           &m->whole_reply);
}

pln_status server_write_metrics(server_metrics *m, const pln_scheduler_info *scheduler,
                                size_t connections, pln_bytes *text) {
    const pln_scheduler_info *s = scheduler;
    const struct {
        const char *name, *type;
        uint64_t value;
        const char *help;
    } rows[] = {
        {"connections", "gauge", connections, "Open connections."},
        {"replies_running", "gauge", s->running, "Replies that hold cache."},
        {"replies_waiting", "gauge", s->waiting, "Replies in the queue."},
        {"cache_held_bytes", "gauge", s->held_bytes, "KV cache that running replies hold."},
        {"cache_prefix_bytes", "gauge", s->cached_bytes, "KV cache kept only for reuse."},
        {"cache_capacity_bytes", "gauge", s->capacity_bytes,
         "The most that the KV cache may take."},
        {"replies_finished_total", "counter", s->finished, "Replies that reached their end."},
        {"replies_failed_total", "counter", s->failed, "Replies that failed."},
        {"replies_cancelled_total", "counter", s->cancelled, "Replies that were no longer wanted."},
        {"prompt_tokens_total", "counter", s->prompt_tokens, "Tokens of prompts."},
        {"cached_tokens_total", "counter", s->cached_tokens, "Those that the prefix cache had."},
        {"reply_tokens_total", "counter", s->reply_tokens, "Tokens generated."},
        {"drafted_tokens_total", "counter", s->drafted_tokens, "Guesses that were checked."},
        {"accepted_tokens_total", "counter", s->accepted_tokens, "Guesses that held."},
        {"passes_total", "counter", s->passes, "Passes over the weights."},
        {"pass_rows_total", "counter", s->rows, "Tokens run in those passes."},
        {"preemptions_total", "counter", s->preemptions, "Times that a reply gave up its cache."},
        {"compiles_total", "counter", s->compiles, "Programs compiled."},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        PLN_TRY(describe(text, rows[i].name, rows[i].type, rows[i].help));
        PLN_TRY(pln_bytes_printf(text, "planish_%s %" PRIu64 "\n", rows[i].name, rows[i].value));
    }
    pthread_mutex_lock(&m->lock);
    pln_status status = write_own(m, text);
    pthread_mutex_unlock(&m->lock);
    return status;
}
