/* One task of a product. It goes through the input a K-block at a time, which stays in the
 * second-level cache for all of the task's tiles. */
#include <string.h>

#include "backends/cpu/linear/product.h"

enum {
    KBLOCK_BYTES = 288 << 10,
    MOST_TASK_TILES = 8,
    /* With more rows than this, it pays to widen a dense tile once for all of them. */
    MOST_DIRECT_ROWS = 8,
};

/* A row tile's rows of the input, and one weight, over some of their columns. */
typedef struct kblock {
    const pln_work *work;
    const char *input;
    int64_t row;
    const pln_buffer *weight;
    int64_t first, end;
} kblock;

static bool bypasses_cache(const pln_work *work) {
    return work->isa->bypasses_cache && work->kernel->phase == PLN_DECODE;
}

/* Columns `column` on of one tile of any weight, as a dense f32 tile. */
static void fill_panel(const pln_work *work, const pln_buffer *weight, int64_t batch, int64_t tile,
                       int64_t column, float *panel) {
    int64_t depth = work->product.depth, first = tile * PLN_TILE_ROWS;
    pln_block block = {panel, pln_min(PLN_PANEL_COLUMNS, depth - column), PLN_TILE_ROWS,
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
        block.columns = pln_min(PLN_TILE_ROWS, width - first);
        window.start = pln_element_at(weight, (batch * depth + column) * width + first);
        window.row_stride = width;
    } else {
        block.columns = pln_min(PLN_TILE_ROWS, pln_shape_rows(&weight->shape) - first);
        window.start = pln_element_at(weight, first * depth + column);
        window.row_stride = 1;
        window.column_stride = depth;
    }
    pln_load_window(work->isa, window, &block);
}

static void multiply_by_panels(const kblock *s, const float *x, int64_t tile,
                               const pln_block *sums) {
    const pln_work *work = s->work;
    _Alignas(64) float panel[PLN_PANEL_COLUMNS * PLN_TILE_ROWS];
    for (int64_t column = s->first; column < s->end; column += PLN_PANEL_COLUMNS) {
        fill_panel(work, s->weight, s->row / work->product.batch_rows, tile, column, panel);
        work->isa->multiply_floats(
            &(pln_float_product){.a = x + column,
                                 .a_stride = work->product.stride,
                                 .b = panel,
                                 .b_stride = PLN_TILE_ROWS,
                                 .b_dtype = PLN_F32,
                                 .depth = pln_min(PLN_PANEL_COLUMNS, s->end - column),
                                 .sums = *sums});
    }
}

static void multiply_floats(const kblock *s, int64_t tile, const pln_block *sums) {
    const pln_work *work = s->work;
    const pln_product_shape *shape = &work->product;
    const float *x = (const float *)(s->input + shape->floats) + s->row * shape->stride;
    const pln_weight *packed = s->weight->weight;
    bool is_packed = s->weight->dtype == PLN_PACKED;
    pln_dtype dense = is_packed ? packed->encoding.dense : PLN_NO_DTYPE;
    if (is_packed && packed->encoding.code == PLN_CODE_E4M3 && sums->rows == 1 &&
        s->end - s->first == shape->depth) {
        work->isa->stream_e4m3(packed, pln_tile_at(s->weight, tile), x, bypasses_cache(work),
                               sums->values);
    } else if (!dense || sums->rows > MOST_DIRECT_ROWS) {
        multiply_by_panels(s, x, tile, sums);
    } else {
        work->isa->multiply_floats(&(pln_float_product){
            .a = x + s->first,
            .a_stride = shape->stride,
            .b = pln_tile_at(s->weight, tile) + s->first * PLN_TILE_ROWS * pln_element_bytes(dense),
            .b_stride = PLN_TILE_ROWS,
            .b_dtype = dense,
            .depth = s->end - s->first,
            .ahead = PLN_PREFETCH_BYTES,
            .bypasses_cache = bypasses_cache(work),
            .sums = *sums});
    }
}

static const uint16_t *halves_at(const kblock *s, int64_t start) {
    return (const uint16_t *)(s->input + start) + s->row * PLN_CHUNK_COLUMNS;
}

static void multiply_kblock(const kblock *s, int64_t first_tile, const pln_block *sums) {
    const pln_work *work = s->work;
    const pln_product_shape *shape = &work->product;
    pln_input_form form = pln_form_for(work, s->weight);
    if (form == PLN_FLOATS_FORM) {
        for (int64_t i = 0; i < sums->columns / PLN_TILE_ROWS; i++)
            multiply_floats(s, first_tile + i,
                            &(pln_block){sums->values + i * PLN_TILE_ROWS, sums->rows,
                                         PLN_TILE_ROWS, sums->stride});
        return;
    }
    pln_tile_product product = {.weight = s->weight->weight,
                                .tiles = pln_tile_at(s->weight, first_tile),
                                .first = s->first,
                                .end = s->end,
                                .sums = *sums,
                                .bypasses_cache = bypasses_cache(work)};
    if (form == PLN_HALVES_FORM) {
        work->isa->multiply_bf16(&product, halves_at(s, shape->halves), pln_halves_stride(shape));
        return;
    }
    const pln_int8_span *x = (const pln_int8_span *)(s->input + shape->spans) + s->row;
    if (shape->codes >= 0 && sums->rows >= PLN_FEWEST_CODES_ROWS)
        work->isa->multiply_codes(&product, x, shape->rows, halves_at(s, shape->codes),
                                  pln_halves_stride(shape));
    else
        work->isa->multiply_int8(&product, x, shape->rows);
}

