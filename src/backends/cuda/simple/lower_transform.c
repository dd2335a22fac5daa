/* The Walsh-Hadamard transform, and resizing. */
#include <math.h>

#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/simple/transform.cu"

enum { SHORTEST_HADAMARD_SPAN = 2048, ENLARGED_RUN_ROWS = 8 };

static pln_status emit_hadamard(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0];
    int size = (int)pln_cuda_columns(x);
    pln_cuda_hadamard_arguments args = {.x = pln_cuda_array_of(x),
                                        .output = pln_cuda_array_of(kernel->main.outputs[0]),
                                        .elements = pln_shape_elements(&x->shape),
                                        .size = size,
                                        .span = (int)pln_max(size, SHORTEST_HADAMARD_SPAN),
                                        .factor = (float)(1 / sqrt(size))};
    pln_cuda_launch launch = {.module = "transform",
                              .function = "hadamard",
                              .grid = {pln_ceil_div(args.elements, args.span)},
                              .threads = PLN_TRANSFORM_THREADS,
                              .shared_bytes = (size_t)args.span * sizeof(float),
                              .arguments = &args};
    return pln_cuda_emit(recorder, &launch);
}

/* Places both axes' tables from `scratch` on, and returns their bytes. */
static size_t place_tables(const pln_call *call, pln_address scratch, pln_cuda_resize_axis *axes) {
    pln_address next = scratch;
    for (int i = 0; i < 2; i++) {
        int64_t from = call->inputs[0]->shape.dims[i], to = call->outputs[0]->shape.dims[i];
        axes[i] = (pln_cuda_resize_axis){from, to, 2 * pln_ceil_div(from, to) + 2, NULL, NULL};
        axes[i].taps = (pln_cuda_taps *)(uintptr_t)next;
        next += (uint64_t)to * sizeof(pln_cuda_taps);
        axes[i].weights = (float *)(uintptr_t)next;
        next += (uint64_t)(to * axes[i].most_taps) * sizeof(float);
    }
    return next - scratch;
}

static size_t resize_scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    pln_cuda_resize_axis axes[2];
    return place_tables(&kernel->main, 0, axes);
}

static pln_status emit_resize(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0], *output = kernel->main.outputs[0];
    if (pln_shape_equal(&x->shape, &output->shape))
        return pln_cuda_emit_copy(recorder, x, output);
    pln_cuda_resize_arguments args = {.x = pln_cuda_array_of(x),
                                      .output = pln_cuda_array_of(output),
                                      .align_corners = kernel->main.params.align_corners,
                                      .channels = pln_cuda_columns(x)};
    place_tables(&kernel->main, kernel->scratch, args.axes);
    int64_t height = args.axes[0].to, width = args.axes[1].to;
    bool quads = args.channels % 4 == 0 && pln_cuda_starts_on_quad(args.x) &&
                 pln_cuda_starts_on_quad(args.output);
    args.pieces = pln_cuda_divisor_of(quads ? args.channels / 4 : args.channels);
    args.width = pln_cuda_divisor_of(width);
    args.run_rows = height > args.axes[0].from ? ENLARGED_RUN_ROWS : 1;

    pln_status status = pln_cuda_emit_blocks(recorder, "transform", "resize_taps",
                                             pln_ceil_div(height + width, PLN_TRANSFORM_THREADS),
                                             PLN_TRANSFORM_THREADS, &args);
    if (status != PLN_OK)
        return status;
    int64_t threads = pln_ceil_div(height, args.run_rows) * width * args.pieces.value;
    return pln_cuda_emit_blocks(recorder, "transform", quads ? "resize_quads" : "resize_elements",
                                pln_ceil_div(threads, PLN_TRANSFORM_THREADS), PLN_TRANSFORM_THREADS,
                                &args);
}

const pln_cuda_op pln_cuda_transform_ops[] = {
    {PLN_OP_HADAMARD, {.emit = emit_hadamard}},
    {PLN_OP_RESIZE_BILINEAR, {.scratch_bytes = resize_scratch_bytes, .emit = emit_resize}},
    {0},
};
