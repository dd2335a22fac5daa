/* Launching kernels/decode_attention.cu. */
#include <stdio.h>

#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/device/launch.h"

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_heads_kernel *heads = &kernel->heads;
    if (heads->k.source && heads->q.source->shape.dims[0] > PLN_ATTEND_PROLOGUE_ROWS)
        return "with this many rows a separate cache write is faster";
    return NULL;
}

static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_buffer *q = kernel->heads.q.source;
    return pln_cuda_rows(q) * PLN_ATTEND_SPLITS * (pln_cuda_columns(q) + PLN_PARTIAL_EXTRA) *
           sizeof(float);
}

static bool can_read_early(const pln_heads_kernel *heads) {
    const pln_buffer *early[] = {heads->sequences,     heads->positions,
                                 heads->page_tables,   heads->rotation.positions,
                                 heads->rotation.axes, heads->rotation.frequencies,
                                 heads->q.norm.weight, heads->k.norm.weight};
    for (size_t i = 0; i < sizeof early / sizeof(pln_buffer *); i++) {
        if (early[i] && !early[i]->is_steady)
            return false;
    }
    return true;
}

static bool is_aligned_f32(pln_cuda_array array) {
    return !array.address || (array.address % 16 == 0 && array.dtype == PLN_F32);
}

/* Whether with_usual_constants would change nothing. */
static bool is_usual(const pln_cuda_heads *heads, int size) {
    return is_aligned_f32(heads->q.source) && is_aligned_f32(heads->k.source) &&
           is_aligned_f32(heads->v) && heads->output.address % 16 == 0 &&
           heads->pages.layer.dtype == PLN_F16 && heads->q_dtype == PLN_F16 &&
           heads->attention_dtype == PLN_F32 && heads->soft_cap == 0 && heads->head_size == size;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_decode_attention_arguments arguments = {
        .heads = pln_cuda_heads_of(recorder, kernel),
        .is_steady = can_read_early(&kernel->heads),
        .partials = (float *)(uintptr_t)kernel->scratch,
        .counters = recorder->counters,
    };
    const pln_cuda_heads *heads = &arguments.heads;
    int group = heads->q.heads / heads->pages.heads;
    arguments.teams = (int)pln_ceil_div(group, PLN_ATTEND_HEADS);
    int64_t row_teams = (int64_t)heads->pages.heads * arguments.teams;

    /* Splits get blocks of their own while processors are left, which also keeps the teams that
     * need a counter few. */
    arguments.team_blocks = PLN_ATTEND_SPLITS;
    while (arguments.team_blocks > 1 &&
           heads->rows * row_teams * arguments.team_blocks > recorder->card->processors)
        arguments.team_blocks /= 2;

    int size = is_usual(heads, 64) ? 64 : heads->head_size <= 128 ? 128 : 256;
    int team_heads = group < PLN_ATTEND_HEADS ? group : PLN_ATTEND_HEADS;
    int warp_floats = team_heads * (size + PLN_PARTIAL_EXTRA);
    warp_floats = warp_floats > 128 ? warp_floats : 128; /* the prologue's need */
    char function[32];
    (void)snprintf(function, sizeof function, "attend_%s_%d",
                   heads->pages.bits       ? "codes"
                   : is_usual(heads, size) ? "usual"
                                           : pln_dtype_name(heads->pages.layer.dtype),
                   size);
    return pln_cuda_emit(
        recorder, &(pln_cuda_launch){.module = "decode_attention",
                                     .function = function,
                                     .grid = {heads->rows * arguments.team_blocks, row_teams},
                                     .threads = PLN_ATTEND_WARPS * 32,
                                     .shared_bytes = sizeof(float) * PLN_ATTEND_WARPS * warp_floats,
                                     .arguments = &arguments});
}

const pln_cuda_lowering pln_cuda_decode_attention = {refuses, scratch_bytes, emit};
