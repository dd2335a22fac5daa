/* Linears and matmuls. The input is first normalised and put in each form that a weight wants. A
 * task then multiplies a band of its rows by a few tiles of one part, and runs the epilogue. */
#include "backends/cpu/product.h"

#include <string.h>

enum {
    BAND_MULTIPLE = 24, /* suits every inner kernel's patch */
    TASKS_A_THREAD = 8,
    /* With more rows than this, it pays to widen a dense tile once for all of them. */
    MOST_DIRECT_ROWS = 8,
};

typedef enum input_form { FLOATS, HALVES, SPANS } input_form;

/* Never by the row count: a row's bits must not depend on the other rows. */
static input_form form_for(const pln_work *work, const pln_buffer *weight) {
    if (weight->dtype != PLN_PACKED || work->kernel->precision == PLN_EXACT)
        return FLOATS;
    const pln_encoding *encoding = &weight->weight->encoding;
    bool may_pair = work->kernel->phase == PLN_PREFILL && work->isa->multiply_bf16;
    if (encoding->dense)
        return may_pair && encoding->dense == PLN_BF16 ? HALVES : FLOATS;
    /* An expert has too few rows to repay rounding its weight. */
    if (may_pair && work->isa->rounds_weights && work->kernel->family != PLN_FAMILY_EXPERTS)
        return HALVES;
    return encoding->code == PLN_CODE_E4M3 ? FLOATS : SPANS;
}

static bool bypasses_cache(const pln_work *work) {
    return work->isa->bypasses_cache && work->kernel->phase == PLN_DECODE;
}

static char *prepared_input(const pln_work *work, const pln_worker *worker) {
    if (work->product.rows > PLN_MOST_PRIVATE_ROWS)
        return pln_shared_scratch(work);
    return (char *)pln_worker_scratch(work, worker) + work->product.stride * sizeof(float);
}

void pln_prepare_row(const pln_work *work, const pln_worker *worker, int64_t source, int64_t row) {
    const pln_product_kernel *kernel = &work->kernel->product;
    const pln_product_shape *shape = &work->product;
    const pln_isa *isa = work->isa;
    char *input = prepared_input(work, worker);
    float *values = shape->floats >= 0 ? (float *)(input + shape->floats) + row * shape->stride
                                       : pln_worker_scratch(work, worker);
    pln_load_run(isa, kernel->x, source * shape->depth, shape->depth, values);
    pln_normalize(isa, &kernel->norm, kernel->x->dtype, source, values, shape->depth);
    isa->round(kernel->input_dtype, values, shape->depth);
    memset(values + shape->depth, 0, (size_t)(shape->stride - shape->depth) * sizeof(float));
    if (shape->halves >= 0) {
        pln_block block = pln_row_block(values, pln_pad(shape->depth, PLN_CHUNK_COLUMNS));
        isa->narrow(&block, PLN_BF16, (uint16_t *)(input + shape->halves) + row * shape->stride, 0);
    }
    for (int64_t i = 0; shape->spans >= 0 && i * PLN_SPAN_COLUMNS < shape->depth; i++) {
        pln_int8_span *spans = (pln_int8_span *)(input + shape->spans);
        /* The next row comes from further away than this cache, and has time to. */
        int64_t bytes = PLN_SPAN_COLUMNS * pln_element_bytes(kernel->x->dtype);
        if (shape->rows > PLN_MOST_PRIVATE_ROWS)
            pln_prefetch_bytes(pln_element_at(kernel->x, (source + 1) * shape->depth), i * bytes,
                               bytes);
        isa->quantize(values + i * PLN_SPAN_COLUMNS, spans + i * shape->rows + row);
    }
}

static void prepare_rows(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    int64_t end = pln_least((task + 1) * PLN_PREPARED_ROWS, work->product.rows);
    for (int64_t row = task * PLN_PREPARED_ROWS; row < end; row++)
        pln_prepare_row(work, worker, row, row);
}

