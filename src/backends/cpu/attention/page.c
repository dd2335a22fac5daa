/* One step of the running softmax: a page's scores, their weights, and its weighted values. */
#include <string.h>

#include "backends/cpu/attention/pass.h"

/* A KV tile's keys or values, as a product reads them. */
typedef struct operand {
    const char *data;
    pln_dtype dtype;
    intptr_t ahead;
} operand;

/* Reading it prefetches `next`. At 4 bits each of its `rows` rows is spread on its own. */
static operand operand_of(const pass *p, const char *array, const char *next, int64_t rows) {
    const pln_cache_layout *layout = &p->g->layout;
    intptr_t ahead = next ? (intptr_t)next - (intptr_t)array : 0;
    if (layout->bits != 4)
        return (operand){array, layout->bits ? PLN_SIGNED_BYTES : layout->dtype, ahead};
    p->work->isa->spread_nibbles(array, rows, p->g->kv_tile.values / rows, ahead, p->spread);
    return (operand){p->spread, PLN_SIGNED_BYTES, 0};
}

static uint64_t bits_below(int64_t count) {
    return count <= 0 ? 0 : count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static uint64_t visible_keys(const pass *p, int64_t r, int64_t page) {
    int64_t start = page * PLN_PAGE_TOKENS;
    uint64_t visible = bits_below(p->end[r] - start) & ~bits_below(p->first[r] - start);
    const pln_buffer *segments = p->g->cached ? NULL : p->work->kernel->main.inputs[3];
    for (uint64_t left = segments ? visible : 0; left; left &= left - 1) {
        int key = __builtin_ctzll(left);
        if (pln_i32s(segments)[start + key] != pln_i32s(segments)[position_of(p->g, p->row + r)])
            visible &= ~(UINT64_C(1) << key);
    }
    return visible;
}

/* The lowest run of set bits. */
static uint64_t first_run(uint64_t mask) {
    return mask & ~(mask + (mask & -mask));
}

/* Adds the weighted values of the keys in `mask` to the sums of `rows` rows from `r`. Other keys
 * are never touched: even at a weight of zero, a NaN among them would spread. */
static void add_values(const pass *p, operand values, int64_t r, int64_t rows, uint64_t mask) {
    const geometry *g = p->g;
    for (uint64_t run; (run = first_run(mask)) != 0; mask &= ~run) {
        int key = __builtin_ctzll(run);
        p->work->isa->multiply_floats(&(pln_float_product){
            .a = p->scores + r * g->group * PLN_PAGE_TOKENS + key,
            .a_stride = PLN_PAGE_TOKENS,
            .b = values.data + key * g->width * pln_operand_bytes(values.dtype),
            .b_stride = g->width,
            .b_dtype = values.dtype,
            .depth = 64 - __builtin_clzll(run) - key,
            .ahead = values.ahead,
            .sums = {p->sums + r * g->group * g->width, rows * g->group, g->width, g->width}});
    }
}

static void score_keys(const pass *p, const char *kv_tile, uint64_t wanted) {
    const geometry *g = p->g;
    int64_t queries = p->rows * g->group, columns = pln_padded(64 - __builtin_clzll(wanted));
    operand keys = operand_of(p, kv_tile, kv_tile + g->kv_tile.values, 1);
    memset(p->scores, 0, (size_t)queries * PLN_PAGE_TOKENS * sizeof(float));
    p->work->isa->multiply_floats(
        &(pln_float_product){.a = p->queries,
                             .a_stride = g->width,
                             .b = keys.data,
                             .b_stride = PLN_PAGE_TOKENS,
                             .b_dtype = keys.dtype,
                             .depth = g->size,
                             .ahead = keys.ahead,
                             .sums = {p->scores, queries, columns, PLN_PAGE_TOKENS}});
}

static void weigh_query(const pass *p, const char *kv_tile, int64_t query, uint64_t visible) {
    const pln_isa *isa = p->work->isa;
    float *scores = p->scores + query * PLN_PAGE_TOKENS, *sums = p->sums + query * p->g->width;
    const float *scales =
        p->g->layout.bits ? (const float *)(kv_tile + p->g->kv_tile.scales) : NULL;
    float scale = p->g->params->scalar * code_factor(p->g), cap = p->g->params->soft_cap;
    if (scales)
        isa->apply(PLN_OP_MUL, scores, scores, scales, 0, PLN_PAGE_TOKENS);
    if (cap > 0) {
        isa->apply(PLN_OP_SCALE, scores, scores, NULL, scale, PLN_PAGE_TOKENS);
        isa->apply(PLN_OP_SOFT_CAP, scores, scores, NULL, cap, PLN_PAGE_TOKENS);
    }
    float factor = isa->weigh(scores, visible, cap > 0 ? 1 : scale, &p->states[query]);
    if (scales)
        isa->apply(PLN_OP_MUL, scores, scores, scales + PLN_PAGE_TOKENS, 0, PLN_PAGE_TOKENS);
    if (factor != 1)
        isa->apply(PLN_OP_SCALE, sums, sums, NULL, factor, p->g->width);
}

/* NULL if the page table's entry is out of range. */
static const char *kv_tile_of(const pass *p, int64_t page) {
    if (!p->table)
        return copied_kv_tile(p->work, p->g, p->key_head, page);
    const pln_params *params = p->g->params;
    if (p->table[page] < 0 || p->table[page] >= params->cache->pages)
        return NULL;
    return pln_cpu_cache_kv_tile(params->cache, p->table[page], params->layer, p->key_head);
}

void pln_attend_to_page(const pass *p, pln_worker *worker, int64_t page, bool is_last) {
    uint64_t visible[MOST_TASK_ROWS], by_any = 0, by_all = UINT64_MAX;
    for (int64_t r = 0; r < p->rows; r++) {
        visible[r] = visible_keys(p, r, page);
        by_any |= visible[r];
        by_all &= visible[r];
    }
    if (!by_any || (p->table && !pln_worker_check(worker, PLN_FAULT_PAGE, p->table[page],
                                                  p->g->params->cache->pages)))
        return;
    const char *kv_tile = kv_tile_of(p, page), *next = is_last ? NULL : kv_tile_of(p, page + 1);
    score_keys(p, kv_tile, by_any);
    for (int64_t r = 0; r < p->rows; r++) {
        for (int64_t i = 0; visible[r] && i < p->g->group; i++)
            weigh_query(p, kv_tile, r * p->g->group + i, visible[r]);
    }

    /* The rows take the keys that they share together, and each still adds its own in order. */
    operand values = operand_of(p, kv_tile + p->g->kv_tile.values, next, PLN_PAGE_TOKENS);
    uint64_t shared = first_run(by_all), earlier = (shared & -shared) - 1;
    for (int64_t r = 0; r < p->rows; r++)
        add_values(p, values, r, 1, visible[r] & earlier);
    add_values(p, values, 0, p->rows, shared);
    for (int64_t r = 0; r < p->rows; r++)
        add_values(p, values, r, 1, visible[r] & ~earlier & ~shared);
}
