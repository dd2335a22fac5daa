/* Linears and matmuls. The input is prepared first. A task then multiplies a tile of its rows by a
 * few tiles of one part, and runs the epilogue. */
#include "backends/cpu/linear/product.h"

enum { ROW_MULTIPLE = 48 }; /* suits every inner kernel's register tile */

static void prepare_rows(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    int64_t end = pln_min((task + 1) * PLN_PREPARED_ROWS, work->product.rows);
    for (int64_t row = task * PLN_PREPARED_ROWS; row < end; row++)
        pln_prepare_row(work, worker, row, row);
}

/* A row tile's results go to a short piece of each of many rows, a pattern that no hardware
 * prefetcher follows. Asking for those pieces now hides their misses behind the product. */
static void prefetch_block(const pln_access *access, int64_t row, int64_t column,
                           const pln_block *block) {
    if (!access->buffer)
        return;
    pln_window window = pln_window_at(access, &(pln_block_origin){2, {row, column}});
    int64_t size = pln_element_bytes(window.dtype);
    for (int64_t r = 0; r < block->rows && window.row_stride > 0 && window.column_stride == 1; r++)
        pln_prefetch_bytes(window.start, r * window.row_stride * size, block->columns * size);
}

static void prefetch_results(const pln_part *part, int64_t row, int64_t column,
                             const pln_block *block) {
    prefetch_block(&(pln_access){part->output, 0, {part->columns, 1}}, row, column, block);
    for (int i = 0; i < part->epilogue.count; i++)
        prefetch_block(&part->epilogue.steps[i].operand, row, column, block);
}

/* As many rows from `first` as an epilogue takes at once. */
static pln_block piece_of(pln_block block, int64_t first) {
    block.values += first * block.stride;
    block.rows = pln_min(block.rows - first, PLN_BLOCK_FLOATS / block.stride);
    return block;
}

static void run_row_tile(const pln_work *work, const pln_worker *worker,
                         const pln_row_tile *row_tile) {
    const pln_part *part = row_tile->part;
    int64_t column;
    pln_block block = pln_row_tile_sums(work, worker, row_tile, &column), next = piece_of(block, 0);
    prefetch_results(part, row_tile->row, column, &next);
    pln_multiply_row_tile(work, worker, row_tile, &block);
    for (int64_t done = 0; done < block.rows;) {
        pln_block piece = next;
        int64_t row = row_tile->row + done;
        done += piece.rows;
        if (done < block.rows) {
            next = piece_of(block, done);
            prefetch_results(part, row_tile->row + done, column, &next);
        }
        pln_finish_block(work->isa, &part->epilogue, part->output, row, column, &piece);
    }
}

/* All that this reads is in memory or in another core's cache, so it is asked for at once, along
 * with the start of the weight, which no earlier tile has prefetched. */
static void prepare_privately(const pln_work *work, const pln_worker *worker,
                              const pln_buffer *weight, int64_t tile) {
    const pln_product_kernel *kernel = &work->kernel->product;
    pln_prefetch_bytes(pln_buffer_data(kernel->x), 0, (int64_t)pln_buffer_bytes(kernel->x));
    if (kernel->norm.weight)
        pln_prefetch_bytes(pln_buffer_data(kernel->norm.weight), 0,
                           (int64_t)pln_buffer_bytes(kernel->norm.weight));
    if (weight->dtype == PLN_PACKED)
        pln_prefetch_bytes(pln_tile_at(weight, tile), 0,
                           pln_min(PLN_PREFETCH_BYTES, pln_tile_bytes(weight->weight)));
    for (int64_t row = 0; row < work->product.rows; row++)
        pln_prepare_row(work, worker, row, row);
}

static void run_task(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_product_shape *shape = &work->product;
    int64_t row_tile = task / shape->column_tasks, index = task % shape->column_tasks;
    int64_t inside = row_tile % shape->row_tiles * shape->task_rows;
    int which = 0;
    while (index >= shape->tasks[which])
        index -= shape->tasks[which++];
    const pln_part *part = &work->kernel->product.parts[which];
    int64_t tile = part->first_column / PLN_TILE_ROWS + index * shape->task_tiles;
    if (shape->rows <= PLN_MOST_PRIVATE_ROWS && worker->prepared < 0)
        prepare_privately(work, worker, part->weight, tile);
    worker->prepared = 0;
    run_row_tile(work, worker,
                 &(pln_row_tile){part, part->first_column, tile,
                                 row_tile / shape->row_tiles * shape->batch_rows + inside,
                                 pln_min(shape->task_rows, shape->batch_rows - inside)});
}

static void cut_into_row_tiles(pln_work *work) {
    pln_product_shape *shape = &work->product;
    const pln_buffer *b = work->kernel->product.parts[0].weight;
    bool is_batched = work->kernel->main.op == PLN_OP_MATMUL;
    shape->batch_rows =
        shape->rows / (is_batched ? pln_shape_span(&b->shape, 0, b->shape.rank - 2) : 1);
    /* A bf16 product is quick enough that readying its weight needs more rows to repay it. */
    int64_t most = (shape->halves >= 0 || shape->codes >= 0 ? 2 : 1) * PLN_MOST_TASK_ROWS;
    int64_t even = pln_ceil_div(shape->batch_rows, pln_ceil_div(shape->batch_rows, most));
    shape->task_rows = pln_min(pln_min(shape->batch_rows, most), pln_round_up(even, ROW_MULTIPLE));
    shape->row_tiles = pln_ceil_div(shape->batch_rows, shape->task_rows);
}

void pln_schedule_product(pln_work *work) {
    const pln_product_shape *shape = &work->product;
    pln_lay_out_input(work, pln_shape_rows(&work->kernel->product.x->shape));
    cut_into_row_tiles(work);
    int64_t row_tiles = shape->rows / shape->batch_rows * shape->row_tiles;
    pln_cut_columns(work, row_tiles);
    if (shape->rows > PLN_MOST_PRIVATE_ROWS)
        work->stages[0] = (pln_cpu_stage){.run = prepare_rows,
                                          .tasks = pln_ceil_div(shape->rows, PLN_PREPARED_ROWS)};
    work->stages[1] = (pln_cpu_stage){.run = run_task, .tasks = row_tiles * shape->column_tasks};
    pln_schedule_observer(work);
}
