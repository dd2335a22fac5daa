/* Fetching experts from host memory. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/experts/fetch.cu"
#include "core/expert_cache.h"

enum { SM_BLOCKS = 4 };

static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card, (void)kernel;
    return sizeof(pln_cuda_moves);
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_expert_copy copies[PLN_MAX_REGIONS];
    pln_expert_copies(&kernel->main, copies); /* this layout has one region */
    pln_cuda_fetch_arguments args = {.request = pln_slot_request_of(&kernel->main),
                                     .moves = (pln_cuda_moves *)(uintptr_t)kernel->scratch,
                                     .faults = recorder->faults,
                                     .stack = copies->stack,
                                     .slots = copies->slots,
                                     .expert_units = (int64_t)copies->bytes / 16};
    int64_t blocks = pln_min(pln_ceil_div(args.expert_units, PLN_FETCH_THREADS),
                             SM_BLOCKS * (int64_t)recorder->card->sm_count);
    pln_status status =
        pln_cuda_emit_blocks(recorder, "fetch", "assign_slots", 1, PLN_MAX_SLOTS, &args);
    if (status == PLN_OK)
        status = pln_cuda_emit_blocks(recorder, "fetch", "copy_experts", blocks, PLN_FETCH_THREADS,
                                      &args);
    /* A linear that started early would take its weights to be there already. */
    recorder->has_broken_chain = true;
    return status;
}

const pln_cuda_op pln_cuda_fetch_ops[] = {
    {PLN_OP_FETCH_EXPERTS, {.scratch_bytes = scratch_bytes, .emit = emit}},
    {0},
};
