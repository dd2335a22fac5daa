/* Rows of a table. A task is one id. */
#include <string.h>

#include "backends/cpu/device/chain.h"

/* The columns of a table's row that fill `block`. */
static void fetch(const pln_isa *isa, const pln_buffer *table, int64_t id, int64_t column,
                  const pln_block *block) {
    if (table->dtype != PLN_PACKED) {
        int64_t first = id * pln_shape_columns(&table->shape) + column;
        pln_load_run(isa, table, first, block->columns, block->values);
        return;
    }
    _Alignas(64) float panel[PLN_PANEL_COLUMNS * PLN_TILE_ROWS];
    const uint8_t *tile = pln_tile_at(table, id / PLN_TILE_ROWS);
    pln_window lane = {.dtype = table->weight->encoding.dense, .column_stride = PLN_TILE_ROWS};
    if (lane.dtype) {
        int64_t first = column * PLN_TILE_ROWS + id % PLN_TILE_ROWS;
        lane.start = (const char *)tile + first * pln_element_bytes(lane.dtype);
    } else {
        isa->dequantize(table->weight, tile, column, panel);
        lane.dtype = PLN_F32;
        lane.start = (const char *)(panel + id % PLN_TILE_ROWS);
    }
    pln_load_window(isa, lane, block);
}

/* A known row of a plain table. Its reads prefetch the next id's row. */
static bool run_as_chain(const pln_work *work, int64_t row) {
    const pln_embed_kernel *kernel = &work->kernel->embed;
    const pln_buffer *table = kernel->table;
    const int32_t *ids = pln_i32s(kernel->ids);
    int64_t count = pln_shape_columns(&table->shape);
    pln_chain chain;
    if (table->dtype == PLN_PACKED ||
        !pln_begin_chain(&chain, kernel->output, row * count, count, 1, count) ||
        !pln_link_epilogue(&chain, &kernel->epilogue, &(pln_block_origin){2, {row, 0}}))
        return false;
    int64_t next = row + 1 < work->stages[0].tasks ? ids[row + 1] : 0;
    next = next >= 0 && next < pln_shape_rows(&table->shape) ? next : 0;
    chain.source = (pln_rows_in){table->dtype, pln_element_at(table, ids[row] * count), 0,
                                 (next - ids[row]) * count * pln_element_bytes(table->dtype)};
    work->isa->run_chain(&chain);
    return true;
}

static void run_row(const void *context, pln_worker *worker, int64_t row) {
    const pln_work *work = context;
    const pln_embed_kernel *kernel = &work->kernel->embed;
    int64_t count = pln_shape_columns(&kernel->table->shape);
    int32_t id = pln_i32s(kernel->ids)[row];
    bool is_known =
        pln_worker_check(worker, PLN_FAULT_EMBED_ID, id, pln_shape_rows(&kernel->table->shape));
    if (is_known && run_as_chain(work, row))
        return;
    _Alignas(64) float values[PLN_PANEL_COLUMNS];
    for (int64_t column = 0; column < count; column += PLN_PANEL_COLUMNS) {
        pln_block block = pln_row_block(values, pln_min(PLN_PANEL_COLUMNS, count - column));
        if (is_known)
            fetch(work->isa, kernel->table, id, column, &block);
        else
            memset(values, 0, sizeof values);
        pln_finish_block(work->isa, &kernel->epilogue, kernel->output, row, column, &block);
    }
}

void pln_schedule_embed(pln_work *work) {
    work->stages[0] = (pln_cpu_stage){.run = run_row,
                                      .tasks = pln_shape_elements(&work->kernel->embed.ids->shape)};
}
