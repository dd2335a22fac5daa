/* Softmax and its logarithm. A task is a few whole rows. */
#include <math.h>

#include "backends/cpu/device/block.h"
#include "core/half.h"
#include "ops/table.h"

static void add_mask(const pln_work *work, int64_t row, float *scores, float *spare) {
    const pln_buffer *x = work->kernel->main.inputs[0], *mask = work->kernel->main.inputs[1];
    int64_t count = pln_shape_columns(&x->shape);
    int64_t start = pln_broadcast_row(&x->shape, &mask->shape, row);
    if (pln_shape_columns(&mask->shape) == 1) {
        work->isa->rescale(scores, count, pln_load(mask->dtype, pln_buffer_data(mask), start), 1);
        return;
    }
    pln_load_run(work->isa, mask, start, count, spare);
    work->isa->apply(PLN_OP_ADD, scores, scores, spare, 0, count);
}

static void weigh_row(const pln_work *work, int64_t row, float *scores) {
    const pln_call *call = &work->kernel->main;
    const pln_isa *isa = work->isa;
    int64_t count = pln_shape_columns(&call->inputs[0]->shape);
    pln_load_run(isa, call->inputs[0], row * count, count, scores);
    isa->apply(PLN_OP_SCALE, scores, scores, NULL, call->params.scalar, count);
    if (call->inputs[1])
        add_mask(work, row, scores, scores + pln_padded(count));
    float largest = isa->largest(scores, count);
    for (int64_t i = count; i < pln_padded(count); i++)
        scores[i] = -INFINITY;
    isa->rescale(scores, count, largest == -INFINITY ? 0 : -largest, 1);
    bool takes_log = call->op == PLN_OP_LOG_SOFTMAX;
    float *weights = takes_log ? scores + pln_padded(count) : scores;
    isa->apply(PLN_OP_EXP, weights, scores, NULL, 0, pln_padded(count));
    float total = isa->sum(weights, count);
    if (takes_log)
        isa->rescale(scores, count, total == 0 ? 0 : -logf(total), 1);
    else
        isa->apply(PLN_OP_SCALE, scores, scores, NULL, total == 0 ? 0 : 1 / total, count);
    pln_store_run(isa, call->outputs[0], row * count, count, scores);
}

static int64_t task_rows(const pln_shape *shape) {
    return pln_ceil_div(PLN_BLOCK_FLOATS, pln_shape_columns(shape));
}

static void weigh_rows(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_shape *shape = &work->kernel->main.inputs[0]->shape;
    int64_t end = pln_min((task + 1) * task_rows(shape), pln_shape_rows(shape));
    for (int64_t row = task * task_rows(shape); row < end; row++)
        weigh_row(work, row, pln_worker_scratch(work, worker));
}

static void schedule_softmax(pln_work *work) {
    const pln_shape *shape = &work->kernel->main.inputs[0]->shape;
    work->worker_bytes = 2 * pln_padded(pln_shape_columns(shape)) * (int64_t)sizeof(float);
    work->stages[0] = (pln_cpu_stage){
        .run = weigh_rows, .tasks = pln_ceil_div(pln_shape_rows(shape), task_rows(shape))};
}

const pln_cpu_op pln_cpu_softmax_ops[] = {
    {PLN_OP_SOFTMAX, schedule_softmax},
    {PLN_OP_LOG_SOFTMAX, schedule_softmax},
    {0},
};
