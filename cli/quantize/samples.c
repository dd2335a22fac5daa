#include "quantize/samples.h"

#include "common/arithmetic.h"
#include "support/bytes.h"
#include "support/try.h"
#include "terminal/terminal.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 512,
    MOST_SEEN = 128, /* windows */
    MOST_HELD_OUT = 4,
    FEWEST_TOKENS = 256,
    WRITTEN_WINDOWS = 8,
    WRITTEN_LENGTH = 64,
};

typedef struct token_run {
    const int32_t *ids;
    size_t count;
    int32_t opening; /* what the tokenizer starts a text with, or -1 */
} token_run;

/* Windows at even steps through the run. They overlap a little, rather than leave its end out. */
static pln_status cut(token_run run, size_t longest, size_t most, samples *windows) {
    size_t opens = run.opening >= 0, taken = pln_min(longest - opens, run.count);
    *windows =
        (samples){.count = pln_min(pln_ceil_div(run.count, taken), most), .length = opens + taken};
    windows->tokens = calloc(windows->count * windows->length, sizeof *windows->tokens);
    if (!windows->tokens)
        return pln_out_of_memory();
    for (size_t i = 0; i < windows->count; i++) {
        int32_t *window = windows->tokens + i * windows->length;
        size_t start = i ? (run.count - taken) * i / (windows->count - 1) : 0;
        window[0] = run.opening;
        memcpy(window + opens, run.ids + start, taken * sizeof *window);
    }
    return PLN_OK;
}

static pln_status split(token_run run, int context_length, samples *seen, samples *held_out) {
    if (run.count < FEWEST_TOKENS)
        return pln_fail(PLN_ERROR_ARGUMENT, "it has %zu tokens, and calibration needs at least %d",
                        run.count, FEWEST_TOKENS);
    size_t longest = pln_max(pln_min((size_t)context_length, WINDOW), 2);
    size_t held = pln_min(run.count / 10, MOST_HELD_OUT * longest);
    run.count -= held;
    PLN_TRY(cut(run, longest, MOST_SEEN, seen));
    return cut((token_run){run.ids + run.count, held, run.opening}, longest, MOST_HELD_OUT,
               held_out);
}

/* An empty text shows whether the tokenizer opens each with a token. */
static pln_status encode(const pln_tokenizer *tokenizer, const cli_text *text, int32_t **ids,
                         token_run *run) {
    size_t count;
    PLN_TRY(pln_tokenizer_encode(tokenizer, "", 0, NULL, ids, &count));
    int32_t opening = count ? (*ids)[0] : -1;
    pln_free(*ids);
    *ids = NULL;
    PLN_TRY(pln_tokenizer_encode(tokenizer, text->data, text->size, NULL, ids, &count));
    bool opens = count && (*ids)[0] == opening;
    *run = (token_run){opens ? *ids + 1 : *ids, count - opens, opens ? opening : -1};
    return PLN_OK;
}

pln_status samples_from_file(const pln_checkpoint *checkpoint, int context_length, const char *path,
                             samples *seen, samples *held_out) {
    pln_tokenizer *tokenizer;
    PLN_TRY(pln_tokenizer_load(checkpoint, &tokenizer));
    cli_text text = {0};
    int32_t *ids = NULL;
    token_run run = {0};
    pln_status status = cli_read_text_file(path, &text);
    if (!status)
        status = pln_in_context(encode(tokenizer, &text, &ids, &run), path);
    if (!status)
        status = pln_in_context(split(run, context_length, seen, held_out), path);
    pln_free(ids);
    free(text.data);
    pln_tokenizer_free(tokenizer);
    return status;
}

pln_status sample_reader_open(pln_device *device, const char *path, pln_precision precision,
                              sample_reader *reader) {
    *reader = (sample_reader){0};
    pln_model_options options = {.no_text = true, .no_images = true, .no_draft_head = true};
    PLN_TRY(pln_model_load(device, path, &options, &reader->model));
    PLN_TRY(pln_model_describe(reader->model, &reader->info));
    pln_context_options context = {.precision = precision, .snapshots = -1};
    PLN_TRY(pln_context_new(reader->model, &context, &reader->context));
    PLN_TRY(pln_sequence_new(reader->context, &reader->sequence));
    reader->logits = calloc((size_t)reader->info.vocabulary, SAMPLE_READER_ROWS * sizeof(float));
    return reader->logits ? PLN_OK : pln_out_of_memory();
}

void sample_reader_close(sample_reader *reader) {
    free(reader->logits);
    pln_sequence_free(reader->sequence);
    pln_context_free(reader->context);
    pln_model_free(reader->model);
}

pln_status sample_reader_feed(const sample_reader *reader, const samples *text, size_t window,
                              size_t at) {
    if (at == 0)
        PLN_TRY(pln_sequence_rewind(reader->sequence, 0));
    return pln_sequence_feed(reader->sequence, text->tokens + window * text->length + at,
                             pln_min(text->length - at, SAMPLE_READER_ROWS),
                             &(pln_feed_options){.logits = reader->logits, .all_logits = true});
}

/* Each window starts as a new document would: after an end token. */
static pln_status write_windows(const sample_reader *reader, pln_sequence **sequences,
                                samples *written) {
    int32_t opening = reader->info.end_token_count ? reader->info.end_tokens[0] : 0;
    const pln_sampling sampling = {.temperature = 1};
    pln_generate_options options[WRITTEN_WINDOWS];
    for (size_t i = 0; i < WRITTEN_WINDOWS; i++) {
        PLN_TRY(pln_sequence_new(reader->context, &sequences[i]));
        PLN_TRY(pln_sequence_feed(sequences[i], &opening, 1, NULL));
        options[i] = (pln_generate_options){.max_tokens = written->length - 1,
                                            .sampling = &sampling,
                                            .seed = i,
                                            .ignore_end = true};
    }
    PLN_TRY(pln_generate_batch(sequences, WRITTEN_WINDOWS, options, NULL));
    for (size_t i = 0; i < WRITTEN_WINDOWS;
         i++) /* a stop string of the model's may end one early */
        written->length = pln_min(written->length, pln_sequence_length(sequences[i]));
    for (size_t i = 0; i < WRITTEN_WINDOWS; i++)
        memcpy(written->tokens + i * written->length, pln_sequence_tokens(sequences[i]),
               written->length * sizeof *written->tokens);
    return PLN_OK;
}

pln_status samples_from_model(const sample_reader *reader, samples *written) {
    *written = (samples){calloc(WRITTEN_WINDOWS, WRITTEN_LENGTH * sizeof(int32_t)), WRITTEN_WINDOWS,
                         pln_min((size_t)reader->info.context_length, WRITTEN_LENGTH)};
    pln_sequence *sequences[WRITTEN_WINDOWS] = {0};
    pln_status status =
        written->tokens ? write_windows(reader, sequences, written) : pln_out_of_memory();
    for (size_t i = 0; i < WRITTEN_WINDOWS; i++)
        pln_sequence_free(sequences[i]);
    return status;
}
