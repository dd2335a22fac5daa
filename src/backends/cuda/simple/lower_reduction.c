/* Sums, means, maxima and softmax. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/simple/reduction.cu"

/* A thread takes at least this many elements of a line that has them. */
enum { ELEMENTS_A_THREAD = 8 };

static pln_status emit_lines(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    const pln_shape *shape = &call->inputs[0]->shape;
    int axis = call->params.axis;
    pln_cuda_line_arguments args = {
        .x = pln_cuda_array_of(call->inputs[0]),
        .output = pln_cuda_array_of(call->outputs[0]),
        .op = call->op,
        .lines = pln_shape_elements(shape) / shape->dims[axis],
        .length = shape->dims[axis],
        .stride = pln_cuda_divisor_of(pln_shape_span(shape, axis + 1, shape->rank)),
        .group = 1};
    /* Strided lines go side by side in a block, so that its reads are contiguous. */
    int side_by_side = (int)pln_min(args.stride.value, 16);
    while (2 * args.group * side_by_side <= PLN_LINE_THREADS &&
           args.group * ELEMENTS_A_THREAD < args.length)
        args.group *= 2;
    const char *function = call->op == PLN_OP_CUMSUM ? "accumulate_lines"
                           : call->op == PLN_OP_AMAX ? "largest_of_lines"
                                                     : "sum_lines";
    return pln_cuda_emit_blocks(recorder, "reduction", function,
                                pln_ceil_div(args.lines, PLN_LINE_THREADS / args.group),
                                PLN_LINE_THREADS, &args);
}

static pln_status emit_softmax(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0], *mask = kernel->main.inputs[1];
    pln_cuda_softmax_arguments args = {.x = pln_cuda_array_of(x),
                                       .mask = pln_cuda_array_of(mask),
                                       .output = pln_cuda_array_of(kernel->main.outputs[0]),
                                       .scale = kernel->main.params.scalar,
                                       .takes_log = kernel->main.op == PLN_OP_LOG_SOFTMAX,
                                       .length = pln_cuda_columns(x),
                                       .space.rank = x->shape.rank};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        args.space.sizes[axis] = pln_cuda_divisor_of(x->shape.dims[axis]);
        int mask_axis = mask ? axis - (x->shape.rank - mask->shape.rank) : -1;
        if (mask_axis >= 0 && mask->shape.dims[mask_axis] > 1)
            args.mask_strides[axis] = pln_shape_span(&mask->shape, mask_axis + 1, mask->shape.rank);
    }
    int threads =
        pln_cuda_threads_for(pln_ceil_div(args.length, ELEMENTS_A_THREAD), PLN_SOFTMAX_THREADS);
    return pln_cuda_emit_blocks(recorder, "reduction", "softmax", pln_cuda_rows(x), threads, &args);
}

const pln_cuda_op pln_cuda_reduction_ops[] = {
    {PLN_OP_SUM, {.emit = emit_lines}},
    {PLN_OP_MEAN, {.emit = emit_lines}},
    {PLN_OP_CUMSUM, {.emit = emit_lines}},
    {PLN_OP_SOFTMAX, {.emit = emit_softmax}},
    {PLN_OP_AMAX, {.emit = emit_lines}},
    {PLN_OP_LOG_SOFTMAX, {.emit = emit_softmax}},
    {0},
};
