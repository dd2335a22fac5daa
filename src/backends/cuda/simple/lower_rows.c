/* Concat, gather and scatter. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/simple/rows.cu"

static int64_t bytes_from(const pln_buffer *buffer, int axis) {
    return pln_shape_span(&buffer->shape, axis, buffer->shape.rank) *
           (int64_t)pln_dtype_size(buffer->dtype);
}

/* A row is everything from `axis` on. */
static pln_cuda_rows_arguments arguments_of(const pln_call *call, const pln_buffer *second,
                                            int axis) {
    const pln_buffer *first = call->inputs[0], *output = call->outputs[0];
    pln_cuda_rows_arguments args = {
        .first = first->address, .second = second ? second->address : 0, .output = output->address};
    uint64_t bits = args.first | args.second | args.output |
                    (uint64_t)(bytes_from(first, axis) | bytes_from(output, axis));
    args.unit_bytes = bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : 2;
    args.units = bytes_from(output, 0) / args.unit_bytes;
    args.row_units = pln_cuda_divisor_of(bytes_from(output, axis) / args.unit_bytes);
    args.first_row_units = bytes_from(first, axis) / args.unit_bytes;
    return args;
}

static pln_cuda_rows_arguments indexed_arguments_of(const pln_cuda_recorder *recorder,
                                                    const pln_call *call) {
    pln_cuda_rows_arguments args = arguments_of(call, call->inputs[2], 1);
    args.indices = pln_buffer_data(call->inputs[1]);
    args.index_count = call->inputs[1]->shape.dims[0];
    args.first_rows = call->inputs[0]->shape.dims[0];
    args.faults = recorder->faults;
    return args;
}

static pln_status emit_threads(pln_cuda_recorder *recorder, const char *function, int64_t threads,
                               pln_cuda_rows_arguments *args) {
    return pln_cuda_emit_blocks(recorder, "rows", function, pln_ceil_div(threads, PLN_ROWS_THREADS),
                                PLN_ROWS_THREADS, args);
}

static pln_status emit_concat(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_cuda_rows_arguments args = arguments_of(call, call->inputs[1], call->params.axis);
    return emit_threads(recorder, "concat", args.units, &args);
}

static pln_status emit_gather(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_rows_arguments args = indexed_arguments_of(recorder, &kernel->main);
    return emit_threads(recorder, "gather", args.units, &args);
}

static size_t scatter_scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    return (size_t)kernel->main.inputs[0]->shape.dims[0] * sizeof(int64_t);
}

static pln_status emit_scatter(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_rows_arguments args = indexed_arguments_of(recorder, &kernel->main);
    args.sources = (int64_t *)(uintptr_t)kernel->scratch;
    pln_status status = emit_threads(recorder, "clear_sources", args.first_rows, &args);
    if (status == PLN_OK)
        status = emit_threads(recorder, "claim_sources", args.index_count, &args);
    return status == PLN_OK ? emit_threads(recorder, "scatter", args.units, &args) : status;
}

const pln_cuda_op pln_cuda_row_ops[] = {
    {PLN_OP_CONCAT, {.emit = emit_concat}},
    {PLN_OP_GATHER_ROWS, {.emit = emit_gather}},
    {PLN_OP_SCATTER_ROWS, {.scratch_bytes = scatter_scratch_bytes, .emit = emit_scatter}},
    {0},
};
