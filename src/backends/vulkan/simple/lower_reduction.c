/* Sums, means, maxima and softmax. */
#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/simple/lines.comp"
#include "backends/vulkan/simple/softmax.comp"

/* Lines that lie side by side get a thread each, so that a subgroup reads neighbours. */
static void lower_lines(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    const pln_shape *shape = &call->inputs[0]->shape;
    int64_t columns = shape->dims[call->params.axis];
    int64_t step = pln_shape_span(shape, call->params.axis + 1, shape->rank);
    pln_vk_dispatch d = {.shader = "lines"};
    pln_vk_lines_arguments a = {
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_array_of(call->inputs[0], 1)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_array_of(call->outputs[0], 1)),
        .lines = (uint32_t)(pln_shape_elements(shape) / columns),
        .columns = (uint32_t)columns,
        .step = (uint32_t)step,
        .cluster = pln_vk_row_cluster(step < 8 ? columns : columns / 64),
        .mode = call->op == PLN_OP_SUM    ? PLN_VK_SUM
                : call->op == PLN_OP_MEAN ? PLN_VK_MEAN
                : call->op == PLN_OP_AMAX ? PLN_VK_AMAX
                                          : PLN_VK_CUMSUM,
    };
    d.workgroups = pln_vk_workgroups_for((int64_t)a.lines * a.cluster);
    pln_vk_fix(&d, PLN_VK_RANK, a.cluster);
    pln_vk_fix(&d, PLN_VK_MODE, a.mode);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static void lower_softmax(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0], *mask = kernel->main.inputs[1];
    int rank = x->shape.rank;
    int64_t rows = pln_shape_rows(&x->shape), columns = pln_shape_columns(&x->shape);
    pln_access broadcast = {.buffer = mask};
    for (int axis = 0; mask && axis < mask->shape.rank; axis++) {
        if (mask->shape.dims[axis] > 1)
            broadcast.strides[rank - mask->shape.rank + axis] =
                pln_shape_span(&mask->shape, axis + 1, mask->shape.rank);
    }
    pln_vk_dispatch d = {.shader = "softmax",
                         .workgroups = pln_vk_cluster_workgroups(rows, columns)};
    pln_vk_softmax_arguments a = {
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_rows_of(x)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_rows_of(kernel->main.outputs[0])),
        .mask = pln_vk_access_of(&broadcast, rank, rank - 1, columns),
        .rank = rank,
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .scale = kernel->main.params.scalar,
        .takes_log = kernel->main.op == PLN_OP_LOG_SOFTMAX,
    };
    for (int axis = 0; axis < rank; axis++)
        a.sizes[axis] = (uint32_t)x->shape.dims[axis];
    pln_vk_fix(&d, PLN_VK_MODE, a.takes_log);
    pln_vk_fix(&d, PLN_VK_Y, a.mask.form);
    pln_vk_fix(&d, PLN_VK_COLUMNS, columns);
    pln_vk_emit(r, &d, &a, sizeof a);
}

const pln_vk_op pln_vk_reduction_ops[] = {
    {PLN_OP_SOFTMAX, lower_softmax},
    {PLN_OP_SUM, lower_lines},
    {PLN_OP_MEAN, lower_lines},
    {PLN_OP_CUMSUM, lower_lines},
    {PLN_OP_AMAX, lower_lines},
    {PLN_OP_LOG_SOFTMAX, lower_softmax},
    {0},
};
