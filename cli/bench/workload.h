/* Made-up work for a model, which bench times and explain looks inside. */
#ifndef CLI_WORKLOAD_H
#define CLI_WORKLOAD_H

#include "model/open.h"

#define CLI_DEPTH_OPTION(target)                                                                   \
    { "depth", 'd', "N", "start after N tokens (0)", .integer = (target), .max = INT32_MAX }
#define CLI_BATCH_OPTION(target)                                                                   \
    {                                                                                              \
        "batch", 0, "N", "sequences to decode at once (1)", .integer = (target), .min = 1,         \
                                                            .max = PLN_MAX_BATCH                   \
    }

/* Sorts the values, and gives the one at `share` of the way up; NaN if there are none. */
double cli_quantile(double *values, size_t count, double share);

/* Writes `count` arbitrary tokens, chosen by `seed`. */
void cli_arbitrary_tokens(const cli_model *opened, int32_t *tokens, size_t count, uint32_t seed);

/* Appends `count` arbitrary tokens, chosen by `seed`, as a prompt. */
pln_status cli_feed_arbitrary(const cli_model *opened, pln_sequence *sequence, size_t count,
                              uint32_t seed);

typedef struct cli_batch {
    pln_sequence *sequences[PLN_MAX_BATCH];
    size_t count;
} cli_batch;

/* Makes `count` different sequences, each holding `length` tokens. Free it whatever this returns.
 */
pln_status cli_batch_new(const cli_model *opened, size_t count, size_t length, cli_batch *batch);
void cli_batch_free(cli_batch *batch);

/* Generates exactly `tokens` tokens for each sequence, every one reaching a callback as in `run`.
 */
pln_status cli_generate_exactly(pln_sequence *const *sequences, size_t count, size_t tokens,
                                const pln_sampling *sampling);

#endif
