#include "quantize/divergence.h"

#include "common/arithmetic.h"
#include "support/try.h"
#include "terminal/messages.h"

#include <math.h>
#include <stdlib.h>

typedef struct tally {
    double divergence;
    size_t tokens, agreements;
} tally;

static size_t likeliest(const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

/* The sum of p * (log p - log q), where p and q are the softmaxes of these logits. */
static void compare(const float *p, const float *q, size_t count, tally *t) {
    size_t best_p = likeliest(p, count), best_q = likeliest(q, count);
    double total_p = 0, total_q = 0, sum = 0;
    for (size_t i = 0; i < count; i++) {
        float from_p = p[i] - p[best_p], from_q = q[i] - q[best_q], weight = expf(from_p);
        total_p += weight;
        total_q += expf(from_q);
        sum += weight > 0 ? (double)weight * (from_p - from_q) : 0;
    }
    t->divergence += sum / total_p + log(total_q / total_p);
    t->agreements += best_p == best_q;
    t->tokens++;
}

static pln_status measure(const sample_reader *source, const sample_reader *result,
                          const samples *text, tally *t) {
    size_t vocabulary = (size_t)source->info.vocabulary;
    for (size_t window = 0; window < text->count; window++) {
        cli_progress("measuring %3zu%%", 100 * window / text->count);
        for (size_t at = 0; at < text->length; at += SAMPLE_READER_ROWS) {
            PLN_TRY(sample_reader_feed(source, text, window, at));
            PLN_TRY(sample_reader_feed(result, text, window, at));
            for (size_t row = 0; row < pln_min(text->length - at, SAMPLE_READER_ROWS); row++)
                compare(source->logits + row * vocabulary, result->logits + row * vocabulary,
                        vocabulary, t);
        }
    }
    return PLN_OK;
}

pln_status quantize_report_divergence(pln_device *device, const char *source, const char *result,
                                      const samples *text) {
    sample_reader before, after = {0};
    samples written = {0};
    tally t = {0};
    cli_progress("measuring");
    pln_status status = sample_reader_open(device, source, PLN_EXACT, &before);
    if (!status)
        status = sample_reader_open(device, result, PLN_EXACT, &after);
    if (!status && !text->count)
        status = samples_from_model(&before, &written);
    if (!status)
        status = measure(&before, &after, text->count ? text : &written, &t);
    if (!status)
        cli_note("KL divergence from the source: %.4g a token, over %zu tokens %s; the likeliest "
                 "token is the same for %.0f%%",
                 t.divergence / (double)t.tokens, t.tokens,
                 text->count ? "held out from the text" : "that the source wrote",
                 100.0 * (double)t.agreements / (double)t.tokens);
    free(written.tokens);
    sample_reader_close(&after);
    sample_reader_close(&before);
    return status;
}
