/* Launching wide_attention.cu and wide_step_hopper.cu. */
#include <stdio.h>

#include "backends/cuda/attention/lower_attention.h"
#include "backends/cuda/attention/order.h"
#include "backends/cuda/attention/wide_attention_arguments.h"
#include "backends/cuda/device/lowerings.h"

enum {
    ATOM_BYTES = PLN_PAGE_TOKENS * 128,
    MAX_PARTIAL_BYTES = 128 << 20,
    FEW_TILES = 16, /* with fewer, a block for each warpgroup shortens the wait */
};

typedef struct plan {
    pln_cuda_wide_attention wide;
    bool is_step; /* for wide_step_hopper.cu */
    int warpgroups;
    int64_t blocks, splits;
    size_t shared_bytes, partial_bytes;
} plan;

static int query_bytes(const pln_cuda_wide_attention *wide, int warpgroups) {
    int atoms = wide->key_atoms + (wide->all.is_latent ? wide->value_atoms : 0);
    return warpgroups * PLN_WIDE_QUERIES *
           (atoms * 128 + PLN_WIDE_SCORE_PITCH * (int)sizeof(float));
}

static int count_segments(const pln_cuda_wide_attention *wide) {
    const pln_cuda_attention_arguments *all = &wide->all;
    int window = all->heads.window;
    int64_t segments =
        pln_segment_number((int)pln_min(all->keys - 1, INT32_MAX), window, wide->first_shift) + 1;
    if (window > 0 && !all->has_horizons && !all->is_full)
        segments = pln_min(segments, (window >> wide->first_shift) + 2);
    return (int)segments;
}

/* A step's rows share no keys, so each gets whole tiles. */
static void cut_into_tiles(const pln_cuda_card *card, bool is_step, plan *p) {
    pln_cuda_wide_attention *wide = &p->wide;
    const pln_cuda_heads *heads = &wide->all.heads;
    int group = heads->q.heads / heads->pages.heads;
    bool has_room = (size_t)query_bytes(wide, PLN_WIDE_MOST_WARPGROUPS) + wide->slot_bytes <=
                    card->shared_bytes;
    bool has_work = heads->rows * heads->q.heads >= FEW_TILES * PLN_WIDE_QUERIES &&
                    (!is_step || group > PLN_WIDE_QUERIES);
    p->warpgroups = has_room && has_work ? PLN_WIDE_MOST_WARPGROUPS : 1;
    int tile = p->warpgroups * PLN_WIDE_QUERIES;
    wide->row_queries = is_step ? (int)pln_round_up(group, tile) : group;
    p->blocks = pln_ceil_div(heads->rows * wide->row_queries, tile) * heads->pages.heads;
}

static size_t partial_bytes(const pln_cuda_wide_attention *wide) {
    const pln_cuda_heads *heads = &wide->all.heads;
    return sizeof(float) * heads->rows * heads->q.heads * wide->most_segments *
           (heads->value_size + PLN_PARTIAL_EXTRA);
}

static void split_segments(const pln_cuda_card *card, plan *p) {
    p->wide.most_segments = count_segments(&p->wide);
    p->splits = pln_min(2 * card->sm_count / p->blocks, p->wide.most_segments);
    p->partial_bytes = partial_bytes(&p->wide);
    if (p->splits < 4 || p->partial_bytes > MAX_PARTIAL_BYTES)
        p->splits = 1, p->partial_bytes = 0;
}

static plan plan_for(const pln_cuda_card *card, const pln_cuda_attention_arguments *all,
                     bool is_step) {
    const pln_cuda_heads *heads = &all->heads;
    plan p = {.wide = {.all = *all,
                       .key_atoms = PLN_WHOLE_ATOMS(heads->head_size) / 64,
                       .value_atoms = PLN_WHOLE_ATOMS(heads->value_size) / 64,
                       .first_shift = pln_cuda_has_wide_heads(all) ? PLN_WIDE_SEGMENT_SHIFT
                                                                   : PLN_FIRST_SEGMENT_SHIFT}};
    pln_cuda_wide_attention *wide = &p.wide;
    wide->slot_bytes =
        ATOM_BYTES * (all->is_latent ? wide->key_atoms + wide->value_atoms
                                     : (int)pln_max(wide->key_atoms, wide->value_atoms));
    cut_into_tiles(card, is_step, &p);
    split_segments(card, &p);
    /* A block with little to do gains more from starting beside the kernel before it. */
    int room =
        p.splits > 1 && p.warpgroups == 1 ? pln_cuda_overlap_bytes(card) : (int)card->shared_bytes;
    int fixed = query_bytes(wide, p.warpgroups);
    wide->slots = (int)pln_max(pln_min((room - fixed) / wide->slot_bytes, PLN_WIDE_MOST_SLOTS), 1);
    p.shared_bytes = (size_t)fixed + (size_t)wide->slots * wide->slot_bytes;
    return p;
}

