/* One step of the running softmax: a page's scores, their weights, and its weighted values. */
#include <math.h>
#include <string.h>

#include "backends/cpu/attention/pass.h"
#include "backends/cpu/device/block.h"
#include "core/half.h"

/* A KV tile's keys or values, as a product reads them. */
typedef struct operand {
    const char *data;
    pln_dtype dtype;
    intptr_t ahead;
} operand;

/* Reading it prefetches `next`. At 4 bits each of its rows of `bytes` is spread on its own. */
static operand operand_of(const pass *p, const char *array, const char *next, int64_t rows,
                          int64_t bytes) {
    const pln_cache_layout *layout = &p->g->layout;
    intptr_t ahead = next ? (intptr_t)next - (intptr_t)array : 0;
    if (layout->bits != 4)
        return (operand){array, layout->bits ? PLN_SIGNED_BYTES : layout->dtype, ahead};
    p->work->isa->spread_nibbles(array, rows, bytes, ahead, p->spread);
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

/* The scores of the pass's queries, or of their value queries, for a page's first `columns`. */
static void score(const pass *p, const float *queries, int64_t size, operand keys, int64_t columns,
                  float *scores) {
    int64_t count = p->rows * p->g->group;
    memset(scores, 0, (size_t)count * PLN_PAGE_TOKENS * sizeof(float));
    p->work->isa->multiply_floats(
        &(pln_float_product){.a = queries,
                             .a_stride = p->g->query_width,
                             .b = keys.data,
                             .b_stride = PLN_PAGE_TOKENS,
                             .b_dtype = keys.dtype,
                             .depth = size,
                             .ahead = keys.ahead,
                             .sums = {scores, count, columns, PLN_PAGE_TOKENS}});
}

static operand values_as_keys(const pass *p, operand values) {
    int64_t size = p->g->value_size, width = p->g->width;
    if (values.dtype == PLN_SIGNED_BYTES) {
        for (int64_t i = 0; i < size; i++) {
            for (int key = 0; key < PLN_PAGE_TOKENS; key++)
                p->values_as_keys[i * PLN_PAGE_TOKENS + key] = values.data[key * width + i];
        }
    } else {
        pln_copy_window(p->work->isa, (pln_window){values.dtype, values.data, 1, width}, size,
                        PLN_PAGE_TOKENS, p->values_as_keys, PLN_PAGE_TOKENS);
    }
    return (operand){p->values_as_keys, values.dtype, 0};
}

/* Returns the keys of `visible` that the bias does not hide. */
static uint64_t add_bias(const pass *p, int64_t query, int64_t page, uint64_t visible) {
    const geometry *g = p->g;
    pln_bias_strides strides = pln_bias_strides_of(g->bias);
    int64_t first = (p->key_head * g->group + query % g->group) * strides.head +
                    (p->row + query / g->group) * strides.row +
                    page * PLN_PAGE_TOKENS * strides.key;
    for (uint64_t left = visible; left; left &= left - 1) {
        int key = __builtin_ctzll(left);
        float bias = pln_load(g->bias->dtype, pln_buffer_data(g->bias), first + key * strides.key);
        p->scores[query * PLN_PAGE_TOKENS + key] += bias;
        if (bias == -INFINITY)
            visible &= ~(UINT64_C(1) << key);
    }
    return visible;
}

/* Leaves a query's products with the keys and values, as their codes decode, in its scores. */
static void gather_scores(const pass *p, int64_t query, const float *scales) {
    const pln_isa *isa = p->work->isa;
    float *scores = p->scores + query * PLN_PAGE_TOKENS;
    if (scales)
        isa->apply(PLN_OP_MUL, scores, scores, scales, 0, PLN_PAGE_TOKENS);
    if (!is_latent(p->g))
        return;
    float *more = p->value_scores + query * PLN_PAGE_TOKENS;
    if (scales)
        isa->apply(PLN_OP_MUL, more, more, scales + PLN_PAGE_TOKENS, 0, PLN_PAGE_TOKENS);
    isa->apply(PLN_OP_ADD, scores, scores, more, 0, PLN_PAGE_TOKENS);
}

static void weigh_query(const pass *p, const char *kv_tile, int64_t page, int64_t query,
                        uint64_t visible) {
    const pln_isa *isa = p->work->isa;
    float *scores = p->scores + query * PLN_PAGE_TOKENS, *sums = p->sums + query * p->g->width;
    const float *scales =
        p->g->layout.bits ? (const float *)(kv_tile + p->g->kv_tile.scales) : NULL;
    float scale = p->g->params->scalar * code_factor(p->g), cap = p->g->params->soft_cap;
    gather_scores(p, query, scales);
    if (cap > 0 || p->g->bias) {
        isa->apply(PLN_OP_SCALE, scores, scores, NULL, scale, PLN_PAGE_TOKENS);
        scale = 1;
    }
    if (cap > 0)
        isa->apply(PLN_OP_SOFT_CAP, scores, scores, NULL, cap, PLN_PAGE_TOKENS);
    if (p->g->bias && !(visible = add_bias(p, query, page, visible))) {
        memset(scores, 0, PLN_PAGE_TOKENS * sizeof(float));
        return;
    }
    bool has_sums = p->states[query].total != 0;
    float factor = isa->weigh(scores, visible, scale, &p->states[query]);
    if (scales)
        isa->apply(PLN_OP_MUL, scores, scores, scales + PLN_PAGE_TOKENS, 0, PLN_PAGE_TOKENS);
    if (has_sums && factor != 1)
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
    const geometry *g = p->g;
    const char *value_rows = kv_tile + g->kv_tile.values;
    int64_t columns = pln_padded(64 - __builtin_clzll(by_any));
    score(p, p->queries, g->size, operand_of(p, kv_tile, value_rows, 1, g->kv_tile.values), columns,
          p->scores);
    operand values = operand_of(p, value_rows, next, PLN_PAGE_TOKENS, g->value_size / 2);
    if (is_latent(g))
        score(p, p->queries + pln_padded(g->size), g->value_size, values_as_keys(p, values),
              columns, p->value_scores);
    for (int64_t r = 0; r < p->rows; r++) {
        for (int64_t i = 0; visible[r] && i < p->g->group; i++)
            weigh_query(p, kv_tile, page, r * p->g->group + i, visible[r]);
    }

    /* The rows take the keys that they share together, and each still adds its own in order. */
    uint64_t shared = first_run(by_all), earlier = (shared & -shared) - 1;
    for (int64_t r = 0; r < p->rows; r++)
        add_values(p, values, r, 1, visible[r] & earlier);
    add_values(p, values, 0, p->rows, shared);
    for (int64_t r = 0; r < p->rows; r++)
        add_values(p, values, r, 1, visible[r] & ~earlier & ~shared);
}
