/* Launching decode_attention.cu, and work_list.cu before it. */
#include <stdio.h>

#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/attention/lower_attention.h"
#include "backends/cuda/attention/order.h"
#include "backends/cuda/device/lowerings.h"

_Static_assert(sizeof(pln_cuda_work_list) <= PLN_CUDA_WORK_LIST_BYTES, "a list must fit");

enum {
    /* One block reads this many times an SM's share of the bandwidth, so a row must be that much
     * longer than its share before splitting it pays. Then there is the fold, worth these pages. */
    BLOCK_SPEED = 2,
    FOLD_PAGES = 4,
    STATIC_BYTES_A_COLUMN = 80,
};

static const pln_cache_layout *layout_of(const pln_kernel *kernel) {
    return &kernel->main.params.cache->layout;
}

static int count_head_sets(const pln_kernel *kernel) {
    int64_t group = kernel->heads.q.source->shape.dims[1] / layout_of(kernel)->heads;
    return (int)pln_ceil_div(group, PLN_ATTEND_HEADS);
}

static int64_t blocks_an_item(const pln_kernel *kernel) {
    return (int64_t)layout_of(kernel)->heads * count_head_sets(kernel);
}

/* Only so many rows can each have more than their share. */
static int most_partials(const pln_cuda_card *card, const pln_kernel *kernel) {
    int64_t split_rows = pln_min(kernel->heads.q.source->shape.dims[0],
                                 card->sm_count / (BLOCK_SPEED * blocks_an_item(kernel)));
    int64_t positions = pln_cuda_columns(kernel->heads.page_tables) * PLN_PAGE_TOKENS;
    int segments = pln_cuda_segments_seen(positions, kernel->main.params.window,
                                          PLN_FIRST_SEGMENT_SHIFT, true);
    return (int)pln_min(split_rows * segments, PLN_LIST_PARTIALS);
}

size_t pln_cuda_decode_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_buffer *q = kernel->heads.q.source;
    return sizeof(float) * most_partials(card, kernel) * q->shape.dims[1] *
           (pln_cuda_columns(q) + PLN_PARTIAL_EXTRA);
}

bool pln_cuda_can_read_early(const pln_heads_kernel *heads) {
    const pln_buffer *early[] = {heads->sequences,     heads->positions,
                                 heads->page_tables,   heads->rotation.positions,
                                 heads->rotation.axes, heads->rotation.frequencies,
                                 heads->q.norm.weight, heads->k.norm.weight,
                                 heads->v_norm.weight, heads->horizons};
    for (size_t i = 0; i < sizeof early / sizeof(pln_buffer *); i++) {
        if (early[i] && !early[i]->is_steady)
            return false;
    }
    return true;
}

static bool is_same(const pln_buffer *a, const pln_buffer *b) {
    return a->address == b->address && pln_cuda_columns(a) == pln_cuda_columns(b) &&
           pln_cuda_rows(a) == pln_cuda_rows(b);
}

static bool have_same_work(const pln_kernel *a, const pln_kernel *b) {
    return is_same(a->heads.sequences, b->heads.sequences) &&
           is_same(a->heads.positions, b->heads.positions) &&
           is_same(a->heads.page_tables, b->heads.page_tables) &&
           a->main.params.window == b->main.params.window &&
           blocks_an_item(a) == blocks_an_item(b) && !a->heads.k.source == !b->heads.k.source;
}