pln_block pln_row_tile_sums(const pln_work *work, const pln_worker *worker,
                            const pln_row_tile *row_tile, int64_t *column) {
    float *values = (float *)((char *)pln_worker_scratch(work, worker) + work->product.sums);
    int64_t tile_start = row_tile->first_tile * PLN_TILE_ROWS;
    int64_t start = pln_max(tile_start, row_tile->first_column);
    int64_t end = pln_min(tile_start + work->product.task_tiles * PLN_TILE_ROWS,
                          row_tile->first_column + row_tile->part->columns);
    *column = start - row_tile->first_column;
    return (pln_block){values, row_tile->rows, end - start,
                       pln_round_up(end - tile_start, PLN_TILE_ROWS)};
}

/* The room for one weight's sums. */
static int64_t sums_floats(const pln_product_shape *shape) {
    return pln_round_up(shape->task_rows, PLN_BF16_ROWS) * shape->task_tiles * PLN_TILE_ROWS;
}

/* A stack's rows are a multiple of 16, so no vector reaches past the end of its bias. */
static void add_bias(const pln_work *work, const pln_buffer *bias, const pln_row_tile *row_tile,
                     float *sums, const pln_block *block) {
    int64_t first = row_tile->first_tile * PLN_TILE_ROWS;
    for (int64_t r = 0; bias && r < block->rows; r++, sums += block->stride)
        work->isa->apply(PLN_OP_ADD, sums, sums, pln_element_at(bias, first), 0,
                         pln_min(block->stride, pln_shape_elements(&bias->shape) - first));
}

void pln_multiply_row_tile(const pln_work *work, const pln_worker *worker,
                           const pln_row_tile *row_tile, const pln_block *block) {
    const pln_product_shape *shape = &work->product;
    const pln_part *part = row_tile->part;
    const pln_buffer *weights[] = {part->weight, part->up_weight};
    float *values = block->values, *sums[] = {values, values + sums_floats(shape)};
    int weight_count = part->gate != PLN_OP_NONE ? 2 : 1;
    int64_t count = block->rows * block->stride;
    for (int i = 0; i < weight_count; i++)
        memset(sums[i], 0, (size_t)count * sizeof(float));
    kblock s = {.work = work, .input = pln_prepared_input(work, worker), .row = row_tile->row};
    for (; s.first < shape->depth; s.first = s.end) {
        s.end = pln_min(s.first + shape->kblock_columns, shape->depth);
        for (int i = 0; i < weight_count; i++) {
            s.weight = weights[i];
            multiply_kblock(&s, row_tile->first_tile,
                            &(pln_block){sums[i], block->rows, block->stride, block->stride});
        }
    }
    for (int i = 0; i < weight_count; i++) {
        add_bias(work, i ? part->up_bias : part->bias, row_tile, sums[i], block);
        work->isa->round(part->dtype, sums[i], count);
    }
    if (part->gate != PLN_OP_NONE) {
        work->isa->apply(part->gate, values, values, sums[1], part->gate_scalar, count);
        work->isa->round(part->dtype, values, count);
    }
    int64_t skipped = row_tile->first_column - row_tile->first_tile * PLN_TILE_ROWS;
    if (skipped > 0)
        memmove(values, values + skipped, (size_t)(count - skipped) * sizeof(float));
}

static void cut_into(pln_work *work, int64_t task_tiles) {
    const pln_product_kernel *kernel = &work->kernel->product;
    pln_product_shape *shape = &work->product;
    shape->task_tiles = task_tiles;
    shape->column_tasks = 0;
    for (int i = 0; i < kernel->part_count; i++) {
        const pln_part *part = &kernel->parts[i];
        int64_t tiles =
            pln_ceil_div(part->first_column % PLN_TILE_ROWS + part->columns, PLN_TILE_ROWS);
        shape->tasks[i] = pln_ceil_div(tiles, task_tiles);
        shape->column_tasks += shape->tasks[i];
    }
}

/* In the time of one tile. A task that must fetch its input again spends about one on that, and at
 * the end threads wait for part of a task. */
static double estimate_time(const pln_work *work, int64_t row_tiles) {
    const pln_product_shape *shape = &work->product;
    double rounds = (double)pln_ceil_div(row_tiles * shape->column_tasks, work->threads) + 0.3;
    return rounds * ((double)shape->task_tiles + (shape->kblock_columns < shape->depth ? 1 : 0.1));
}

void pln_cut_columns(pln_work *work, int64_t row_tiles) {
    pln_product_shape *shape = &work->product;
    int64_t kblocks = pln_ceil_div(shape->task_rows * shape->row_bytes, KBLOCK_BYTES);
    shape->kblock_columns = pln_round_up(pln_ceil_div(shape->depth, kblocks), PLN_SPAN_COLUMNS);

    int64_t best = 1;
    double least = 0;
    for (int64_t tiles = 1; tiles <= MOST_TASK_TILES; tiles++) {
        cut_into(work, tiles);
        double time = estimate_time(work, row_tiles);
        if (tiles == 1 || time < least) {
            least = time;
            best = tiles;
        }
    }
    cut_into(work, best);
    shape->sums = work->worker_bytes;
    bool is_gated = false;
    for (int i = 0; i < work->kernel->product.part_count; i++)
        is_gated |= work->kernel->product.parts[i].gate != PLN_OP_NONE;
    work->worker_bytes += (1 + is_gated) * sums_floats(shape) * (int64_t)sizeof(float);
}
