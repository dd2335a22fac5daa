/* A task takes a few rows' queries for one key head through the keys, a page at a time, with a
 * running softmax. The plain op first copies its keys and values into KV tiles.
 *
 * Over a cache there is one order of summation, fixed by absolute positions: the softmax starts
 * afresh in each segment of SEGMENT_PAGES pages, and the segments are folded from left to right.
 * With few rows, a row's segments are split among tasks and the last to finish folds them. With
 * many, a task folds as it goes. The bits are the same. */
#include <math.h>
#include <string.h>

#include "backends/cpu/attention/pass.h"
#include "backends/cpu/device/block.h"

enum {
    TASK_QUERIES = 48,
    SEGMENT_PAGES = 4,
    ENOUGH_TASKS = 32, /* rows are split until there are this many */
    MOST_SPLITS = 8,
};

/* That one row can see. */
static int64_t most_segments(const geometry *g) {
    int64_t all = pln_ceil_div(g->cached->page_tables->shape.dims[1], SEGMENT_PAGES);
    int64_t in_window = pln_ceil_div(g->params->window, SEGMENT_PAGES * PLN_PAGE_TOKENS) + 1;
    return g->params->window > 0 && !g->cached->horizons ? pln_min(all, in_window) : all;
}

static geometry geometry_of(const pln_work *work) {
    const pln_kernel *kernel = work->kernel;
    geometry g = {.params = &kernel->main.params,
                  .sinks = kernel->main.inputs[PLN_ATTENTION_SINKS],
                  .bias = kernel->main.inputs[PLN_ATTENTION_BIASES],
                  .splits = 1};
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
        g.layout = (pln_cache_layout){
            .dtype = PLN_F32, .head_size = (int)q->dims[2], .value_size = q->dims[2]};
        g.keys = kernel->main.inputs[1]->shape.dims[0];
        g.key_heads = kernel->main.inputs[1]->shape.dims[1];
    }
    g.kv_tile = pln_kv_tile_layout_of(&g.layout);
    g.rows = q->dims[0];
    g.group = q->dims[1] / g.key_heads;
    g.size = q->dims[2];
    g.value_size = g.layout.value_size;
    g.width = pln_padded(g.value_size);
    g.query_width = pln_padded(g.size) + (is_latent(&g) ? g.width : 0);
    g.task_rows = pln_min(MOST_TASK_ROWS, pln_ceil_div(TASK_QUERIES, g.group));
    g.segment_pages = g.cached ? SEGMENT_PAGES : pln_ceil_div(g.keys, PLN_PAGE_TOKENS);
    if (g.cached && (kernel->phase == PLN_DECODE || g.rows == 1)) {
        g.task_rows = 1;
        /* The last split writes a lone row's key, which with a horizon another might read. */
        g.is_lone = g.rows == 1 && !g.cached->horizons;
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
 * segments from the first that they see, or the plain op's KV tiles. */
static float *partials_at(const pln_work *work, int64_t row, int64_t key_head, int64_t segment) {
    const geometry *g = &work->attention;
    int64_t index = ((row * g->key_heads + key_head) * g->segments + segment) * g->group;
    return pln_queries_at(work, g->key_heads, 0) + index * partial_floats(g);
}

static void write_head(const pln_work *work, const geometry *g, int64_t row, int64_t head,
                       float *sums, float total) {
    int64_t size = g->value_size;
    work->isa->apply(PLN_OP_SCALE, sums, sums, NULL, total == 0 ? 0 : code_factor(g) / total, size);
    if (g->layout.bits)
        work->isa->rotate_head(sums, (int)size);
    if (g->cached)
        work->isa->round(g->cached->attention_dtype, sums, size);
    pln_store_run(work->isa, g->output, (row * g->key_heads * g->group + head) * size, size, sums);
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

/* A sink is the fold's first term: a score with no value. */
static void start_folding(const pass *p) {
    const geometry *g = p->g;
    int64_t queries = p->rows * g->group;
    memset(p->folded, 0, (size_t)(queries * partial_floats(g)) * sizeof(float));
    for (int64_t i = 0; g->sinks && i < queries; i++) {
        const float *sink = pln_element_at(g->sinks, p->key_head * g->group + i % g->group);
        set_state(g, p->folded + i * partial_floats(g), (pln_softmax_state){*sink, 1});
    }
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

/* The last position that a causal row sees. */
static int64_t horizon_of(const geometry *g, pln_worker *worker, int64_t row) {
    int64_t position = position_of(g, row);
    if (!g->cached || !g->cached->horizons)
        return position;
    int32_t horizon = (int32_t)pln_max(position, pln_i32s(g->cached->horizons)[row]);
    int64_t limit = g->cached->page_tables->shape.dims[1] * PLN_PAGE_TOKENS;
    return pln_worker_check(worker, PLN_FAULT_POSITION, horizon, limit) ? horizon : position;
}

static void find_keys(const geometry *g, pln_worker *worker, int64_t row, int64_t *first,
                      int64_t *end) {
    int64_t position = position_of(g, row), window = g->params->window;
    *first = window > 0 ? pln_max(0, position - window + 1) : 0;
    if (!g->params->full)
        *end = horizon_of(g, worker, row) + 1;
    else
        *end = window > 0 ? pln_min(g->keys, position + window) : g->keys;
}

/* The pages that any row sees. Padding sees none. */
static void find_pages(pass *p, pln_worker *worker, int64_t *first, int64_t *end) {
    *first = *end = 0;
    for (int64_t r = 0; (!p->g->cached || p->table) && r < p->rows; r++) {
        find_keys(p->g, worker, p->row + r, &p->first[r], &p->end[r]);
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
        pln_attend_to_page(p, worker, page, page == last);
}

static void run_pass(pass *p, pln_worker *worker, int64_t split) {
    const geometry *g = p->g;
    int64_t queries = p->rows * g->group, pages = g->segment_pages, first_page, end_page;
    find_pages(p, worker, &first_page, &end_page);
    int64_t base = first_page / pages, segments = pln_ceil_div(end_page, pages) - base;
    int64_t splits = pln_max(1, pln_min(g->splits, segments));
    if (split >= splits)
        return;
    if (g->is_lone)
        pln_prepare_lone_row(p->work, worker, p->key_head, split + 1 == splits, p->queries);
    else
        p->queries = pln_queries_at(p->work, p->key_head, p->row);

    start_folding(p);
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
    int64_t queries, sums, folded, scores, states, spread, values_as_keys, value_scores, bytes;
} pass_layout;

static pass_layout lay_out_pass(const geometry *g) {
    int64_t queries = g->task_rows * g->group, head_bytes = g->width * (int64_t)sizeof(float);
    pass_layout at = {.queries = g->is_lone ? pln_preparing_bytes(g->cached) : 0};
    at.sums = at.queries + (g->is_lone ? queries * g->query_width * (int64_t)sizeof(float) : 0);
    at.folded = at.sums + queries * head_bytes;
    at.scores = at.folded + queries * partial_floats(g) * (int64_t)sizeof(float);
    at.states = at.scores + queries * PLN_PAGE_TOKENS * (int64_t)sizeof(float);
    at.spread = at.states + pln_round_up(queries * (int64_t)sizeof(pln_softmax_state), 64);
    int64_t widest = pln_max(g->size, g->value_size);
    at.values_as_keys = at.spread + (g->layout.bits == 4 ? widest * PLN_PAGE_TOKENS : 0);
    at.value_scores = at.values_as_keys + (is_latent(g) ? head_bytes * PLN_PAGE_TOKENS : 0);
    at.bytes = at.value_scores + (is_latent(g) ? at.states - at.scores : 0);
    return at;
}

static void attend(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const geometry *g = &work->attention;
    int64_t row_tiles = pln_ceil_div(g->rows, g->task_rows);
    char *scratch = pln_worker_scratch(work, worker);
    pass_layout at = lay_out_pass(g);
    pass p = {.work = work,
              .g = g,
              .key_head = task / g->splits / row_tiles,
              .row = task / g->splits % row_tiles * g->task_rows,
              .queries = (float *)(scratch + at.queries),
              .sums = (float *)(scratch + at.sums),
              .folded = (float *)(scratch + at.folded),
              .scores = (float *)(scratch + at.scores),
              .states = (pln_softmax_state *)(scratch + at.states),
              .spread = scratch + at.spread,
              .values_as_keys = scratch + at.values_as_keys,
              .value_scores = (float *)(scratch + at.value_scores)};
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
    int64_t heads = g.rows * g.key_heads * g.group, floats = heads * g.query_width;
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
            pln_store_in_kv_tile(work->isa, &g.layout, copied_kv_tile(work, &g, key_head, page),
                                 row, key, value);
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
    int64_t kv_tiles = g.key_heads * pln_ceil_div(g.keys, PLN_PAGE_TOKENS);
    work->shared_bytes += kv_tiles * g.kv_tile.bytes;
    int64_t pages = pln_ceil_div(pln_max(g.keys, g.rows), PLN_PAGE_TOKENS);
    work->stages[0] = (pln_cpu_stage){.run = copy_operands, .tasks = g.key_heads * pages};
}

const pln_cpu_op pln_cpu_attention_ops[] = {
    {PLN_OP_ATTENTION, schedule_attention},
    {0},
};
