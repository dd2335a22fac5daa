/* Whether a checkpoint will run on a device, and in how much memory. */
#ifndef CLI_ESTIMATE_H
#define CLI_ESTIMATE_H

#include <planish/lm.h>

enum { CLI_REASON_SIZE = 1024 };

typedef struct cli_estimate {
    pln_device_info device;
    bool is_encoder;
    pln_memory_estimate memory;
    uint64_t program_bytes; /* the process itself, if it shares the device's memory */

    /* Each is empty, or says why. The first leaves the figures unset. */
    char cannot_run[CLI_REASON_SIZE];
    char too_large[CLI_REASON_SIZE];
    char no_text[CLI_REASON_SIZE], no_chat[CLI_REASON_SIZE];
} cli_estimate;

/* `checkpoint` was opened from `path`. A model that cannot run is no failure. */
pln_status cli_estimate_model(pln_device *device, const char *path,
                              const pln_checkpoint *checkpoint, const pln_context_options *context,
                              cli_estimate *estimate);

typedef struct cli_shares {
    size_t count; /* 0 if the model cannot run */
    const char *split;
    pln_device_info devices[PLN_MAX_GROUP_SIZE];
    pln_memory_estimate memory[PLN_MAX_GROUP_SIZE];
} cli_shares;

/* What each of several devices would hold. It replaces the verdicts of `whole`, the estimate for
 * the first alone. */
pln_status cli_estimate_shares(const pln_ranks *ranks, const pln_checkpoint *checkpoint,
                               const pln_context_options *context, cli_estimate *whole,
                               cli_shares *shares);

#endif
