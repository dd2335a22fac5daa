/* Heads on their way to attention: norm, RoPE and the cache write. A task takes a few rows of one
 * key head, with its group of query heads. */
#include "backends/cpu/attention/heads.h"

#include <math.h>

#include "backends/cpu/device/block.h"
#include "backends/cpu/device/cache.h"

enum { TASK_ROWS = 16 };

static const pln_shape *leading_shape(const pln_heads_kernel *kernel) {
    return &(kernel->k.source ? kernel->k.source : kernel->q.source)->shape;
}

static bool is_attending(const pln_work *work) {
    return work->kernel->main.op == PLN_OP_CACHE_ATTENTION;
}

static int64_t lane_count(const pln_work *work) {
    return is_attending(work) ? work->attention.key_heads
                              : leading_shape(&work->kernel->heads)->dims[1];
}

static int64_t pair_count(const pln_heads_kernel *kernel) {
    bool is_rotated = kernel->q.is_rotated || kernel->k.is_rotated;
    return is_rotated ? kernel->rotation.frequencies->shape.dims[0] : 0;
}

/* A thread's scratch is each row's cosines and sines, and then two heads. */
static int64_t turn_floats(const pln_heads_kernel *kernel) {
    return pln_padded(2 * pair_count(kernel));
}

static void find_turns(const pln_heads_kernel *kernel, pln_worker *worker, int64_t row,
                       float *turns) {
    const pln_rotation *rotation = &kernel->rotation;
    int64_t pairs = pair_count(kernel), rows = leading_shape(kernel)->dims[0];
    for (int64_t pair = 0; pair < pairs; pair++) {
        int32_t axis = rotation->axes ? pln_i32s(rotation->axes)[pair] : 0;
        float angle = 0;
        if (pln_worker_check(worker, PLN_FAULT_ROPE_AXIS, axis, rotation->positions->shape.dims[0]))
            angle = (float)pln_i32s(rotation->positions)[axis * rows + row] *
                    ((const float *)pln_buffer_data(rotation->frequencies))[pair];
        turns[pair] = cosf(angle) * rotation->amplitude;
        turns[pairs + pair] = sinf(angle) * rotation->amplitude;
    }
}

static void rotate_interleaved(float *values, const float *turns, int64_t pairs) {
    for (int64_t pair = 0; pair < pairs; pair++) {
        float a = values[2 * pair], b = values[2 * pair + 1];
        values[2 * pair] = a * turns[pair] - b * turns[pairs + pair];
        values[2 * pair + 1] = b * turns[pair] + a * turns[pairs + pair];
    }
}

/* `index` counts heads straight through the rows. */
static void prepare_head(const pln_work *work, const pln_heads *heads, int64_t index,
                         const float *turns, float *values) {
    const pln_heads_kernel *kernel = &work->kernel->heads;
    int64_t size = heads->source->shape.dims[2], pairs = pair_count(kernel);
    pln_load_run(work->isa, heads->source, index * size, size, values);
    pln_normalize(work->isa, &heads->norm, heads->source->dtype, index, values, size);
    if (!heads->is_rotated)
        return;
    if (kernel->rotation.interleaved)
        rotate_interleaved(values, turns, pairs);
    else
        work->isa->rotate(values, values + pairs, turns, turns + pairs, pairs);
    work->isa->round(heads->source->dtype, values, size);
}

const int32_t *pln_page_table_of(const pln_heads_kernel *kernel, pln_worker *worker, int64_t row) {
    const int64_t *dims = kernel->page_tables->shape.dims;
    int32_t sequence = pln_i32s(kernel->sequences)[row],
            position = pln_i32s(kernel->positions)[row];
    if (sequence < 0 || position < 0 ||
        !pln_worker_check(worker, PLN_FAULT_SEQUENCE, sequence, dims[0]) ||
        !pln_worker_check(worker, PLN_FAULT_POSITION, position, dims[1] * PLN_PAGE_TOKENS))
        return NULL;
    return pln_i32s(kernel->page_tables) + sequence * dims[1];
}

static void write_to_cache(const pln_work *work, pln_worker *worker, int64_t row, int64_t head,
                           const float *turns, float *values) {
    const pln_heads_kernel *kernel = &work->kernel->heads;
    const pln_params *params = &work->kernel->main.params;
    const pln_cache_layout *layout = &params->cache->layout;
    const int32_t *table = pln_page_table_of(kernel, worker, row);
    int32_t position = pln_i32s(kernel->positions)[row];
    if (!table || !pln_worker_check(worker, PLN_FAULT_PAGE, table[position / PLN_PAGE_TOKENS],
                                    params->cache->pages))
        return;
    char *kv_tile = pln_cpu_cache_kv_tile(params->cache, table[position / PLN_PAGE_TOKENS],
                                          params->layer, head);
    int64_t index = row * layout->heads + head, size = layout->head_size;
    prepare_head(work, &kernel->k, index, turns, values);
    float *value = values + pln_padded(size);
    prepare_head(work, &(pln_heads){kernel->v, kernel->v_norm, false}, index, turns, value);
    pln_store_in_kv_tile(work->isa, layout, kv_tile, position, values, value);
}

