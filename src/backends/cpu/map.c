/* Elementwise ops and layout changes. A task is one block of the space's last two axes. */
#include "backends/cpu/block.h"

/* A transposing read uses whole cache lines only if its blocks are about square. */
enum { TRANSPOSE_COLUMNS = 64 };

typedef struct tiling {
    int64_t rows, columns;
    int64_t block_rows, block_columns;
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
                .columns = map->rank > 0 ? map->space[map->rank - 1] : 1};
    int64_t widest = t.rows > 1 && is_transposing(map) ? TRANSPOSE_COLUMNS : PLN_BLOCK_FLOATS;
    t.block_columns = pln_least(pln_padded(t.columns), widest);
    t.block_rows = PLN_BLOCK_FLOATS / t.block_columns;
    return t;
}

static void run_block(const void *context, pln_worker *worker, int64_t task) {
    (void)worker;
    const pln_work *work = context;
    const pln_map_kernel *map = &work->kernel->map;
    tiling t = tiling_of(map);

    pln_place place = {.rank = map->rank};
    int64_t offset = 0, output_stride = 1;
    for (int axis = map->rank - 1; axis >= 0; axis--) {
        int64_t step = axis == map->rank - 1   ? t.block_columns
                       : axis == map->rank - 2 ? t.block_rows
                                               : 1;
        int64_t count = pln_pieces(map->space[axis], step);
        place.index[axis] = task % count * step;
        task /= count;
        offset += place.index[axis] * output_stride;
        output_stride *= map->space[axis];
    }
    int64_t rows = pln_least(t.block_rows, t.rows - offset / t.columns % t.rows);
    int64_t columns = pln_least(t.block_columns, t.columns - offset % t.columns);
    pln_window source = pln_window_at(&map->source, &place);
    void *target = pln_element_at(map->output, offset);
    if (map->epilogue.count == 0) {
        pln_copy_window(source, rows, columns, target, t.columns);
        return;
    }
    _Alignas(64) float values[PLN_BLOCK_FLOATS];
    pln_block block = {values, rows, columns, pln_padded(columns)};
    pln_load_window(work->isa, source, &block);
    pln_apply_epilogue(work->isa, &map->epilogue, &place, &block);
    work->isa->narrow(&block, map->output->dtype, target, t.columns);
}

void pln_schedule_map(pln_work *work) {
    const pln_map_kernel *map = &work->kernel->map;
    tiling t = tiling_of(map);
    int64_t tasks = pln_pieces(t.rows, t.block_rows) * pln_pieces(t.columns, t.block_columns);
    for (int axis = 0; axis < map->rank - 2; axis++)
        tasks *= map->space[axis];
    work->stages[0] = (pln_stage){.run = run_block, .tasks = tasks};
}
