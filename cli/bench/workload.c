#include "bench/workload.h"

#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double cli_quantile(double *values, size_t count, double share) {
    if (count == 0)
        return NAN;
    qsort(values, count, sizeof *values, compare_doubles);
    double place = share * (double)(count - 1);
    size_t below = (size_t)place, above = below + (below + 1 < count);
    return values[below] + (values[above] - values[below]) * (place - (double)below);
}

void cli_arbitrary_tokens(const cli_model *opened, int32_t *tokens, size_t count, uint32_t seed) {
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525u + 1013904223u;
        tokens[i] = (int32_t)((seed >> 8) % (uint32_t)opened->info.vocabulary);
    }
}

pln_status cli_feed_arbitrary(const cli_model *opened, pln_sequence *sequence, size_t count,
                              uint32_t seed) {
    if (count == 0)
        return PLN_OK;
    int32_t *tokens = malloc(count * sizeof *tokens);
    if (!tokens)
        return pln_fail(PLN_ERROR_MEMORY, "out of memory");
    cli_arbitrary_tokens(opened, tokens, count, seed);
    pln_status status = pln_sequence_feed(sequence, tokens, count, NULL);
    free(tokens);
    return status;
}

/* Forks would be quicker to make, but their shared pages would flatter attention's speed. */
pln_status cli_batch_new(const cli_model *opened, size_t count, size_t length, cli_batch *batch) {
    *batch = (cli_batch){.count = count};
    pln_status status = PLN_OK;
    for (size_t i = 0; i < count && !status; i++) {
        status = pln_sequence_new(opened->context, &batch->sequences[i]);
        if (!status)
            status = cli_feed_arbitrary(opened, batch->sequences[i], length, (uint32_t)i);
    }
    return status;
}

void cli_batch_free(cli_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        pln_sequence_free(batch->sequences[i]);
}

static bool count_piece(void *user, const pln_piece *piece) {
    *(size_t *)user += piece->token >= 0;
    return true;
}

pln_status cli_generate_exactly(pln_sequence *const *sequences, size_t count, size_t tokens,
                                const pln_sampling *sampling) {
    pln_generate_options *options = calloc(count, sizeof *options);
    if (!options)
        return pln_fail(PLN_ERROR_MEMORY, "out of memory");
    size_t received = 0;
    for (size_t i = 0; i < count; i++)
        options[i] = (pln_generate_options){.on_piece = count_piece,
                                            .user = &received,
                                            .max_tokens = tokens,
                                            .sampling = sampling,
                                            .seed = i,
                                            .ignore_end = true,
                                            .draft_tokens = -1};
    pln_status status = pln_generate_batch(sequences, count, options, NULL);
    free(options);
    if (!status && received != count * tokens)
        return pln_fail(PLN_ERROR_LIMIT, "the context filled after %zu of %zu tokens",
                        received / count, tokens);
    return status;
}