static bool is_f32(pln_cuda_array array) {
    return array.dtype == PLN_F32; /* as one that is left out is */
}

bool pln_cuda_is_a_wide_step(const pln_cuda_card *card, const pln_kernel *kernel,
                             const pln_cuda_attention_arguments *all) {
    const pln_cuda_heads *heads = &all->heads;
    int key_size = all->is_latent ? PLN_LATENT_STEP_KEYS : PLN_WIDE_STEP_VALUES;
    return card->is_hopper && kernel->phase == PLN_DECODE && all->is_cached && heads->rows == 1 &&
           heads->head_size == key_size && heads->value_size == PLN_WIDE_STEP_VALUES &&
           heads->pages.layer.dtype == PLN_F16 && heads->q_dtype == PLN_F16 &&
           is_f32(heads->q.source) && is_f32(heads->k.source) && is_f32(heads->v) &&
           heads->soft_cap == 0 && !all->has_bias && !all->has_horizons;
}

/* It always splits its segments, and holds a page's keys and values together. */
static plan as_a_step(const pln_cuda_card *card, plan p) {
    pln_cuda_wide_attention *wide = &p.wide;
    const pln_cuda_heads *heads = &wide->all.heads;
    p.blocks =
        pln_ceil_div(heads->q.heads / heads->pages.heads, PLN_WIDE_QUERIES) * heads->pages.heads;
    p.splits = pln_min(pln_ceil_div(card->sm_count, p.blocks), wide->most_segments);
    p.partial_bytes = partial_bytes(wide);
    p.shared_bytes =
        (size_t)query_bytes(wide, 1) + (size_t)(wide->key_atoms + wide->value_atoms) * ATOM_BYTES;
    p.is_step = true;
    return p;
}

static plan plan_kernel(const pln_cuda_card *card, const pln_kernel *kernel,
                        const pln_cuda_attention_arguments *all) {
    plan p = plan_for(card, all, kernel->phase == PLN_DECODE && all->is_cached);
    return pln_cuda_is_a_wide_step(card, kernel, all) ? as_a_step(card, p) : p;
}

bool pln_cuda_wide_attention_fits(const pln_cuda_card *card,
                                  const pln_cuda_attention_arguments *all) {
    return plan_for(card, all, true).shared_bytes <= card->shared_bytes;
}

size_t pln_cuda_wide_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel,
                                       const pln_cuda_attention_arguments *all) {
    return plan_kernel(card, kernel, all).partial_bytes;
}

pln_status pln_cuda_emit_wide_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                        const pln_cuda_attention_arguments *all) {
    plan p = plan_kernel(recorder->card, kernel, all);
    const pln_cuda_heads *heads = &all->heads;
    p.wide.reads_early = all->is_cached && pln_cuda_can_read_early(&kernel->heads);
    p.wide.partials = p.partial_bytes ? (float *)(uintptr_t)kernel->scratch : NULL;
    char function[16];
    (void)snprintf(function, sizeof function, "attend_%s",
                   p.is_step           ? all->is_latent ? "latent" : "512"
                   : heads->pages.bits ? "codes"
                                       : pln_dtype_name(heads->q.source.dtype));
    pln_cuda_launch launch = {.module = p.is_step ? "wide_step_hopper" : "wide_attention",
                              .function = function,
                              .grid = {p.blocks, p.splits},
                              .threads = p.is_step ? PLN_WIDE_STEP_THREADS : 128 * p.warpgroups,
                              .shared_bytes = p.shared_bytes,
                              .arguments = &p.wide};
    recorder->took_half = false;
    pln_status status = pln_cuda_emit(recorder, &launch);
    if (status != PLN_OK || !p.partial_bytes)
        return status;
    return pln_cuda_emit_blocks(recorder, "wide_attention", "merge", heads->rows * heads->q.heads,
                                PLN_MERGE_THREADS, &p.wide);
}