/* Columns `column` on of one tile of any weight, as a dense f32 tile. */
static void fill_panel(const pln_work *work, const pln_buffer *weight, int64_t batch, int64_t tile,
                       int64_t column, float *panel) {
    int64_t depth = work->product.depth, first = tile * PLN_TILE_ROWS;
    pln_block block = {panel, pln_least(PLN_PANEL_COLUMNS, depth - column), PLN_TILE_ROWS,
                       PLN_TILE_ROWS};
    pln_window window = {.dtype = weight->dtype, .row_stride = PLN_TILE_ROWS, .column_stride = 1};
    if (weight->dtype == PLN_PACKED) {
        window.dtype = weight->weight->encoding.dense;
        if (!window.dtype) {
            work->isa->dequantize(weight->weight, pln_tile_at(weight, tile), column, panel);
            return;
        }
        window.start = (const char *)pln_tile_at(weight, tile) +
                       column * PLN_TILE_ROWS * pln_element_bytes(window.dtype);
    } else if (work->kernel->main.op == PLN_OP_MATMUL) {
        int64_t width = pln_shape_columns(&weight->shape);
        block.columns = pln_least(PLN_TILE_ROWS, width - first);
        window.start = pln_element_at(weight, (batch * depth + column) * width + first);
        window.row_stride = width;
    } else {
        block.columns = pln_least(PLN_TILE_ROWS, pln_shape_rows(&weight->shape) - first);
        window.start = pln_element_at(weight, first * depth + column);
        window.row_stride = 1;
        window.column_stride = depth;
    }
    pln_load_window(work->isa, window, &block);
}

static void multiply_by_panels(const pln_work *work, const float *x, const pln_buffer *weight,
                               int64_t batch, int64_t tile, const pln_block *sums) {
    _Alignas(64) float panel[PLN_PANEL_COLUMNS * PLN_TILE_ROWS];
    int64_t depth = work->product.depth;
    for (int64_t column = 0; column < depth; column += PLN_PANEL_COLUMNS) {
        fill_panel(work, weight, batch, tile, column, panel);
        work->isa->multiply_floats(
            &(pln_float_product){.a = x + column,
                                 .a_stride = work->product.stride,
                                 .b = panel,
                                 .b_stride = PLN_TILE_ROWS,
                                 .b_dtype = PLN_F32,
                                 .depth = pln_least(PLN_PANEL_COLUMNS, depth - column),
                                 .sums = *sums});
    }
}

/* sums += the input's rows from `row`, as floats or halves, times one tile. */
static void multiply_tile(const pln_work *work, input_form form, const char *input, int64_t row,
                          const pln_buffer *weight, int64_t tile, const pln_block *sums) {
    const pln_product_shape *shape = &work->product;
    if (form == HALVES) {
        const uint16_t *x = (const uint16_t *)(input + shape->halves) + row * shape->stride;
        work->isa->multiply_bf16(&(pln_bf16_product){weight->weight, pln_tile_at(weight, tile), x,
                                                     shape->stride, *sums});
        return;
    }
    const float *x = (const float *)(input + shape->floats) + row * shape->stride;
    const pln_encoding *encoding = weight->dtype == PLN_PACKED ? &weight->weight->encoding : NULL;
    if (encoding && encoding->code == PLN_CODE_E4M3 && sums->rows == 1) {
        work->isa->stream_e4m3(weight->weight, pln_tile_at(weight, tile), x, bypasses_cache(work),
                               sums->values);
        return;
    }
    pln_dtype dense = encoding ? encoding->dense : PLN_NO_DTYPE;
    if (!dense || sums->rows > MOST_DIRECT_ROWS) {
        multiply_by_panels(work, x, weight, row / shape->batch_rows, tile, sums);
        return;
    }
    pln_float_product product = {.a = x,
                                 .a_stride = shape->stride,
                                 .b = pln_tile_at(weight, tile),
                                 .b_stride = PLN_TILE_ROWS,
                                 .b_dtype = dense,
                                 .depth = shape->depth,
                                 .ahead = PLN_PREFETCH_BYTES,
                                 .bypasses_cache = bypasses_cache(work),
                                 .sums = *sums};
    work->isa->multiply_floats(&product);
}

/* Fills a block as wide as a whole number of tiles. */
static void multiply_tiles(const pln_work *work, const char *input, int64_t row,
                           const pln_buffer *weight, int64_t first_tile, pln_dtype dtype,
                           const pln_block *block) {
    const pln_product_shape *shape = &work->product;
    pln_block sums = {block->values, block->rows, block->stride, block->stride};
    memset(sums.values, 0, (size_t)(sums.rows * sums.stride) * sizeof(float));
    input_form form = form_for(work, weight);
    if (form == SPANS) {
        const pln_int8_span *x = (const pln_int8_span *)(input + shape->spans) + row;
        work->isa->multiply_int8(&(pln_int8_product){weight->weight,
                                                     pln_tile_at(weight, first_tile), x,
                                                     shape->rows, sums, bypasses_cache(work)});
    } else {
        sums.columns = PLN_TILE_ROWS;
        for (int64_t i = 0; i < sums.stride / PLN_TILE_ROWS; i++, sums.values += PLN_TILE_ROWS)
            multiply_tile(work, form, input, row, weight, first_tile + i, &sums);
    }
    work->isa->round(dtype, block->values, block->rows * block->stride);
}