static void load_value_query(const pln_work *work, int64_t index, float *query) {
    const pln_attention_shape *g = &work->attention;
    pln_load_run(work->isa, g->cached->value_queries, index * g->value_size, g->value_size, query);
    if (g->layout.bits)
        work->isa->rotate_head(query, (int)g->value_size);
}

/* They go to `queries` if the kernel attends, and otherwise through there to the output. */
static void prepare_queries(const pln_work *work, int64_t row, int64_t lane, const float *turns,
                            float *queries) {
    const pln_heads_kernel *kernel = &work->kernel->heads;
    int64_t heads = kernel->q.source->shape.dims[1], size = kernel->q.source->shape.dims[2];
    int64_t lanes = lane_count(work);
    for (int64_t head = heads * lane / lanes; head < heads * (lane + 1) / lanes; head++) {
        prepare_head(work, &kernel->q, row * heads + head, turns, queries);
        work->isa->round(kernel->q_dtype, queries, size);
        if (!is_attending(work)) {
            pln_store_run(work->isa, kernel->output, (row * heads + head) * size, size, queries);
            continue;
        }
        if (work->attention.layout.bits)
            work->isa->rotate_head(queries, (int)size);
        if (kernel->value_queries)
            load_value_query(work, row * heads + head, queries + pln_padded(size));
        queries += work->attention.query_width;
    }
}

/* A lane's heads are a short piece of each row, a pattern that no hardware prefetcher follows. */
static void prefetch_lane(const pln_heads_kernel *kernel, int64_t row, int64_t lane,
                          int64_t lanes) {
    const pln_buffer *sources[] = {kernel->q.source, kernel->k.source, kernel->v};
    for (size_t i = 0; i < sizeof sources / sizeof(pln_buffer *); i++) {
        if (!sources[i])
            continue;
        const int64_t *dims = sources[i]->shape.dims;
        int64_t bytes = dims[1] * dims[2] / lanes * pln_element_bytes(sources[i]->dtype);
        pln_prefetch_bytes(pln_buffer_data(sources[i]), (row * lanes + lane) * bytes, bytes);
    }
}

void pln_prepare_lone_row(const pln_work *work, pln_worker *worker, int64_t key_head, bool writes,
                          float *queries) {
    const pln_heads_kernel *kernel = &work->kernel->heads;
    float *turns = pln_worker_scratch(work, worker);
    prefetch_lane(kernel, 0, key_head, work->attention.key_heads);
    if (worker->prepared < 0)
        find_turns(kernel, worker, 0, turns);
    worker->prepared = 0;
    if (writes && kernel->k.source)
        write_to_cache(work, worker, 0, key_head, turns, turns + turn_floats(kernel));
    prepare_queries(work, 0, key_head, turns, queries);
}

static void prepare_rows(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_heads_kernel *kernel = &work->kernel->heads;
    const pln_shape *shape = leading_shape(kernel);
    int64_t lanes = lane_count(work), row_tile = task / lanes, lane = task % lanes;
    float *turns = pln_worker_scratch(work, worker);
    float *values = turns + TASK_ROWS * turn_floats(kernel);
    int64_t end = pln_min((row_tile + 1) * TASK_ROWS, shape->dims[0]);
    for (int64_t row = row_tile * TASK_ROWS; row < end; row++, turns += turn_floats(kernel)) {
        if (row + 2 < end)
            prefetch_lane(kernel, row + 2, lane, lanes);
        else
            prefetch_lane(kernel, row + 2 - TASK_ROWS, lane + 1, lanes);
        if (worker->prepared != row_tile)
            find_turns(kernel, worker, row, turns);
        if (kernel->k.source)
            write_to_cache(work, worker, row, lane, turns, values);
        if (kernel->q.source)
            prepare_queries(work, row, lane, turns,
                            is_attending(work) ? pln_queries_at(work, lane, row) : values);
    }
    worker->prepared = row_tile;
}

int64_t pln_preparing_bytes(const pln_heads_kernel *kernel) {
    int64_t size = leading_shape(kernel)->dims[2];
    size = pln_max(size, kernel->q.source ? kernel->q.source->shape.dims[2] : 0);
    size = pln_max(size, kernel->v ? kernel->v->shape.dims[2] : 0);
    return (TASK_ROWS * turn_floats(kernel) + 2 * pln_padded(size)) * (int64_t)sizeof(float);
}

void pln_schedule_preparing(pln_work *work) {
    const pln_heads_kernel *kernel = &work->kernel->heads;
    int64_t tasks = pln_ceil_div(leading_shape(kernel)->dims[0], TASK_ROWS) * lane_count(work);
    work->worker_bytes = pln_max(work->worker_bytes, pln_preparing_bytes(kernel));
    work->stages[0] = (pln_cpu_stage){.run = prepare_rows, .tasks = tasks};
}
