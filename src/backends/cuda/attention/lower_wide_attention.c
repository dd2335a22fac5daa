/* Launching wide_attention.cu. */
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
    int warpgroups;
    int64_t blocks, splits;
    size_t shared_bytes, partial_bytes;
} plan;

static int query_bytes(const pln_cuda_wide_attention *wide, int warpgroups) {
    int atoms = wide->key_atoms + (wide->all.is_latent ? wide->value_atoms : 0);
    return warpgroups * PLN_WIDE_QUERIES *
           (atoms * 128 + PLN_WIDE_SCORE_PITCH * (int)sizeof(float));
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
    p->wide.most_segments = pln_cuda_most_segments(&p->wide.all);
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
                       .first_shift = pln_cuda_first_shift(all)}};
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

static plan plan_kernel(const pln_cuda_card *card, const pln_kernel *kernel,
                        const pln_cuda_attention_arguments *all) {
    plan p = plan_for(card, all, kernel->phase == PLN_DECODE && all->is_cached);
    p.wide.reads_early = all->is_cached && pln_cuda_can_read_early(&kernel->heads);
    p.wide.partials = p.partial_bytes ? (float *)(uintptr_t)kernel->scratch : NULL;
    return p;
}

bool pln_cuda_wide_attention_fits(const pln_cuda_card *card,
                                  const pln_cuda_attention_arguments *all) {
    return plan_for(card, all, true).shared_bytes <= card->shared_bytes;
}

size_t pln_cuda_wide_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel,
                                       const pln_cuda_attention_arguments *all) {
    return plan_kernel(card, kernel, all).partial_bytes;
}

size_t pln_cuda_merge_scratch(const pln_cuda_card *card, const pln_cuda_attention_arguments *all) {
    plan p = plan_for(card, all, true);
    return partial_bytes(&p.wide);
}

pln_status pln_cuda_emit_merge(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                               const pln_cuda_attention_arguments *all) {
    plan p = plan_kernel(recorder->card, kernel, all);
    p.wide.partials = (float *)(uintptr_t)kernel->scratch;
    return pln_cuda_emit_blocks(recorder, "wide_attention", "merge",
                                all->heads.rows * all->heads.q.heads, PLN_MERGE_THREADS, &p.wide);
}

pln_status pln_cuda_emit_wide_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                        const pln_cuda_attention_arguments *all) {
    plan p = plan_kernel(recorder->card, kernel, all);
    const pln_cuda_heads *heads = &all->heads;
    char function[16];
    (void)snprintf(function, sizeof function, "attend_%s",
                   heads->pages.bits ? "codes" : pln_dtype_name(heads->q.source.dtype));
    pln_cuda_launch launch = {.module = "wide_attention",
                              .function = function,
                              .grid = {p.blocks, p.splits},
                              .threads = 128 * p.warpgroups,
                              .shared_bytes = p.shared_bytes,
                              .arguments = &p.wide};
    recorder->took_half = false;
    pln_status status = pln_cuda_emit(recorder, &launch);
    return status == PLN_OK && p.partial_bytes ? pln_cuda_emit_merge(recorder, kernel, all)
                                               : status;
}
