/* Norms. A task is a few whole rows. */
#include "backends/cpu/device/chain.h"

enum { RUN = 1024, CHAIN_RUN = 2048 };

static void clear_padding(float *values, int64_t count) {
    for (int64_t i = count; i < pln_padded(count); i++)
        values[i] = 0;
}

/* The weight, bias and gate, for up to RUN elements from `column`. */
static void adjust(const pln_isa *isa, const pln_norm *norm, int64_t row_start, int64_t column,
                   float *values, int64_t count) {
    _Alignas(64) float operand[RUN];
    if (norm->weight) {
        pln_load_run(isa, norm->weight, column, count, operand);
        if (norm->one_plus_weight)
            isa->rescale(operand, count, 1, 1);
        isa->apply(PLN_OP_MUL, values, values, operand, 0, count);
    }
    if (norm->bias) {
        pln_load_run(isa, norm->bias, column, count, operand);
        isa->apply(PLN_OP_ADD, values, values, operand, 0, count);
    }
    if (norm->gate) {
        pln_load_run(isa, norm->gate, row_start + column, count, operand);
        isa->apply(PLN_OP_SILU_MUL, values, operand, values, 0, count);
    }
}

static void find_factors(const pln_isa *isa, const pln_norm *norm, const pln_rows_in *source,
                         int64_t rows, float *factors) {
    float divisor = norm->op == PLN_OP_L2_NORM ? 1 : (float)source->stride;
    isa->norm_factors(source, rows, divisor, norm->eps, factors);
}

void pln_normalize(const pln_isa *isa, const pln_norm *norm, pln_dtype dtype, int64_t row,
                   float *values, int64_t count) {
    if (norm->op == PLN_OP_NONE)
        return;
    if (norm->op == PLN_OP_LAYER_NORM) {
        isa->rescale(values, count, -isa->sum(values, count) / (float)count, 1);
        clear_padding(values, count);
    }
    float factor;
    find_factors(isa, norm, &(pln_rows_in){PLN_F32, (const char *)values, count, 0}, 1, &factor);
    isa->apply(PLN_OP_SCALE, values, values, NULL, factor, count);
    for (int64_t column = 0; column < count; column += RUN)
        adjust(isa, norm, row * count, column, values + column, pln_min(RUN, count - column));
    isa->round(dtype, values, count);
}

static void add_residual(const pln_isa *isa, const pln_norm_kernel *kernel, int64_t start,
                         float *values, int64_t count) {
    _Alignas(64) float residual[RUN];
    for (int64_t column = 0; column < count; column += RUN) {
        int64_t length = pln_min(RUN, count - column);
        pln_load_run(isa, kernel->residual, start + column, length, residual);
        isa->apply(PLN_OP_ADD, values + column, values + column, residual, 0, length);
    }
    isa->round(kernel->input_dtype, values, count);
    if (kernel->sum)
        pln_store_run(isa, kernel->sum, start, count, values);
}

/* Rows `first` to `end` of an L2 or plain RMS norm. False if it is any other. */
static bool run_as_chain(const pln_work *work, int64_t first, int64_t end) {
    const pln_norm_kernel *kernel = &work->kernel->norm;
    const pln_norm *norm = &kernel->norm;
    if (kernel->residual || norm->op == PLN_OP_LAYER_NORM || norm->one_plus_weight || norm->bias ||
        norm->gate)
        return false;
    int64_t count = pln_shape_columns(&kernel->x->shape), height = pln_ceil_div(CHAIN_RUN, count);
    float factors[CHAIN_RUN / PLN_CHAIN_COLUMNS];
    for (int64_t row = first; row < end; row += height) {
        pln_chain chain;
        if (!pln_begin_chain(&chain, kernel->output, row * count, count, pln_min(height, end - row),
                             count))
            return false;
        chain.links[chain.count++] = (pln_link){PLN_OP_SCALE, PLN_F32, .row_factors = factors};
        if (norm->weight)
            chain.links[chain.count++] = (pln_link){
                PLN_OP_MUL, .operand = {norm->weight->dtype, pln_buffer_data(norm->weight), 0, 0}};
        chain.links[chain.count - 1].dtype = kernel->input_dtype;
        if (!pln_link_epilogue(&chain, &kernel->epilogue, &(pln_block_origin){2, {row, 0}}))
            return false;
        /* The rows are in the cache by now, so the reads prefetch later ones. */
        int64_t bytes = height * count * pln_element_bytes(kernel->x->dtype);
        chain.source = (pln_rows_in){kernel->x->dtype, pln_element_at(kernel->x, row * count),
                                     count, bytes + PLN_PREFETCH_BYTES};
        find_factors(work->isa, norm, &chain.source, chain.rows, factors);
        work->isa->run_chain(&chain);
    }
    return true;
}

static int64_t rows_a_task(const pln_norm_kernel *kernel) {
    return pln_ceil_div(pln_task_elements(kernel->output), pln_shape_columns(&kernel->x->shape));
}

static void run_rows(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_norm_kernel *kernel = &work->kernel->norm;
    float *values = pln_worker_scratch(work, worker);
    int64_t count = pln_shape_columns(&kernel->x->shape), height = rows_a_task(kernel);
    int64_t end = pln_min((task + 1) * height, pln_shape_rows(&kernel->x->shape));
    if (run_as_chain(work, task * height, end))
        return;
    for (int64_t row = task * height; row < end; row++) {
        pln_load_run(work->isa, kernel->x, row * count, count, values);
        if (kernel->residual)
            add_residual(work->isa, kernel, row * count, values, count);
        pln_normalize(work->isa, &kernel->norm, kernel->input_dtype, row, values, count);
        for (int64_t column = 0; column < count; column += PLN_BLOCK_FLOATS) {
            pln_block block =
                pln_row_block(values + column, pln_min(PLN_BLOCK_FLOATS, count - column));
            pln_finish_block(work->isa, &kernel->epilogue, kernel->output, row, column, &block);
        }
    }
}

void pln_schedule_norm(pln_work *work) {
    const pln_norm_kernel *kernel = &work->kernel->norm;
    int64_t rows = pln_shape_rows(&kernel->x->shape);
    work->worker_bytes = pln_padded(pln_shape_columns(&kernel->x->shape)) * (int64_t)sizeof(float);
    work->stages[0] =
        (pln_cpu_stage){.run = run_rows, .tasks = pln_ceil_div(rows, rows_a_task(kernel))};
}
