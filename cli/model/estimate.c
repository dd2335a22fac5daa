#include "model/estimate.h"

#include "common/arithmetic.h"
#include "model/check.h"
#include "support/try.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* This process with its libraries. Linux's ru_maxrss would count the parent's memory too. */
static uint64_t resident_bytes(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file) {
        struct rusage usage; /* macOS counts in bytes */
        return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_maxrss : 0;
    }
    char line[128];
    const char *pages = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    (void)fclose(file);
    return pages ? strtoull(pages, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

/* A model that also takes images keeps its text model's settings apart. */
static uint64_t size_setting(const pln_checkpoint *checkpoint, const char *key, int fallback) {
    char nested[64];
    (void)snprintf(nested, sizeof nested, "text_config.%s", key);
    double size = pln_checkpoint_config_number(checkpoint, key,
                                               pln_checkpoint_config_number(checkpoint, nested, 0));
    return size >= 1 && size <= INT_MAX ? (uint64_t)size : (uint64_t)fallback;
}

/* What running adds to the process beside tensors: the compiled graphs, and the tokenizer. */
static uint64_t program_bytes(const pln_checkpoint *checkpoint) {
    enum { BYTES_PER_LAYER = 256 << 10, BYTES_PER_TOKEN = 100 }; /* as measured */
    return resident_bytes() + size_setting(checkpoint, "num_hidden_layers", 0) * BYTES_PER_LAYER +
           size_setting(checkpoint, "vocab_size", 0) * BYTES_PER_TOKEN;
}

static bool is_encoder(const pln_checkpoint *checkpoint) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++)
        if (strstr(pln_checkpoint_tensor(checkpoint, i)->name, "encoder.layer."))
            return true;
    return false;
}

/* For one text. An encoder has no cache, and its arena is fullest in attention or in the MLP. */
static pln_status estimate_encoder(pln_device *device, const char *path,
                                   const pln_checkpoint *checkpoint, int asked_length,
                                   pln_memory_estimate *memory) {
    uint64_t length = size_setting(checkpoint, "max_position_embeddings", 512);
    if (asked_length)
        length = pln_min(length, (uint64_t)asked_length);
    uint64_t width = size_setting(checkpoint, "hidden_size", 768);
    uint64_t heads = size_setting(checkpoint, "num_attention_heads", 12);
    uint64_t attention = 3 * width + 2 * heads * length;
    uint64_t mlp = 2 * width + size_setting(checkpoint, "intermediate_size", 3072);
    memory->working_bytes = length * pln_max(attention, mlp) * sizeof(float);
    memory->context_length = (int)length;
    return cli_check_encoder(device, path, &memory->weight_bytes);
}

static void note(char reason[CLI_REASON_SIZE]) {
    (void)snprintf(reason, CLI_REASON_SIZE, "%s", pln_last_error());
}

/* A folder with no tokenizer still serves for token ids. One that is refused is a fault. */
static pln_status try_text(const char *path, cli_estimate *estimate) {
    pln_status status = cli_check_text(path, estimate->is_encoder ? CLI_WITH_TEXT : CLI_WITH_CHAT);
    if (!status)
        return PLN_OK;
    char why[CLI_REASON_SIZE];
    note(why);
    status = cli_check_text(path, CLI_WITH_TEXT);
    if (status && status != PLN_ERROR_IO)
        return status;
    memcpy(status ? estimate->no_text : estimate->no_chat, why, sizeof why);
    return PLN_OK;
}

static pln_status estimate_decoder(pln_device *device, const char *path,
                                   const pln_checkpoint *checkpoint,
                                   const pln_context_options *context, cli_estimate *estimate) {
    PLN_TRY(pln_model_estimate(device, checkpoint, context, &estimate->memory));
    pln_status status = cli_check_model(device, path);
    if (status != PLN_ERROR_MEMORY)
        return status;
    note(estimate->too_large);
    return PLN_OK;
}

pln_status cli_estimate_model(pln_device *device, const char *path,
                              const pln_checkpoint *checkpoint, const pln_context_options *context,
                              cli_estimate *estimate) {
    *estimate = (cli_estimate){.is_encoder = is_encoder(checkpoint)};
    PLN_TRY(pln_device_describe(device, &estimate->device));
    if (estimate->device.kind == PLN_DEVICE_CPU)
        estimate->program_bytes = program_bytes(checkpoint);
    pln_status status =
        estimate->is_encoder
            ? estimate_encoder(device, path, checkpoint, context->context_length, &estimate->memory)
            : estimate_decoder(device, path, checkpoint, context, estimate);
    if (!status)
        status = try_text(path, estimate);
    if (status != PLN_ERROR_UNSUPPORTED && status != PLN_ERROR_FORMAT && status != PLN_ERROR_LIMIT)
        return status;
    note(estimate->cannot_run);
    return PLN_OK;
}

/* Ranks on one device must fit it together, as loading requires. */
static bool weights_fit(const cli_shares *shares, size_t rank) {
    uint64_t bytes = 0;
    for (size_t other = 0; other < shares->count; other++)
        if (strcmp(shares->devices[other].name, shares->devices[rank].name) == 0)
            bytes += shares->memory[other].weight_bytes;
    return bytes <= shares->devices[rank].free_bytes;
}

pln_status cli_estimate_shares(const pln_ranks *ranks, const pln_checkpoint *checkpoint,
                               const pln_context_options *context, cli_estimate *whole,
                               cli_shares *shares) {
    if (whole->cannot_run[0])
        return PLN_OK;
    if (whole->is_encoder)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "only a language model can be split");
    pln_split split;
    PLN_TRY(pln_model_estimate_split(ranks, checkpoint, context, shares->memory, &split));
    shares->count = ranks->device_count;
    shares->split = split == PLN_SPLIT_LAYERS ? "layers" : "tensors";
    whole->too_large[0] = 0;
    for (size_t rank = 0; rank < shares->count; rank++)
        PLN_TRY(pln_device_describe(ranks->devices[rank], &shares->devices[rank]));
    for (size_t rank = 0; rank < shares->count; rank++)
        if (!weights_fit(shares, rank))
            (void)snprintf(whole->too_large, CLI_REASON_SIZE, "the ranks' weights do not fit %s",
                           shares->devices[rank].name);
    return PLN_OK;
}
