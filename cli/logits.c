/* planish logits: every token's logits as a NumPy file, to compare with other implementations. */
#include "cli.h"
#include "output_file.h"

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

static pln_status write_logits(const cli_model *opened, const int32_t *tokens, size_t count,
                               size_t prefill, const char *path) {
    if (count > (size_t)opened->info.context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%zu tokens do not fit the context of %d", count,
                        opened->info.context_length);
    size_t vocabulary = (size_t)opened->info.vocabulary;
    float *logits = malloc(count * vocabulary * sizeof *logits);
    if (!logits)
        return pln_fail(PLN_ERROR_MEMORY, "out of memory for %zu rows of logits", count);
    pln_feed_options prompt = {.logits = logits, .all_logits = true};
    pln_feed_options steps = {
        .phase = PLN_DECODE, .logits = logits + prefill * vocabulary, .all_logits = true};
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
    const cli_option options[] = {
        {"tokens", 0, "1,2,3", "the token ids", .text = &list},
        {"output", 'o', "FILE", "where to write the f32 array [tokens, vocabulary]", .text = &path},
        {"prefill", 0, "N", "take the first N as a prompt and the rest as decode steps",
         .integer = &prefill, .max = INT_MAX},
        CLI_CHUNK_OPTION(call),
        {0},
    };
    cli_parse(call, options);
    if (!list || !path)
        cli_bad_usage(call, "logits needs --tokens and -o");
    size_t count;
    int32_t *tokens = cli_parse_list(call, "--tokens", list, 0, INT32_MAX, &count);

    cli_model opened;
    pln_status status = cli_open_model(call, CLI_TOKENS_ONLY, &opened);
    if (!status)
        status = write_logits(&opened, tokens, count,
                              (size_t)prefill < count ? (size_t)prefill : count, path);
    cli_close_model(&opened);
    free(tokens);
    return cli_exit_status(status);
}
