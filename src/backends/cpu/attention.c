/* A task takes a few rows' queries for one key head through the keys, a page at a time, with a
 * running softmax. The plain op first copies its keys and values into sheets.
 *
 * Over a cache there is one order of summation, fixed by absolute positions: the softmax starts
 * afresh in each segment of SEGMENT_PAGES pages, and the segments are folded from left to right.
 * With few rows, a row's segments are split among tasks and the last to finish folds them. With
 * many, a task folds as it goes. The bits are the same. */
#include <math.h>
#include <string.h>

#include "backends/cpu/block.h"
#include "backends/cpu/heads.h"

enum {
    MOST_TASK_ROWS = 16,
    TASK_QUERIES = 48,
    SEGMENT_PAGES = 4,
    ENOUGH_TASKS = 32, /* rows are split until there are this many */
    MOST_SPLITS = 8,
};

typedef pln_attention_shape geometry;

/* That one row can see. */
static int64_t most_segments(const geometry *g) {
    int64_t all = pln_ceil_div(g->cached->page_tables->shape.dims[1], SEGMENT_PAGES);
    int64_t in_window = pln_ceil_div(g->params->window, SEGMENT_PAGES * PLN_PAGE_TOKENS) + 1;
    return g->params->window > 0 ? pln_min(all, in_window) : all;
}

static geometry geometry_of(const pln_work *work) {
    const pln_kernel *kernel = work->kernel;
    geometry g = {.params = &kernel->main.params, .splits = 1};
    const pln_shape *q;
    if (kernel->kind == PLN_KERNEL_HEADS) {
        g.cached = &kernel->heads;
        q = &g.cached->q.source->shape;
        g.output = g.cached->output;
        g.layout = g.params->cache->layout;
        g.key_heads = g.params->cache->layout.heads;
    } else {
        q = &kernel->main.inputs[0]->shape;
        g.output = kernel->main.outputs[0];
        g.layout = (pln_cache_layout){.dtype = PLN_F32, .head_size = (int)q->dims[2]};
        g.keys = kernel->main.inputs[1]->shape.dims[0];
        g.key_heads = kernel->main.inputs[1]->shape.dims[1];
    }
    g.sheet = pln_sheet_layout_of(&g.layout);
    g.rows = q->dims[0];
    g.group = q->dims[1] / g.key_heads;
    g.size = q->dims[2];
    g.width = pln_padded(g.size);
    g.task_rows = pln_min(MOST_TASK_ROWS, pln_ceil_div(TASK_QUERIES, g.group));
    g.segment_pages = g.cached ? SEGMENT_PAGES : pln_ceil_div(g.keys, PLN_PAGE_TOKENS);
    if (g.cached && (kernel->phase == PLN_DECODE || g.rows == 1)) {
        g.task_rows = 1;
        g.is_lone = g.rows == 1;
        g.segments = most_segments(&g);
        int64_t wanted = work->threads > 1 ? pln_ceil_div(ENOUGH_TASKS, g.key_heads * g.rows) : 1;
        g.splits = pln_min(pln_min(wanted, MOST_SPLITS), g.segments);
    }
    return g;
}

/* A partial result is a query's weighted sum of values, and then its softmax state. */
static int64_t partial_floats(const geometry *g) {
    return g->width + PLN_PADDING;
}

static pln_softmax_state state_of(const geometry *g, const float *partial) {
    return (pln_softmax_state){partial[g->width], partial[g->width + 1]};
}

static void set_state(const geometry *g, float *partial, pln_softmax_state state) {
    partial[g->width] = state.peak;
    partial[g->width + 1] = state.total;
}

/* After the queries, the shared scratch holds either the partial results of split rows, by their
 * segments from the first that they see, or the plain op's sheets. */
static float *partials_at(const pln_work *work, int64_t row, int64_t key_head, int64_t segment) {
    const geometry *g = &work->attention;
    int64_t index = ((row * g->key_heads + key_head) * g->segments + segment) * g->group;
    return pln_queries_at(work, g->key_heads, 0) + index * partial_floats(g);
}

static char *copied_sheet(const pln_work *work, const geometry *g, int64_t key_head, int64_t page) {
    int64_t index = key_head * pln_ceil_div(g->keys, PLN_PAGE_TOKENS) + page;
    return (char *)pln_queries_at(work, g->key_heads, 0) + index * g->sheet.bytes;
}

/* Neighbouring rows of one sequence, on their way through its pages. */
typedef struct pass {
    const pln_work *work;
    const geometry *g;
    const int32_t *table;
    int64_t key_head, row, rows;
    int64_t first[MOST_TASK_ROWS], end[MOST_TASK_ROWS]; /* the keys that each row may see */
    float *queries, *sums, *scores;                     /* a row for each query */
    pln_softmax_state *states;
    float *folded; /* a partial result for each query, of the segments so far */
    char *spread;  /* room for a page's 4-bit keys or values, as bytes */
} pass;