/* Finds the list that an earlier layer made for the same rows, or else makes one. */
static pln_status find_list(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                            pln_cuda_decode_attention_arguments *args, bool *is_new) {
    bool can_share = pln_cuda_can_read_early(&kernel->heads) && args->rows == args->heads.rows;
    int index = 0;
    for (; index < PLN_CUDA_WORK_LISTS; index++) {
        const pln_cuda_listed *listed = &recorder->listed[index];
        if (can_share && listed->kernel && listed->has_all_rows == args->takes_all &&
            have_same_work(listed->kernel, kernel))
            break;
    }
    *is_new = index == PLN_CUDA_WORK_LISTS;
    if (*is_new)
        index = recorder->lists_made++ % PLN_CUDA_WORK_LISTS;
    recorder->listed[index] = (pln_cuda_listed){can_share ? kernel : NULL, args->takes_all};
    args->list = (pln_cuda_work_list *)recorder->workspace->work_lists[index];
    return *is_new
               ? pln_cuda_emit_blocks(recorder, "work_list", "list_work", 1, PLN_LIST_THREADS, args)
               : PLN_OK;
}

static bool is_usual(const pln_cuda_heads *heads, int size) {
    return pln_cuda_has_usual_heads(heads, size) && heads->attention_dtype == PLN_F32 &&
           heads->soft_cap == 0;
}

/* As many stages as leave room for a second block on the SM, which covers this one's prologue. */
static int count_stages(const pln_cuda_card *card, int size, int64_t blocks) {
    int stage_bytes = 4 * PLN_PAGE_TOKENS * size;
    int room = blocks > card->sm_count || (card->is_hopper && size <= 128)
                   ? pln_cuda_overlap_bytes(card)
                   : (int)card->shared_bytes;
    int stages = (room - STATIC_BYTES_A_COLUMN * size) / stage_bytes;
    return (int)pln_max(pln_min(stages, PLN_ATTEND_MOST_STAGES), 1);
}

static pln_status emit_rows(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                            pln_cuda_decode_attention_arguments *args) {
    bool has_new_list;
    pln_status status = find_list(recorder, kernel, args, &has_new_list);
    if (status != PLN_OK)
        return status;
    const pln_cuda_heads *heads = &args->heads;
    int size = is_usual(heads, 64) ? 64 : heads->head_size <= 128 ? 128 : 256;
    char function[32];
    (void)snprintf(function, sizeof function, "attend_%s_%d",
                   heads->pages.bits       ? "codes"
                   : is_usual(heads, size) ? "usual"
                                           : pln_dtype_name(heads->pages.layer.dtype),
                   size);
    /* A block takes further items if there are more than the grid has. Beside a prompt there may be
     * none, so there the grid is only what fills the card. */
    int64_t sets = blocks_an_item(kernel), sm_count = recorder->card->sm_count;
    int64_t filling = pln_max(2 * sm_count / sets, 1);
    int64_t items = args->takes_all ? pln_max(args->rows, filling) : filling;
    args->stages = count_stages(recorder->card, size, args->rows * sets);
    recorder->took_half = false;
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = "decode_attention",
                                                      .function = function,
                                                      .grid = {sets, items},
                                                      .threads = PLN_ATTEND_THREADS,
                                                      .shared_bytes = (size_t)args->stages * 4 *
                                                                      PLN_PAGE_TOKENS * size,
                                                      .is_unchained = has_new_list,
                                                      .arguments = args});
}

pln_status pln_cuda_emit_decode_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                          bool takes_all) {
    pln_cuda_decode_attention_arguments args = {
        .heads = pln_cuda_heads_of(recorder->faults, kernel),
        .head_sets = count_head_sets(kernel),
        .partials = (float *)(uintptr_t)kernel->scratch,
        .counters = recorder->workspace->counters,
        .takes_all = takes_all,
        .most_partials = most_partials(recorder->card, kernel),
        .split_pages = FOLD_PAGES,
        .split_share =
            (float)(BLOCK_SPEED * blocks_an_item(kernel)) / (float)recorder->card->sm_count,
    };
    args.key_pitch = pln_cuda_key_pitch(&args.heads.pages);
    pln_status status = PLN_OK;
    for (; args.first_row < args.heads.rows && status == PLN_OK; args.first_row += PLN_LIST_ROWS) {
        args.rows = (int)pln_min(args.heads.rows - args.first_row, PLN_LIST_ROWS);
        status = emit_rows(recorder, kernel, &args);
    }
    return status;
}
