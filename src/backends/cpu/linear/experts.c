/* Expert linears, and the sum that combines them. A choice is one row's use of one expert.
 *
 * Many choices are sorted by expert and prepared in that order, so that each expert's form row
 * tiles of an ordinary product. With few rows, each choice is a row tile of its own and nothing is
 * shared. */
#include <string.h>

#include "backends/cpu/linear/product.h"

enum { COMBINED_COLUMNS = 128 };

/* Neighbours in the sorted order that have one expert. */
typedef struct choice_row_tile {
    int64_t expert, first, count;
} choice_row_tile;

static int64_t choice_count(const pln_work *work) {
    return pln_shape_elements(&work->kernel->experts.experts->shape);
}

static int64_t expert_count(const pln_work *work) {
    return work->kernel->product.parts[0].weight->shape.dims[0];
}

/* A choice that is out of range counts as the expert after the last. */
static int64_t expert_of(const pln_work *work, pln_worker *worker, int64_t choice) {
    int32_t expert = pln_i32s(work->kernel->experts.experts)[choice];
    int64_t count = expert_count(work);
    return expert >= 0 && pln_worker_check(worker, PLN_FAULT_EXPERT, expert, count) ? expert
                                                                                    : count;
}

static int64_t input_row_of(const pln_work *work, int64_t choice) {
    return choice / (choice_count(work) / pln_shape_rows(&work->kernel->product.x->shape));
}

/* After the prepared input, the shared scratch holds the row tiles, the sorted choices, and where
 * each expert's end. */
static choice_row_tile *row_tiles_of(const pln_work *work) {
    return (choice_row_tile *)((char *)pln_shared_scratch(work) + work->product.input_bytes);
}

static int64_t *sorted_choices(const pln_work *work) {
    return (int64_t *)(row_tiles_of(work) + work->product.row_tiles);
}

static void sort_choices(const void *context, pln_worker *worker, int64_t task) {
    (void)task;
    const pln_work *work = context;
    int64_t choices = choice_count(work), experts = expert_count(work) + 1;
    int64_t *sorted = sorted_choices(work), *next = sorted + choices;
    memset(next, 0, (size_t)experts * sizeof *next);
    for (int64_t choice = 0; choice < choices; choice++)
        next[expert_of(work, worker, choice)]++;

    choice_row_tile *row_tile = row_tiles_of(work);
    memset(row_tile, 0, (size_t)work->product.row_tiles * sizeof *row_tile);
    for (int64_t expert = 0, first = 0; expert < experts; expert++) {
        int64_t end = first + next[expert];
        next[expert] = first;
        for (; first < end; first += row_tile++->count)
            *row_tile =
                (choice_row_tile){expert, first, pln_min(work->product.task_rows, end - first)};
    }
    for (int64_t choice = 0; choice < choices; choice++)
        sorted[next[expert_of(work, worker, choice)]++] = choice;
}

static void prepare_sorted(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    int64_t end = pln_min((task + 1) * PLN_PREPARED_ROWS, work->product.rows);
    for (int64_t row = task * PLN_PREPARED_ROWS; row < end; row++)
        pln_prepare_row(work, worker, input_row_of(work, sorted_choices(work)[row]), row);
}

/* Task `index` of a row tile, whose results belong to `choices`. */
static void run_row_tile(const pln_work *work, const pln_worker *worker, choice_row_tile rows,
                         const int64_t *choices, int64_t index) {
    const pln_part *part = &work->kernel->product.parts[0];
    bool is_known = rows.expert < expert_count(work);
    int64_t first_column = is_known ? rows.expert * part->columns : 0, column;
    pln_row_tile row_tile = {part, first_column,
                             first_column / PLN_TILE_ROWS + index * work->product.task_tiles,
                             rows.first, rows.count};
    pln_block block = pln_row_tile_sums(work, worker, &row_tile, &column);
    if (is_known)
        pln_multiply_row_tile(work, worker, &row_tile, &block);
    else
        memset(block.values, 0, (size_t)(block.rows * block.stride) * sizeof(float));
    for (int64_t r = 0; r < rows.count; r++) {
        pln_block row = pln_row_block(block.values + r * block.stride, block.columns);
        pln_finish_block(work->isa, &part->epilogue, part->output, choices[r], column, &row);
    }
}

