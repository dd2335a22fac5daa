/* Concat, gather and scatter. */
#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/simple/rows.comp"

/* Takes the columns and the stride in bytes, and moves the largest units that everything allows. */
static void emit_moves(pln_vk_recorder *r, pln_vk_rows_arguments a, size_t row_bytes,
                       size_t stride_bytes) {
    uint64_t all_bits = a.source | a.target | a.replacements | row_bytes | stride_bytes;
    a.unit_bytes = all_bits % 16 == 0 ? 16 : all_bits % 4 == 0 ? 4 : 2;
    a.columns = (uint32_t)(row_bytes / (size_t)a.unit_bytes);
    a.target_stride = (uint32_t)(stride_bytes / (size_t)a.unit_bytes);
    pln_vk_dispatch d = {.shader = "rows",
                         .workgroups = pln_vk_workgroups_for((int64_t)a.rows * a.columns)};
    pln_vk_fix(&d, PLN_VK_X, a.unit_bytes);
    pln_vk_fix(&d, PLN_VK_MODE, a.mode);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static size_t bytes_from(const pln_buffer *buffer, int axis) {
    return (size_t)pln_shape_span(&buffer->shape, axis, buffer->shape.rank) *
           pln_dtype_size(buffer->dtype);
}

static void lower_concat(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_buffer *result = kernel->main.outputs[0];
    int axis = kernel->main.params.axis;
    pln_vk_rows_arguments a = {.target = result->address,
                               .rows = (uint32_t)pln_shape_span(&result->shape, 0, axis),
                               .mode = PLN_VK_COPY};
    for (int i = 0; i < 2; i++) {
        size_t row_bytes = bytes_from(kernel->main.inputs[i], axis);
        a.source = kernel->main.inputs[i]->address;
        emit_moves(r, a, row_bytes, bytes_from(result, axis));
        a.target += row_bytes;
    }
}

static pln_vk_rows_arguments indexed_arguments(const pln_call *call, int32_t mode) {
    return (pln_vk_rows_arguments){.source = call->inputs[0]->address,
                                   .target = call->outputs[0]->address,
                                   .indices = call->inputs[1]->address,
                                   .rows = (uint32_t)call->outputs[0]->shape.dims[0],
                                   .limit = (uint32_t)call->inputs[0]->shape.dims[0],
                                   .mode = mode};
}

static void lower_gather(pln_vk_recorder *r, const pln_kernel *kernel) {
    size_t row_bytes = bytes_from(kernel->main.inputs[0], 1);
    emit_moves(r, indexed_arguments(&kernel->main, PLN_VK_GATHER), row_bytes, row_bytes);
}

static void lower_scatter(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_vk_rows_arguments a = indexed_arguments(call, PLN_VK_SCATTER);
    a.replacements = call->inputs[2]->address;
    a.winners = pln_vk_take_scratch(r, a.rows * sizeof(uint32_t));

    pln_vk_rows_arguments winners = {.indices = a.indices,
                                     .winners = a.winners,
                                     .rows = a.rows,
                                     .limit = a.limit,
                                     .mode = PLN_VK_CLEAR_WINNERS};
    emit_moves(r, winners, sizeof(uint32_t), sizeof(uint32_t));
    pln_vk_then(r);
    winners.mode = PLN_VK_PICK_WINNERS;
    winners.rows = (uint32_t)call->inputs[1]->shape.dims[0];
    emit_moves(r, winners, sizeof(uint32_t), sizeof(uint32_t));
    pln_vk_then(r);
    emit_moves(r, a, bytes_from(call->inputs[0], 1), bytes_from(call->inputs[0], 1));
}

const pln_vk_op pln_vk_row_ops[] = {
    {PLN_OP_CONCAT, lower_concat},
    {PLN_OP_GATHER_ROWS, lower_gather},
    {PLN_OP_SCATTER_ROWS, lower_scatter},
    {0},
};
