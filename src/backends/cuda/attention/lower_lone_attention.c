/* Launching lone_attention_hopper.cu. */
#include <stdio.h>

#include "backends/cuda/attention/lone_attention_arguments.h"
#include "backends/cuda/attention/lower_attention.h"
#include "backends/cuda/device/lowerings.h"

static bool is_wide(const pln_cuda_heads *heads) {
    return heads->value_size == PLN_LONE_WIDE;
}

static bool has_a_kernel(const pln_cuda_attention_arguments *all) {
    int size = all->heads.head_size;
    if (all->is_latent)
        return size == PLN_LONE_LATENT_KEYS && is_wide(&all->heads);
    return size == all->heads.value_size && size >= 64 && (size & (size - 1)) == 0;
}

static bool has_usual_dtypes(const pln_cuda_heads *heads) {
    /* An array that is left out counts as f32. */
    return heads->pages.layer.dtype == PLN_F16 && !heads->pages.bits && heads->q_dtype == PLN_F16 &&
           heads->q.source.dtype == PLN_F32 && heads->k.source.dtype == PLN_F32 &&
           heads->v.dtype == PLN_F32;
}

static int count_head_sets(const pln_cuda_heads *heads) {
    return (int)pln_ceil_div(heads->q.heads / heads->pages.heads, PLN_LONE_HEADS);
}

static int64_t blocks_a_segment(const pln_cuda_heads *heads) {
    return (int64_t)count_head_sets(heads) * heads->pages.heads *
           PLN_LONE_BLOCKS(heads->value_size);
}

static bool fits_mailboxes(const pln_cuda_attention_arguments *all) {
    const pln_cuda_heads *heads = &all->heads;
    size_t sets = (size_t)count_head_sets(heads) * (size_t)heads->pages.heads;
    size_t mailboxes = sets * (size_t)pln_cuda_most_segments(all) * (size_t)heads->value_size / 16;
    return mailboxes * sizeof(pln_cuda_lone_mailbox) <= PLN_CUDA_MAILBOX_BYTES;
}

bool pln_cuda_is_lone_attention(const pln_cuda_card *card, const pln_kernel *kernel,
                                const pln_cuda_attention_arguments *all) {
    const pln_cuda_heads *heads = &all->heads;
    return card->is_hopper && kernel->phase == PLN_DECODE && all->is_cached && heads->rows == 1 &&
           has_a_kernel(all) && has_usual_dtypes(heads) && heads->soft_cap == 0 && !all->has_bias &&
           !all->has_horizons && blocks_a_segment(heads) <= card->sm_count &&
           (is_wide(heads) || fits_mailboxes(all));
}

pln_status pln_cuda_emit_lone_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                        const pln_cuda_attention_arguments *all) {
    const pln_cuda_heads *heads = &all->heads;
    int64_t blocks = blocks_a_segment(heads), sm_count = recorder->card->sm_count;
    int64_t filling = (is_wide(heads) ? 1 : 2) * sm_count / blocks;
    pln_cuda_lone_attention args = {.heads = *heads,
                                    .value_queries = all->value_queries.address,
                                    .head_sets = count_head_sets(heads),
                                    .splits = (int)pln_min(filling, pln_cuda_most_segments(all)),
                                    .is_place_steady = pln_cuda_can_read_early(&kernel->heads),
                                    .is_past_steady = kernel->heads.is_past_steady,
                                    .mailboxes =
                                        (pln_cuda_lone_mailbox *)recorder->workspace->mailboxes,
                                    .partials = (float *)(uintptr_t)kernel->scratch,
                                    .most_segments = pln_cuda_most_segments(all)};
    int columns = heads->head_size + heads->value_size;
    int keys = (is_wide(heads) ? 1 : PLN_LONE_PAGES) * PLN_PAGE_TOKENS;
    char function[32];
    (void)snprintf(function, sizeof function, "attend_%d_%d", heads->head_size, heads->value_size);
    recorder->took_half = false;
    pln_status status = pln_cuda_emit(
        recorder, &(pln_cuda_launch){.module = "lone_attention_hopper",
                                     .function = function,
                                     .grid = {blocks, args.splits},
                                     .threads = PLN_LONE_THREADS,
                                     .shared_bytes = sizeof(uint16_t) * columns * keys /
                                                     PLN_LONE_BLOCKS(heads->value_size),
                                     .arguments = &args});
    return status == PLN_OK && is_wide(heads) ? pln_cuda_emit_merge(recorder, kernel, all) : status;
}