static void run_sorted(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    choice_row_tile row_tile = row_tiles_of(work)[task / work->product.column_tasks];
    if (row_tile.count > 0)
        run_row_tile(work, worker, row_tile, sorted_choices(work) + row_tile.first,
                     task % work->product.column_tasks);
}

static void run_alone(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    int64_t choice = task / work->product.column_tasks, source = input_row_of(work, choice);
    if (worker->prepared != source)
        pln_prepare_row(work, worker, source, 0);
    worker->prepared = source;
    run_row_tile(work, worker, (choice_row_tile){expert_of(work, worker, choice), 0, 1}, &choice,
                 task % work->product.column_tasks);
}

void pln_schedule_experts(pln_work *work) {
    pln_product_shape *shape = &work->product;
    int64_t choices = choice_count(work), experts = expert_count(work) + 1;
    int64_t rows = work->kernel->experts.experts->shape.dims[0];
    bool is_sorted = rows > PLN_MOST_PRIVATE_ROWS;
    pln_lay_out_input(work, is_sorted ? choices : 1);
    shape->batch_rows = shape->rows;
    shape->task_rows = is_sorted ? pln_min(rows, PLN_MOST_TASK_ROWS) : 1;
    shape->row_tiles = pln_min(choices, experts + choices / shape->task_rows);
    pln_cut_columns(work, shape->row_tiles);
    work->stages[2] = (pln_cpu_stage){.run = is_sorted ? run_sorted : run_alone,
                                      .tasks = shape->row_tiles * shape->column_tasks};
    pln_schedule_observer(work);
    if (!is_sorted)
        return;
    work->shared_bytes += shape->row_tiles * (int64_t)sizeof(choice_row_tile) +
                          (choices + experts) * (int64_t)sizeof(int64_t);
    work->stages[0] = (pln_cpu_stage){.run = sort_choices, .tasks = 1};
    work->stages[1] =
        (pln_cpu_stage){.run = prepare_sorted, .tasks = pln_ceil_div(choices, PLN_PREPARED_ROWS)};
}

static void combine_row(const void *context, pln_worker *worker, int64_t row) {
    (void)worker;
    const pln_work *work = context;
    const pln_combine_kernel *kernel = &work->kernel->combine;
    int64_t choices = kernel->x->shape.dims[1], width = kernel->x->shape.dims[2];
    _Alignas(64) float values[PLN_MAX_CHOICES * COMBINED_COLUMNS], sums[COMBINED_COLUMNS];
    for (int64_t column = 0; column < width; column += COMBINED_COLUMNS) {
        pln_block block = pln_row_block(sums, pln_min(COMBINED_COLUMNS, width - column));
        work->isa->widen(&(pln_block){values, choices, block.columns, block.stride},
                         kernel->x->dtype,
                         pln_element_at(kernel->x, row * choices * width + column), width);
        memset(sums, 0, sizeof sums);
        work->isa->multiply_floats(
            &(pln_float_product){.a = pln_element_at(kernel->shares, row * choices),
                                 .b = values,
                                 .b_stride = block.stride,
                                 .b_dtype = PLN_F32,
                                 .depth = choices,
                                 .sums = pln_row_block(sums, block.stride)});
        work->isa->round(kernel->x->dtype, sums, block.stride);
        pln_finish_block(work->isa, &kernel->epilogue, kernel->output, row, column, &block);
    }
}

void pln_schedule_combine(pln_work *work) {
    work->stages[0] =
        (pln_cpu_stage){.run = combine_row, .tasks = work->kernel->combine.x->shape.dims[0]};
}
