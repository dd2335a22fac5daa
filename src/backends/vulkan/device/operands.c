#include "backends/vulkan/device/lowerings.h"

_Static_assert(PLN_VK_F32 == PLN_F32 && PLN_VK_F16 == PLN_F16 && PLN_VK_BF16 == PLN_BF16 &&
                   PLN_VK_MAX_RANK == PLN_MAX_SPACE_RANK && PLN_VK_MAX_STEPS == PLN_MAX_STEPS &&
                   PLN_VK_MAX_PARTS == PLN_MAX_PARTS && PLN_VK_PAGE_TOKENS == PLN_PAGE_TOKENS,
               "shaders take the core's own numbers");

pln_address pln_vk_address(const pln_buffer *buffer) {
    return buffer ? buffer->address : 0;
}

/* Integers are only ever moved, which shaders do with any four bytes as they do with an f32. */
pln_vk_array pln_vk_array_at(pln_address address, pln_dtype dtype, int64_t columns) {
    bool is_wide = columns % 4 == 0 && address % (4 * pln_dtype_size(dtype)) == 0;
    return (pln_vk_array){.address = address,
                          .form = (dtype == PLN_I32 ? PLN_VK_F32 : (int32_t)dtype) |
                                  (is_wide ? PLN_VK_WIDE : 0)};
}

pln_vk_array pln_vk_array_of(const pln_buffer *buffer, int64_t columns) {
    return buffer ? pln_vk_array_at(buffer->address, buffer->dtype, columns) : (pln_vk_array){0};
}

pln_vk_array pln_vk_rows_of(const pln_buffer *buffer) {
    return pln_vk_array_of(buffer, buffer ? pln_shape_columns(&buffer->shape) : 0);
}

pln_vk_array pln_vk_fixed(pln_vk_dispatch *dispatch, int trait, pln_vk_array array) {
    pln_vk_fix(dispatch, trait, array.form);
    return array;
}

/* A bf16 becomes a float by a shift, which keeps a NaN's payload. */
int32_t pln_vk_raw_form(int32_t form) {
    return (form & ~PLN_VK_WIDE) == PLN_VK_F16 ? form - PLN_VK_F16 + PLN_VK_BF16 : form;
}

pln_vk_access pln_vk_access_of(const pln_access *access, int rank, int quad_axis, int64_t columns) {
    const pln_buffer *buffer = access->buffer;
    if (!buffer)
        return (pln_vk_access){0};
    pln_vk_array array =
        pln_vk_array_at(buffer->address + (size_t)access->offset * pln_dtype_size(buffer->dtype),
                        buffer->dtype, columns);
    pln_vk_access result = {.address = array.address, .form = array.form};
    for (int axis = 0; axis < rank; axis++) {
        int64_t stride = access->strides[axis];
        result.strides[axis] = (uint32_t)stride;
        if (axis == quad_axis ? stride != 1 : stride % 4 != 0)
            result.form &= ~PLN_VK_WIDE;
    }
    return result;
}

int32_t pln_vk_step_code(pln_op op, pln_dtype dtype) {
    return (int32_t)op | (int32_t)dtype << PLN_VK_STEP_DTYPE_SHIFT;
}

pln_vk_epilogue pln_vk_epilogue_of(pln_vk_dispatch *dispatch, const pln_epilogue *epilogue,
                                   int rank, int64_t columns) {
    pln_vk_epilogue result = {.count = epilogue->count};
    pln_vk_fix(dispatch, PLN_VK_STEPS, epilogue->count);
    for (int i = 0; i < epilogue->count; i++) {
        const pln_step *given = &epilogue->steps[i];
        pln_vk_step *step = &result.steps[i];
        step->operand = pln_vk_access_of(&given->operand, rank, rank - 1, columns);
        step->scalar = given->scalar;
        step->code = pln_vk_step_code(given->op, given->dtype) |
                     step->operand.form << PLN_VK_STEP_FORM_SHIFT |
                     (given->operand_is_first ? PLN_VK_OPERAND_IS_FIRST : 0);
        pln_vk_fix(dispatch, PLN_VK_STEP0 + i, step->code);
    }
    return result;
}

pln_vk_norm pln_vk_norm_of(pln_vk_dispatch *dispatch, const pln_norm *norm) {
    pln_vk_norm result = {pln_vk_address(norm->weight), pln_vk_address(norm->bias),
                          pln_vk_address(norm->gate), .eps = norm->eps};
    if (norm->op != PLN_OP_NONE)
        result.code = pln_vk_rows_of(norm->weight).form |
                      pln_vk_rows_of(norm->bias).form << PLN_VK_FORM_BITS |
                      pln_vk_rows_of(norm->gate).form << 2 * PLN_VK_FORM_BITS | PLN_VK_IS_NORM |
                      (norm->op != PLN_OP_L2_NORM ? PLN_VK_AVERAGES : 0) |
                      (norm->op == PLN_OP_LAYER_NORM ? PLN_VK_CENTRES : 0) |
                      (norm->one_plus_weight ? PLN_VK_ONE_PLUS_WEIGHT : 0);
    pln_vk_fix(dispatch, PLN_VK_NORM, result.code);
    return result;
}

pln_vk_weight pln_vk_weight_of(const pln_buffer *buffer) {
    if (!buffer)
        return (pln_vk_weight){0};
    if (buffer->dtype == PLN_PACKED)
        return pln_vk_packed_weight(buffer->weight, buffer->address);
    int32_t bits = 8 * (int32_t)pln_dtype_size(buffer->dtype);
    return (pln_vk_weight){
        .codes = buffer->address,
        .format = PLN_VK_UNPACKED | bits << PLN_VK_BITS_SHIFT |
                  pln_vk_rows_of(buffer).form << PLN_VK_ELEMENT_SHIFT,
        .row_stride = (uint32_t)pln_shape_columns(&buffer->shape),
        .column_stride = 1,
    };
}

uint32_t pln_vk_row_cluster(int64_t columns) {
    uint32_t cluster = 1;
    while (cluster < PLN_VK_WORKGROUP_THREADS && 16 * cluster < columns)
        cluster *= 2;
    return cluster;
}

int64_t pln_vk_cluster_workgroups(int64_t rows, int64_t columns) {
    return pln_vk_workgroups_for(rows * pln_vk_row_cluster(columns));
}