/* A sheet's keys or values, as a product reads them. */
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
    p->work->isa->spread_nibbles(array, rows, p->g->sheet.values / rows, ahead, p->spread);
    return (operand){p->spread, PLN_SIGNED_BYTES, 0};
}

static uint64_t bits_below(int64_t count) {
    return count <= 0 ? 0 : count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static int64_t position_of(const geometry *g, int64_t row) {
    return g->cached ? pln_i32s(g->cached->positions)[row] : g->keys - g->rows + row;
}

static void find_keys(const geometry *g, int64_t row, int64_t *first, int64_t *end) {
    int64_t position = position_of(g, row), window = g->params->window;
    *first = window > 0 ? pln_max(0, position - window + 1) : 0;
    if (!g->params->full)
        *end = position + 1;
    else
        *end = window > 0 ? pln_min(g->keys, position + window) : g->keys;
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

static void score_keys(const pass *p, const char *sheet, uint64_t wanted) {
    const geometry *g = p->g;
    int64_t queries = p->rows * g->group, columns = pln_padded(64 - __builtin_clzll(wanted));
    operand keys = operand_of(p, sheet, sheet + g->sheet.values, 1);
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

/* What makes up for spread codes being 16 times too large. */
static float code_factor(const geometry *g) {
    return g->layout.bits == 4 ? 0x1p-4f : 1;
}

static void weigh_query(const pass *p, const char *sheet, int64_t query, uint64_t visible) {
    const pln_isa *isa = p->work->isa;
    float *scores = p->scores + query * PLN_PAGE_TOKENS, *sums = p->sums + query * p->g->width;
    const float *scales = p->g->layout.bits ? (const float *)(sheet + p->g->sheet.scales) : NULL;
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
static const char *sheet_of(const pass *p, int64_t page) {
    if (!p->table)
        return copied_sheet(p->work, p->g, p->key_head, page);
    const pln_params *params = p->g->params;
    if (p->table[page] < 0 || p->table[page] >= params->cache->pages)
        return NULL;
    return pln_cpu_cache_sheet(params->cache, p->table[page], params->layer, p->key_head);
}

static void attend_to_page(const pass *p, pln_worker *worker, int64_t page, bool is_last) {
    uint64_t visible[MOST_TASK_ROWS], by_any = 0, by_all = UINT64_MAX;
    for (int64_t r = 0; r < p->rows; r++) {
        visible[r] = visible_keys(p, r, page);
        by_any |= visible[r];
        by_all &= visible[r];
    }
    if (!by_any || (p->table && !pln_worker_check(worker, PLN_FAULT_PAGE, p->table[page],
                                                  p->g->params->cache->pages)))
        return;
    const char *sheet = sheet_of(p, page), *next = is_last ? NULL : sheet_of(p, page + 1);
    score_keys(p, sheet, by_any);
    for (int64_t r = 0; r < p->rows; r++) {
        for (int64_t i = 0; visible[r] && i < p->g->group; i++)
            weigh_query(p, sheet, r * p->g->group + i, visible[r]);
    }

    /* The rows take the keys that they share together, and each still adds its own in order. */
    operand values = operand_of(p, sheet + p->g->sheet.values, next, PLN_PAGE_TOKENS);
    uint64_t shared = first_run(by_all), earlier = (shared & -shared) - 1;
    for (int64_t r = 0; r < p->rows; r++)
        add_values(p, values, r, 1, visible[r] & earlier);
    add_values(p, values, 0, p->rows, shared);
    for (int64_t r = 0; r < p->rows; r++)
        add_values(p, values, r, 1, visible[r] & ~earlier & ~shared);
}

static void write_head(const pln_work *work, const geometry *g, int64_t row, int64_t head,
                       float *sums, float total) {
    work->isa->apply(PLN_OP_SCALE, sums, sums, NULL, total == 0 ? 0 : code_factor(g) / total,
                     g->size);
    if (g->layout.bits)
        work->isa->rotate_head(sums, (int)g->size);
    if (g->cached)
        work->isa->round(g->cached->attention_dtype, sums, g->size);
    pln_store_run(work->isa, g->output, (row * g->key_heads * g->group + head) * g->size, g->size,
                  sums);
}

/* Adds a segment's result to those before it. It may change `sums`. */
static void fold(const pass *p, float *folded, float *sums, pln_softmax_state state) {
    const pln_isa *isa = p->work->isa;
    int64_t width = p->g->width;
    pln_softmax_state before = state_of(p->g, folded);
    if (state.total == 0)
        return;
    if (before.total == 0) {
        memcpy(folded, sums, (size_t)width * sizeof(float));
        set_state(p->g, folded, state);
        return;
    }
    /* Whichever has the lower peak is scaled down to the other's. */
    bool rises = state.peak > before.peak;
    pln_softmax_state high = rises ? state : before, low = rises ? before : state;
    float factor = expf(low.peak - high.peak), *scaled = rises ? folded : sums;
    isa->apply(PLN_OP_SCALE, scaled, scaled, NULL, factor, width);
    isa->apply(PLN_OP_ADD, folded, folded, sums, 0, width);
    set_state(p->g, folded, (pln_softmax_state){high.peak, high.total + factor * low.total});
}

static void keep_segment(const pass *p, int64_t segment) {
    const geometry *g = p->g;
    float *partial = partials_at(p->work, p->row, p->key_head, segment);
    for (int64_t i = 0; i < g->group; i++, partial += partial_floats(g)) {
        memcpy(partial, p->sums + i * g->width, (size_t)g->width * sizeof(float));
        set_state(g, partial, p->states[i]);
    }
}

/* False, with nothing done, unless this is the last of a row's splits to finish. */
static bool fold_kept_segments(const pass *p, int64_t splits, int64_t segments) {
    const geometry *g = p->g;
    atomic_int *finished = &p->work->counters[p->row * g->key_heads + p->key_head];
    if (atomic_fetch_add(finished, 1) + 1 < splits)
        return false;
    atomic_store(finished, 0);
    float *partial = partials_at(p->work, p->row, p->key_head, 0);
    for (int64_t i = 0; i < segments * g->group; i++, partial += partial_floats(g))
        fold(p, p->folded + i % g->group * partial_floats(g), partial, state_of(g, partial));
    return true;
}

/* The pages that any row sees. Padding sees none. */
static void find_pages(pass *p, int64_t *first, int64_t *end) {
    *first = *end = 0;
    for (int64_t r = 0; (!p->g->cached || p->table) && r < p->rows; r++) {
        find_keys(p->g, p->row + r, &p->first[r], &p->end[r]);
        *first = pln_min(r == 0 ? INT64_MAX : *first, p->first[r] / PLN_PAGE_TOKENS);
        *end = pln_max(*end, pln_ceil_div(p->end[r], PLN_PAGE_TOKENS));
    }
}

/* Leaves in the pass's sums and states what these pages alone give. Prefetching stops at `last`. */
static void attend_to_segment(const pass *p, pln_worker *worker, int64_t first, int64_t end,
                              int64_t last) {
    int64_t queries = p->rows * p->g->group;
    memset(p->sums, 0, (size_t)(queries * p->g->width) * sizeof(float));
    for (int64_t i = 0; i < queries; i++)
        p->states[i] = (pln_softmax_state){-INFINITY, 0};
    for (int64_t page = first; page < end; page++)
        attend_to_page(p, worker, page, page == last);
}

static void run_pass(pass *p, pln_worker *worker, int64_t split) {
    const geometry *g = p->g;
    int64_t queries = p->rows * g->group, pages = g->segment_pages, first_page, end_page;
    find_pages(p, &first_page, &end_page);
    int64_t base = first_page / pages, segments = pln_ceil_div(end_page, pages) - base;
    int64_t splits = pln_max(1, pln_min(g->splits, segments));
    if (split >= splits)
        return;
    if (g->is_lone)
        pln_prepare_lone_row(p->work, worker, p->key_head, split + 1 == splits, p->queries);
    else
        p->queries = pln_queries_at(p->work, p->key_head, p->row);

    memset(p->folded, 0, (size_t)(queries * partial_floats(g)) * sizeof(float));
    int64_t end = segments * (split + 1) / splits;
    end_page = pln_min(end_page, (base + end) * pages);
    for (int64_t segment = segments * split / splits; segment < end; segment++) {
        int64_t page = (base + segment) * pages;
        attend_to_segment(p, worker, pln_max(first_page, page), pln_min(end_page, page + pages),
                          end_page - 1);
        if (splits > 1)
            keep_segment(p, segment);
        for (int64_t i = 0; splits == 1 && i < queries; i++)
            fold(p, p->folded + i * partial_floats(g), p->sums + i * g->width, p->states[i]);
    }
    if (splits > 1 && !fold_kept_segments(p, splits, segments))
        return;
    for (int64_t i = 0; i < queries; i++) {
        float *folded = p->folded + i * partial_floats(g);
        write_head(p->work, g, p->row + i / g->group, p->key_head * g->group + i % g->group, folded,
                   state_of(g, folded).total);
    }
}

/* Where a pass's arrays start in a thread's scratch, and where they end. */
typedef struct pass_layout {
    int64_t queries, sums, folded, scores, states, spread, bytes;
} pass_layout;

static pass_layout lay_out_pass(const geometry *g) {
    int64_t queries = g->task_rows * g->group, head_bytes = g->width * (int64_t)sizeof(float);
    pass_layout at = {.queries = g->is_lone ? pln_preparing_bytes(g->cached) : 0};
    at.sums = at.queries + (g->is_lone ? queries * head_bytes : 0);
    at.folded = at.sums + queries * head_bytes;
    at.scores = at.folded + queries * partial_floats(g) * (int64_t)sizeof(float);
    at.states = at.scores + queries * PLN_PAGE_TOKENS * (int64_t)sizeof(float);
    at.spread = at.states + pln_round_up(queries * (int64_t)sizeof(pln_softmax_state), 64);
    at.bytes = at.spread + (g->layout.bits == 4 ? 2 * g->sheet.values : 0);
    return at;
}

static void attend(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const geometry *g = &work->attention;
    int64_t bands = pln_ceil_div(g->rows, g->task_rows);
    char *scratch = pln_worker_scratch(work, worker);
    pass_layout at = lay_out_pass(g);
    pass p = {.work = work,
              .g = g,
              .key_head = task / g->splits / bands,
              .row = task / g->splits % bands * g->task_rows,
              .queries = (float *)(scratch + at.queries),
              .sums = (float *)(scratch + at.sums),
              .folded = (float *)(scratch + at.folded),
              .scores = (float *)(scratch + at.scores),
              .states = (pln_softmax_state *)(scratch + at.states),
              .spread = scratch + at.spread};
    for (int64_t end = pln_min(p.row + g->task_rows, g->rows); p.row < end; p.row += p.rows) {
        p.table = g->cached ? pln_page_table_of(g->cached, worker, p.row) : NULL;
        p.rows = 1;
        while (p.row + p.rows < end &&
               (!g->cached || pln_page_table_of(g->cached, worker, p.row + p.rows) == p.table))
            p.rows++;
        run_pass(&p, worker, task % g->splits);
    }
}

/* Sets the shape and adds stage 1. Unless the row is lone, stage 0 must fill in the queries. */
static void schedule_attending(pln_work *work) {
    geometry g = geometry_of(work);
    work->attention = g;
    int64_t heads = g.rows * g.key_heads * g.group, floats = heads * g.width;
    if (g.splits > 1) {
        floats += heads * g.segments * partial_floats(&g);
        work->counter_count = g.rows * g.key_heads;
    }
    work->shared_bytes = floats * (int64_t)sizeof(float);
    work->worker_bytes = lay_out_pass(&g).bytes;
    int64_t tasks = g.key_heads * pln_ceil_div(g.rows, g.task_rows) * g.splits;
    work->stages[1] = (pln_cpu_stage){.run = attend, .tasks = tasks};
}

void pln_schedule_heads(pln_work *work) {
    if (work->kernel->main.op == PLN_OP_CACHE_ATTENTION)
        schedule_attending(work);
    if (!work->attention.is_lone)
        pln_schedule_preparing(work);
}

/* One key head's keys, values and queries, for a page's worth of rows. */
static void copy_operands(const void *context, pln_worker *worker, int64_t task) {
    (void)worker;
    const pln_work *work = context;
    const pln_buffer *const *inputs = work->kernel->main.inputs;
    geometry g = work->attention;
    int64_t key_head = task % g.key_heads, page = task / g.key_heads;
    _Alignas(64) float key[PLN_MAX_HEAD_SIZE], value[PLN_MAX_HEAD_SIZE];
    for (int64_t row = page * PLN_PAGE_TOKENS; row < (page + 1) * PLN_PAGE_TOKENS; row++) {
        int64_t first = (row * g.key_heads + key_head) * g.size;
        if (row < g.keys) {
            pln_load_run(work->isa, inputs[1], first, g.size, key);
            pln_load_run(work->isa, inputs[2], first, g.size, value);
            pln_store_in_sheet(work->isa, &g.layout, copied_sheet(work, &g, key_head, page), row,
                               key, value);
        }
        if (row < g.rows) {
            pln_block queries = {pln_queries_at(work, key_head, row), g.group, g.size, g.width};
            work->isa->widen(&queries, inputs[0]->dtype, pln_element_at(inputs[0], first * g.group),
                             g.size);
        }
    }
}

static void schedule_attention(pln_work *work) {
    geometry g = geometry_of(work);
    schedule_attending(work);
    int64_t sheets = g.key_heads * pln_ceil_div(g.keys, PLN_PAGE_TOKENS);
    work->shared_bytes += sheets * g.sheet.bytes;
    int64_t pages = pln_ceil_div(pln_max(g.keys, g.rows), PLN_PAGE_TOKENS);
    work->stages[0] = (pln_cpu_stage){.run = copy_operands, .tasks = g.key_heads * pages};
}

const pln_cpu_op pln_cpu_attention_ops[] = {
    {PLN_OP_ATTENTION, schedule_attention},
    {0},
};
