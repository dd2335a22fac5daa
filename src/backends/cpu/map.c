/* Elementwise ops and layout changes. A task is a few blocks of the space's last two axes. */
#include "backends/cpu/chain.h"

/* A transposing read uses whole cache lines only if its blocks are about square. */
enum { TRANSPOSE_COLUMNS = 64 };

typedef struct tiling {
    int64_t rows, columns;
    int64_t block_rows, block_columns;
    int64_t blocks, task_blocks;
    int inner_axis; /* along which one block follows another */
} tiling;

static bool is_transposing(const pln_map_kernel *map) {
    bool found = map->source.strides[map->rank - 1] > 1;
    for (int i = 0; i < map->epilogue.count; i++) {
        const pln_access *operand = &map->epilogue.steps[i].operand;
        found |= operand->buffer && operand->strides[map->rank - 1] > 1;
    }
    return found;
}

static tiling tiling_of(const pln_map_kernel *map) {
    tiling t = {.rows = map->rank > 1 ? map->space[map->rank - 2] : 1,
                .columns = map->rank > 0 ? map->space[map->rank - 1] : 1,
                .inner_axis = map->rank - 1};
    int64_t widest = PLN_BLOCK_FLOATS;
    if (t.rows > 1 && is_transposing(map)) {
        /* Reads follow the source's rows. */
        t.inner_axis = map->rank - 2;
        widest = TRANSPOSE_COLUMNS;
    }
    t.block_columns = pln_least(pln_padded(t.columns), widest);
    t.block_rows = PLN_BLOCK_FLOATS / t.block_columns;
    t.blocks = pln_pieces(t.rows, t.block_rows) * pln_pieces(t.columns, t.block_columns);
    for (int axis = 0; axis < map->rank - 2; axis++)
        t.blocks *= map->space[axis];
    t.task_blocks = pln_is_large(map->output) ? PLN_LARGE_TASK / PLN_BLOCK_FLOATS : 1;
    return t;
}

static int64_t step_along(const tiling *t, int rank, int axis) {
    return axis == rank - 1 ? t->block_columns : axis == rank - 2 ? t->block_rows : 1;
}

/* Moves a place on by `blocks` blocks. */
static void advance(const pln_map_kernel *map, const tiling *t, int64_t blocks, pln_place *place) {
    for (int i = map->rank - 1; i >= 0 && blocks > 0; i--) {
        int axis = i == map->rank - 1 ? t->inner_axis : i == t->inner_axis ? map->rank - 1 : i;
        int64_t step = step_along(t, map->rank, axis), count = pln_pieces(map->space[axis], step);
        blocks += place->index[axis] / step;
        place->index[axis] = blocks % count * step;
        blocks /= count;
    }
}

static void run_block(const pln_work *work, const tiling *t, const pln_place *place) {
    const pln_map_kernel *map = &work->kernel->map;
    int64_t offset = 0;
    for (int axis = 0; axis < map->rank; axis++)
        offset = offset * map->space[axis] + place->index[axis];
    int64_t row = map->rank > 1 ? place->index[map->rank - 2] : 0;
    int64_t rows = pln_least(t->block_rows, t->rows - row);
    int64_t columns = pln_least(t->block_columns, t->columns - offset % t->columns);

    _Alignas(64) float values[PLN_BLOCK_FLOATS];
    pln_window source = pln_window_at(&map->source, place);
    pln_chain chain;
    if (pln_begin_chain(&chain, map->output, offset, t->columns, rows, columns) &&
        pln_link_epilogue(&chain, &map->epilogue, place)) {
        bool is_gathered = source.column_stride != 1;
        chain.source = is_gathered ? (pln_rows_in){source.dtype, (const char *)values, columns, 0}
                                   : pln_rows_of(source, columns);
        if (chain.count > 0 || pln_make_copy(&chain)) {
            if (is_gathered)
                pln_copy_window(work->isa, source, rows, columns, values, columns);
            work->isa->run_chain(&chain);
            return;
        }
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

static void run_blocks(const void *context, pln_worker *worker, int64_t task) {
    (void)worker;
    const pln_work *work = context;
    const pln_map_kernel *map = &work->kernel->map;
    tiling t = tiling_of(map);
    pln_place place = {.rank = map->rank};
    int64_t first = task * t.task_blocks;
    for (int64_t block = first; block < pln_least(first + t.task_blocks, t.blocks); block++) {
        advance(map, &t, block == first ? first : 1, &place);
        run_block(work, &t, &place);
    }
}

void pln_schedule_map(pln_work *work) {
    tiling t = tiling_of(&work->kernel->map);
    work->stages[0] = (pln_stage){.run = run_blocks, .tasks = pln_pieces(t.blocks, t.task_blocks)};
}
