/* planish logits: every token's logits as a NumPy file, to compare with other implementations. */
#include "commands/commands.h"
#include "common/arithmetic.h"
#include "model/images.h"
#include "model/open.h"
#include "system/output_file.h"
#include "terminal/messages.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pln_status write_npy(const char *path, const float *values, size_t rows, size_t columns) {
    enum { HEADER_SIZE = 128, PREAMBLE_SIZE = 10 }; /* magic, version 1.0, and the text's length */
    char header[HEADER_SIZE] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_SIZE - PREAMBLE_SIZE};
    char *text = header + PREAMBLE_SIZE;
    int length =
        snprintf(text, HEADER_SIZE - PREAMBLE_SIZE,
                 "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", rows, columns);
    memset(text + length, ' ', (size_t)(HEADER_SIZE - PREAMBLE_SIZE - length));
    header[HEADER_SIZE - 1] = '\n';
    return cli_write_file(path, header, sizeof header, values, rows * columns * sizeof *values);
}

/* Moves the end of the prompt out of any image, and counts the images that come before it. */
static size_t split_images(int32_t image_token, const int32_t *tokens, size_t count,
                           size_t *prefill) {
    size_t images = 0;
    for (size_t i = 0; i < *prefill; i++) {
        bool goes_on = i + 1 < count && tokens[i + 1] == image_token;
        images += tokens[i] == image_token && !goes_on;
        *prefill += tokens[i] == image_token && goes_on && i + 1 == *prefill;
    }
    return images;
}

static pln_status write_logits(const cli_model *opened, const int32_t *tokens, size_t count,
                               const cli_images *images, size_t prefill, const char *path) {
    if (count > (size_t)opened->info.context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%zu tokens do not fit the context of %d", count,
                        opened->info.context_length);
    size_t vocabulary = (size_t)opened->info.vocabulary;
    float *logits = malloc(count * vocabulary * sizeof *logits);
    if (!logits)
        return pln_fail(PLN_ERROR_MEMORY, "out of memory for %zu rows of logits", count);
    size_t early =
        images->count ? split_images(opened->info.image_token, tokens, count, &prefill) : 0;
    if (early > images->count || prefill == count) /* a wrong count is for the library to report */
        early = images->count;
    pln_feed_options prompt = {
        .logits = logits, .all_logits = true, .images = images->items, .image_count = early};
    pln_feed_options steps = {.phase = PLN_DECODE,
                              .logits = logits + prefill * vocabulary,
                              .all_logits = true,
                              .images = images->items + early,
                              .image_count = images->count - early};
    pln_status status = pln_sequence_feed(opened->sequence, tokens, prefill, &prompt);
    if (!status)
        status = pln_sequence_feed(opened->sequence, tokens + prefill, count - prefill, &steps);
    if (!status)
        status = write_npy(path, logits, count, vocabulary);
    free(logits);
    return status;
}

int cli_logits(cli_call *call) {
    const char *list = NULL, *path = NULL;
    int prefill = INT_MAX;
    cli_texts image_paths = {0};
    const cli_option options[] = {
        {"tokens", 0, "1,2,3", "the token ids", .text = &list},
        {"output", 'o', "FILE", "the f32 array [tokens, vocabulary] to write; - for stdout",
         .text = &path},
        {"prefill", 0, "N", "take the first N as a prompt and the rest as decode steps",
         .integer = &prefill, .max = INT_MAX},
        CLI_CHUNK_OPTION(call),
        CLI_ADAPTER_OPTION(call),
        {"image", 0, "FILE", "fill the next run of image tokens; may be repeated",
         .texts = &image_paths},
        CLI_IMAGE_TOKENS_OPTION(call),
        {0},
    };
    cli_parse(call, options);
    if (!list || !path)
        cli_bad_usage(call, "logits needs --tokens and -o");
    size_t count;
    int32_t *tokens = cli_parse_list(call, "--tokens", list, 0, INT32_MAX, &count);
    call->needs_vision = call->has_images = image_paths.count > 0;
    cli_lead(call);

    cli_model opened = {0};
    cli_images images = {0};
    pln_status status = cli_add_images(&images, &image_paths);
    if (!status)
        status = cli_open_model(call, CLI_TOKENS_ONLY, &opened);
    if (!status)
        status = cli_check_images(&opened, &images);
    if (!status)
        status = cli_fit_context(call, &opened, count);
    if (!status)
        status = write_logits(&opened, tokens, count, &images, pln_min(prefill, count), path);
    cli_close_model(&opened);
    cli_keep_images(&images, 0);
    free(tokens);
    return cli_exit_status(status);
}
