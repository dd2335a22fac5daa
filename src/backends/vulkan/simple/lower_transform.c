/* The Walsh-Hadamard transform and resizing. */
#include <math.h>

#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/simple/hadamard.comp"
#include "backends/vulkan/simple/resize.comp"
#include "common/arithmetic.h"

enum { SMALL_HADAMARD = 1024, LARGE_HADAMARD = 8192 };

void pln_vk_emit_hadamard(pln_vk_recorder *r, pln_vk_array x, pln_vk_array result, int64_t elements,
                          int64_t size, pln_dtype dtype) {
    pln_vk_dispatch d = {.shader = "hadamard",
                         .tile = size <= SMALL_HADAMARD ? SMALL_HADAMARD : LARGE_HADAMARD};
    pln_vk_hadamard_arguments a = {.x = pln_vk_fixed(&d, PLN_VK_X, x),
                                   .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, result),
                                   .elements = (uint32_t)elements,
                                   .size = (uint32_t)size,
                                   .dtype = dtype,
                                   .factor = (float)(1 / sqrt((double)size))};
    d.workgroups = pln_ceil_div(elements, d.tile);
    pln_vk_fix(&d, PLN_VK_COLUMNS, size);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static void lower_hadamard(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0];
    pln_vk_emit_hadamard(r, pln_vk_rows_of(x), pln_vk_rows_of(kernel->main.outputs[0]),
                         pln_shape_elements(&x->shape), pln_shape_columns(&x->shape), PLN_F32);
}

/* The op's triangle of weights, multiplied through by its denominators. */
static pln_vk_tent tent_of(int64_t from, int64_t to, bool align_corners) {
    pln_vk_tent tent = {2 * to,         2 * from,    from - to, 2 * pln_max(from, to),
                        (uint32_t)from, (uint32_t)to};
    if (align_corners) {
        tent.source_step = tent.reach = to > 1 ? to - 1 : 1;
        tent.result_step = from - 1;
        tent.shift = 0;
    }
    return tent;
}

static void lower_resize(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0], *result = kernel->main.outputs[0];
    if (pln_shape_equal(&x->shape, &result->shape)) {
        pln_kernel copy = {.map = {.rank = 1,
                                   .space = {pln_shape_elements(&x->shape)},
                                   .source = {.buffer = x, .strides = {1}},
                                   .output = result}};
        pln_vk_lower_map(r, &copy);
        return;
    }
    const int64_t *from = x->shape.dims, *to = result->shape.dims;
    pln_vk_dispatch d = {.shader = "resize",
                         .workgroups =
                             pln_vk_workgroups_for(to[0] * to[1] * pln_ceil_div(to[2], 4))};
    pln_vk_resize_arguments a = {
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_rows_of(x)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_rows_of(result)),
        .down = tent_of(from[0], to[0], kernel->main.params.align_corners),
        .across = tent_of(from[1], to[1], kernel->main.params.align_corners),
        .channels = (uint32_t)to[2],
    };
    pln_vk_emit(r, &d, &a, sizeof a);
}

const pln_vk_op pln_vk_transform_ops[] = {
    {PLN_OP_HADAMARD, lower_hadamard},
    {PLN_OP_RESIZE_BILINEAR, lower_resize},
    {0},
};
