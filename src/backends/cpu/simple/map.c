/* Elementwise ops and layout changes. A task is a few blocks of the space's last two axes. */
#include "backends/cpu/device/chain.h"

/* The extra line spreads the rows over the cache's sets. */
enum { STAGED_STRIDE = PLN_CHAIN_COLUMNS + PLN_SQUARE, SHORT_ROW = 256 };

typedef struct tiling {
    int64_t rows, columns;
    int64_t block_rows, block_columns;
    int64_t blocks, task_blocks;
    int inner_axis; /* along which one block follows another */
    bool is_staged;
} tiling;

static bool is_transposing(const pln_map_kernel *map) {
    bool found = map->source.strides[map->rank - 1] > 1;
    for (int i = 0; i < map->epilogue.count; i++) {
        const pln_access *operand = &map->epilogue.steps[i].operand;
        found |= operand->buffer && operand->strides[map->rank - 1] > 1;
    }
    return found;
}

/* Whether a short row is followed in the source by the next matrix's, as heads are. Blocks that go
 * from matrix to matrix then read memory in order. */
static bool interleaves_rows(const pln_map_kernel *map) {
    const int64_t *strides = map->source.strides, last = map->rank - 1;
    return map->rank > 2 && pln_is_large(map->output) && map->space[last] <= SHORT_ROW &&
           strides[last] == 1 && strides[last - 2] == map->space[last];
}

static tiling tiling_of(const pln_map_kernel *map) {
    tiling t = {.rows = map->rank > 1 ? map->space[map->rank - 2] : 1,
                .columns = map->rank > 0 ? map->space[map->rank - 1] : 1,
                .inner_axis = map->rank - 1};
    int64_t widest = PLN_BLOCK_FLOATS;
    if (t.rows > 1 && is_transposing(map)) {
        /* Narrow blocks use whole cache lines of the source, and follow each other along it. */
        t.inner_axis = map->rank - 2;
        widest = PLN_CHAIN_COLUMNS;
        t.is_staged = pln_is_large(map->output) && map->source.strides[t.inner_axis] == 1;
    } else if (interleaves_rows(map)) {
        t.inner_axis = map->rank - 3;
    }
    t.block_columns = pln_min(pln_padded(t.columns), widest);
    t.block_rows = PLN_BLOCK_FLOATS / t.block_columns;
    t.blocks = pln_ceil_div(t.rows, t.block_rows) * pln_ceil_div(t.columns, t.block_columns);
    for (int axis = 0; axis < map->rank - 2; axis++)
        t.blocks *= map->space[axis];
    t.task_blocks = pln_task_elements(map->output) / PLN_BLOCK_FLOATS;
    return t;
}

static int64_t step_along(const tiling *t, int rank, int axis) {
    return axis == rank - 1 ? t->block_columns : axis == rank - 2 ? t->block_rows : 1;
}

/* Moves a place on by `blocks` blocks. */
static void advance(const pln_map_kernel *map, const tiling *t, int64_t blocks,
                    pln_block_origin *place) {
    for (int i = map->rank - 1; i >= 0 && blocks > 0; i--) {
        int axis = i == map->rank - 1 ? t->inner_axis : i == t->inner_axis ? map->rank - 1 : i;
        int64_t step = step_along(t, map->rank, axis), count = pln_ceil_div(map->space[axis], step);
        blocks += place->index[axis] / step;
        place->index[axis] = blocks % count * step;
        blocks /= count;
    }
}

static void run_block(const pln_work *work, const tiling *t, const pln_block_origin *place,
                      pln_window source) {
    const pln_map_kernel *map = &work->kernel->map;
    int64_t offset = 0;
    for (int axis = 0; axis < map->rank; axis++)
        offset = offset * map->space[axis] + place->index[axis];
    int64_t row = map->rank > 1 ? place->index[map->rank - 2] : 0;
    int64_t rows = pln_min(t->block_rows, t->rows - row);
    int64_t columns = pln_min(t->block_columns, t->columns - offset % t->columns);

    _Alignas(64) float values[PLN_BLOCK_FLOATS];
    pln_chain chain;
    if (pln_begin_chain(&chain, map->output, offset, t->columns, rows, columns) &&
        pln_link_epilogue(&chain, &map->epilogue, place)) {
        bool is_gathered = source.column_stride != 1;
        chain.source = is_gathered ? (pln_rows_in){source.dtype, (const char *)values, columns, 0}
                                   : pln_rows_of(source, columns);
        if (t->inner_axis == map->rank - 3)
            chain.source.ahead = 2 * columns * pln_element_bytes(source.dtype);
        if (is_gathered)
            pln_copy_window(work->isa, source, rows, columns, values, columns);
        work->isa->run_chain(&chain);
        return;
    }
    void *target = pln_element_at(map->output, offset);
    if (map->epilogue.count == 0) {
        pln_copy_window(work->isa, source, rows, columns, target, t->columns);
        return;
    }
    pln_block block = {values, rows, columns, pln_padded(columns)};
    pln_load_window(work->isa, source, &block);
    pln_apply_epilogue(work->isa, &map->epilogue, place, &block);
    work->isa->narrow(&block, map->output->dtype, target, t->columns);
}

/* Memory is slow to give a line or two of many rows. So a large transpose turns what the next few
 * blocks need at once, reading long runs, and leaves it where they find it in the cache. */
static pln_window stage(const pln_work *work, const tiling *t, const pln_block_origin *place,
                        int64_t blocks, char *scratch) {
    pln_window source = pln_window_at(&work->kernel->map.source, place);
    pln_copy_window(work->isa, source,
                    pln_min(blocks * t->block_rows, t->rows - place->index[place->rank - 2]),
                    pln_min(t->block_columns, t->columns - place->index[place->rank - 1]), scratch,
                    STAGED_STRIDE);
    return (pln_window){source.dtype, scratch, STAGED_STRIDE, 1};
}

static void run_blocks(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_map_kernel *map = &work->kernel->map;
    tiling t = tiling_of(map);
    pln_block_origin place = {.rank = map->rank};
    pln_window source = {0};
    int64_t first = task * t.task_blocks, end = pln_min(first + t.task_blocks, t.blocks);
    for (int64_t block = first; block < end; block++) {
        advance(map, &t, block == first ? first : 1, &place);
        if (!t.is_staged)
            source = pln_window_at(&map->source, &place);
        else if (block == first || place.index[t.inner_axis] == 0)
            source = stage(work, &t, &place, end - block, pln_worker_scratch(work, worker));
        else
            source.start += t.block_rows * STAGED_STRIDE * pln_element_bytes(source.dtype);
        run_block(work, &t, &place, source);
    }
}

void pln_schedule_map(pln_work *work) {
    tiling t = tiling_of(&work->kernel->map);
    if (t.is_staged)
        work->worker_bytes = t.task_blocks * t.block_rows * STAGED_STRIDE * (int64_t)sizeof(float);
    work->stages[0] =
        (pln_cpu_stage){.run = run_blocks, .tasks = pln_ceil_div(t.blocks, t.task_blocks)};
}