/* A band's results go to a short piece of each of many rows, a pattern that no hardware prefetcher
 * follows. Asking for those pieces now hides their misses behind the product. */
static void prefetch_block(const pln_access *access, int64_t row, int64_t column,
                           const pln_block *block) {
    if (!access->buffer)
        return;
    pln_window window = pln_window_at(access, &(pln_place){2, {row, column}});
    int64_t size = pln_element_bytes(window.dtype);
    for (int64_t r = 0; r < block->rows && window.row_stride > 0 && window.column_stride == 1; r++)
        pln_prefetch_bytes(window.start, r * window.row_stride * size, block->columns * size);
}

pln_block pln_band_block(const pln_work *work, const pln_band *band, float *values,
                         int64_t *column) {
    int64_t tile_start = band->first_tile * PLN_TILE_ROWS;
    int64_t start = pln_most(tile_start, band->first_column);
    int64_t end = pln_least(tile_start + work->product.task_tiles * PLN_TILE_ROWS,
                            band->first_column + band->part->columns);
    *column = start - band->first_column;
    return (pln_block){values, band->rows, end - start, pln_pad(end - tile_start, PLN_TILE_ROWS)};
}

void pln_multiply_band(const pln_work *work, const pln_worker *worker, const pln_band *band,
                       const pln_block *block) {
    const pln_part *part = band->part;
    const char *input = prepared_input(work, worker);
    float *values = block->values;
    int64_t count = block->rows * block->stride;
    multiply_tiles(work, input, band->row, part->weight, band->first_tile, part->dtype, block);
    if (part->gate != PLN_OP_NONE) {
        _Alignas(64) float up[PLN_BLOCK_FLOATS];
        multiply_tiles(work, input, band->row, part->up_weight, band->first_tile, part->dtype,
                       &(pln_block){up, block->rows, block->columns, block->stride});
        work->isa->apply(part->gate, values, values, up, 0, count);
        work->isa->round(part->dtype, values, count);
    }
    int64_t skipped = band->first_column - band->first_tile * PLN_TILE_ROWS;
    if (skipped > 0)
        memmove(values, values + skipped, (size_t)(count - skipped) * sizeof(float));
}

static void run_band(const pln_work *work, const pln_worker *worker, const pln_band *band) {
    const pln_part *part = band->part;
    _Alignas(64) float values[PLN_BLOCK_FLOATS];
    int64_t row = band->row, column;
    pln_block block = pln_band_block(work, band, values, &column);
    prefetch_block(&(pln_access){part->output, 0, {part->columns, 1}}, row, column, &block);
    for (int i = 0; i < part->epilogue.count; i++)
        prefetch_block(&part->epilogue.steps[i].operand, row, column, &block);
    pln_multiply_band(work, worker, band, &block);
    pln_finish_block(work->isa, &part->epilogue, part->output, row, column, &block);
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
                           pln_least(PLN_PREFETCH_BYTES, pln_tile_bytes(weight->weight)));
    for (int64_t row = 0; row < work->product.rows; row++)
        pln_prepare_row(work, worker, row, row);
}

static void run_task(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_product_shape *shape = &work->product;
    int64_t band = task / shape->band_tasks, index = task % shape->band_tasks;
    int64_t inside = band % shape->bands * shape->band_rows;
    int which = 0;
    while (index >= shape->tasks[which])
        index -= shape->tasks[which++];
    const pln_part *part = &work->kernel->product.parts[which];
    int64_t tile = part->first_column / PLN_TILE_ROWS + index * shape->task_tiles;
    if (shape->rows <= PLN_MOST_PRIVATE_ROWS && worker->prepared < 0)
        prepare_privately(work, worker, part->weight, tile);
    worker->prepared = 0;
    run_band(work, worker,
             &(pln_band){part, part->first_column, tile,
                         band / shape->bands * shape->batch_rows + inside,
                         pln_least(shape->band_rows, shape->batch_rows - inside)});
}

