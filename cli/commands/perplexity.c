/* planish perplexity: how well a model predicts a text, taken in windows that do not overlap. */
#include "commands/commands.h"
#include "common/arithmetic.h"
#include "model/open.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_WINDOW = 2048, LOGIT_ROWS = 256 };

typedef struct scorer {
    const cli_model *opened;
    int32_t start_token; /* what the tokenizer opens a text with, or -1 */
    float *logits;       /* [LOGIT_ROWS, vocabulary] */
    double surprise;     /* the sum of -log p */
    size_t scored;
} scorer;

static double surprise_at(const float *logits, size_t vocabulary, int32_t token) {
    float largest = logits[0];
    for (size_t i = 1; i < vocabulary; i++)
        largest = logits[i] > largest ? logits[i] : largest;
    double sum = 0;
    for (size_t i = 0; i < vocabulary; i++)
        sum += expf(logits[i] - largest);
    return log(sum) + largest - logits[token];
}

/* Feeds `inputs`, and scores each of `targets` by the logits of the input beside it. */
static pln_status score(scorer *s, const int32_t *inputs, const int32_t *targets, size_t count) {
    size_t vocabulary = (size_t)s->opened->info.vocabulary;
    pln_feed_options options = {.logits = s->logits, .all_logits = true};
    pln_status status = pln_sequence_feed(s->opened->sequence, inputs, count, &options);
    for (size_t row = 0; row < count && !status; row++) {
        if ((size_t)targets[row] >= vocabulary)
            return pln_fail(PLN_ERROR_FORMAT, "the tokenizer's id %d is outside the model's %zu",
                            (int)targets[row], vocabulary);
        s->surprise += surprise_at(s->logits + row * vocabulary, vocabulary, targets[row]);
        s->scored++;
    }
    return status;
}

static pln_status score_window(scorer *s, const int32_t *ids, size_t count) {
    pln_status status = pln_sequence_rewind(s->opened->sequence, 0);
    if (!status && s->start_token >= 0)
        status = score(s, &s->start_token, ids, 1);
    for (size_t at = 0; at + 1 < count && !status; at += LOGIT_ROWS) {
        size_t left = count - 1 - at;
        status = score(s, ids + at, ids + at + 1, pln_min(left, LOGIT_ROWS));
    }
    return status;
}

static pln_status score_text(scorer *s, const int32_t *ids, size_t count, size_t window) {
    s->logits = malloc(LOGIT_ROWS * (size_t)s->opened->info.vocabulary * sizeof *s->logits);
    if (!s->logits)
        return pln_fail(PLN_ERROR_MEMORY, "out of memory");
    pln_status status = PLN_OK;
    for (size_t at = 0; at < count && !status; at += window) {
        cli_progress("scoring %3.0f%%", 100.0 * (double)at / (double)count);
        status = score_window(s, ids + at, pln_min(count - at, window));
    }
    cli_progress_end();
    free(s->logits);
    if (!status && s->scored == 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "the text is too short to have a token to predict");
    return status;
}

static pln_status find_start_token(const pln_tokenizer *tokenizer, int32_t *token) {
    int32_t *whole = NULL, *bare = NULL;
    size_t whole_count = 0, bare_count = 0;
    pln_status status = pln_tokenizer_encode(tokenizer, "a", 1, NULL, &whole, &whole_count);
    if (!status)
        status = pln_tokenizer_encode(tokenizer, "a", 1, &(pln_encode_options){.bare = true}, &bare,
                                      &bare_count);
    *token = !status && whole_count && bare_count && whole[0] != bare[0] ? whole[0] : -1;
    pln_free(whole);
    pln_free(bare);
    return status;
}

static pln_status report(const cli_model *opened, const cli_text *text, int window, bool json) {
    if (window == 0)
        window = (int)pln_min(opened->info.context_length, DEFAULT_WINDOW);
    scorer s = {.opened = opened};
    const pln_tokenizer *tokenizer;
    int32_t *ids = NULL;
    size_t count = 0;
    pln_status status = pln_model_tokenizer(opened->model, &tokenizer);
    if (!status)
        status = find_start_token(tokenizer, &s.start_token);
    if (!status)
        status = pln_tokenizer_encode(tokenizer, text->data ? text->data : "", text->size,
                                      &(pln_encode_options){.bare = true}, &ids, &count);
    if (!status)
        status = score_text(&s, ids, count, (size_t)window);
    pln_free(ids);
    if (status)
        return status;
    /* JSON has no infinity. */
    double perplexity = fmin(exp(s.surprise / (double)s.scored), DBL_MAX);
    if (!json) {
        printf("perplexity %.4f over %zu tokens, in windows of %d\n", perplexity, s.scored, window);
        return PLN_OK;
    }
    pln_json_writer w = cli_begin_json();
    pln_json_put_double(&w, "perplexity", perplexity);
    pln_json_put_integer(&w, "tokens", (int64_t)s.scored);
    pln_json_put_integer(&w, "window", window);
    return cli_print_json(&w);
}

int cli_perplexity(cli_call *call) {
    bool json = false;
    const cli_option options[] = {
        {"window", 0, "N", "tokens a window (2048, or the model's context if that is less)",
         .integer = &call->context.context_length, .min = 2, .max = INT_MAX},
        CLI_CHUNK_OPTION(call),
        CLI_ADAPTER_OPTION(call),
        {"json", 0, NULL, "print one JSON object", .flag = &json},
        {0},
    };
    cli_parse(call, options);
    cli_lead(call);
    cli_text text = {0};
    cli_model opened = {0};
    pln_status status = cli_read_text_file(call->operands[1], &text);
    if (!status)
        status = cli_open_model(call, CLI_WITH_TEXT, &opened);
    if (!status)
        status = report(&opened, &text, call->context.context_length, json);
    cli_close_model(&opened);
    free(text.data);
    return cli_exit_status(status);
}