static int64_t tiles_of(const pln_part *part) {
    return pln_pieces(part->first_column % PLN_TILE_ROWS + part->columns, PLN_TILE_ROWS);
}

/* Returns where a form of the input starts, or -1 if no weight wants it. */
static int64_t place_form(pln_work *work, input_form form, int64_t row_bytes) {
    const pln_product_kernel *kernel = &work->kernel->product;
    bool is_wanted = false;
    for (int i = 0; i < kernel->part_count; i++) {
        const pln_part *part = &kernel->parts[i];
        is_wanted |= form_for(work, part->weight) == form;
        is_wanted |= part->gate != PLN_OP_NONE && form_for(work, part->up_weight) == form;
    }
    if (!is_wanted)
        return -1;
    int64_t start = work->product.input_bytes;
    int64_t rows = work->product.rows + (form == HALVES ? PLN_BF16_ROWS - 1 : 0);
    work->product.input_bytes += pln_pad(rows * row_bytes, 64);
    return start;
}

int64_t pln_task_tiles(const pln_work *work, int64_t tiles) {
    int64_t most = PLN_MOST_BAND_ROWS / pln_pad(work->product.band_rows, PLN_BF16_ROWS);
    return pln_most(1, pln_least(most, tiles / TASKS_A_THREAD / work->threads));
}

static void cut_into_tasks(pln_work *work) {
    const pln_product_kernel *kernel = &work->kernel->product;
    pln_product_shape *shape = &work->product;
    const pln_buffer *b = kernel->parts[0].weight;
    bool is_batched = work->kernel->main.op == PLN_OP_MATMUL;
    shape->batch_rows =
        shape->rows / (is_batched ? pln_shape_span(&b->shape, 0, b->shape.rank - 2) : 1);
    int64_t even = pln_pieces(shape->batch_rows, pln_pieces(shape->batch_rows, PLN_MOST_BAND_ROWS));
    shape->band_rows =
        pln_least(pln_least(shape->batch_rows, PLN_MOST_BAND_ROWS), pln_pad(even, BAND_MULTIPLE));
    shape->bands = pln_pieces(shape->batch_rows, shape->band_rows);

    int64_t tiles = 0;
    for (int i = 0; i < kernel->part_count; i++)
        tiles += tiles_of(&kernel->parts[i]);
    shape->task_tiles = pln_task_tiles(work, tiles);
    for (int i = 0; i < kernel->part_count; i++) {
        shape->tasks[i] = pln_pieces(tiles_of(&kernel->parts[i]), shape->task_tiles);
        shape->band_tasks += shape->tasks[i];
    }
}

void pln_lay_out_input(pln_work *work, int64_t rows) {
    pln_product_shape *shape = &work->product;
    shape->rows = rows;
    shape->depth = pln_shape_columns(&work->kernel->product.x->shape);

    /* The extra cache line keeps a patch's rows out of each other's cache sets. */
    int64_t spans = pln_pieces(shape->depth, PLN_SPAN_COLUMNS);
    shape->stride = spans * PLN_SPAN_COLUMNS + 2 * PLN_PADDING;
    shape->floats = place_form(work, FLOATS, shape->stride * 4);
    shape->halves = place_form(work, HALVES, shape->stride * 2);
    shape->spans = place_form(work, SPANS, spans * (int64_t)sizeof(pln_int8_span));

    work->worker_bytes = shape->stride * (int64_t)sizeof(float);
    if (rows <= PLN_MOST_PRIVATE_ROWS)
        work->worker_bytes += shape->input_bytes;
    else
        work->shared_bytes = shape->input_bytes;
}

void pln_schedule_product(pln_work *work) {
    const pln_product_shape *shape = &work->product;
    pln_lay_out_input(work, pln_shape_rows(&work->kernel->product.x->shape));
    cut_into_tasks(work);
    if (shape->rows > PLN_MOST_PRIVATE_ROWS)
        work->stages[0] =
            (pln_stage){.run = prepare_rows, .tasks = pln_pieces(shape->rows, PLN_PREPARED_ROWS)};
    int64_t bands = shape->rows / shape->batch_rows * shape->bands;
    work->stages[1] = (pln_stage){.run = run_task, .tasks = bands * shape->band_tasks};
}
