/* The lowerings that lowerings.c chooses among, and what they share. */
#ifndef PLANISH_CUDA_LOWERINGS_H
#define PLANISH_CUDA_LOWERINGS_H

#include "backends/cuda/device/launch.h"
#include "backends/cuda/device/walk_arguments.h"
#include "core/shape.h"

extern const pln_cuda_lowering pln_cuda_lower_map, pln_cuda_lower_norm, pln_cuda_lower_embed,
    pln_cuda_lower_f32_product, pln_cuda_lower_heads, pln_cuda_lower_attention,
    pln_cuda_lower_route, pln_cuda_lower_experts, pln_cuda_lower_combine, pln_cuda_lower_conv,
    pln_cuda_lower_delta;

/* A file of plain ops lists them, and ends with a row of zeros. */
typedef struct pln_cuda_op {
    pln_op op;
    pln_cuda_lowering lowering;
} pln_cuda_op;

extern const pln_cuda_op pln_cuda_reduction_ops[], pln_cuda_row_ops[], pln_cuda_transform_ops[],
    pln_cuda_selection_ops[], pln_cuda_custom_ops[], pln_cuda_collective_ops[],
    pln_cuda_fetch_ops[];

/* NULL unless the kernel multiplies by a weight whose encoding has no code compiled for it. */
const char *pln_cuda_slow_encoding(const pln_kernel *kernel);

/* Copies a buffer's bits to another of its shape and dtype. */
pln_status pln_cuda_emit_copy(pln_cuda_recorder *recorder, const pln_buffer *source,
                              const pln_buffer *target);

/* A launch on a grid of one axis, with no dynamic shared memory. */
static inline pln_status pln_cuda_emit_blocks(pln_cuda_recorder *recorder, const char *module,
                                              const char *function, int64_t blocks, int threads,
                                              void *arguments) {
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = module,
                                                      .function = function,
                                                      .grid = {blocks},
                                                      .threads = threads,
                                                      .arguments = arguments});
}

/* Whole warps for `count` items, up to `most` threads. */
static inline int pln_cuda_threads_for(int64_t count, int most) {
    return count < most ? (int)pln_ceil_div(count, 32) * 32 : most;
}

/* Whether the first four elements can be one access. An operand left out is no obstacle. */
static inline bool pln_cuda_starts_on_quad(pln_cuda_array array) {
    return !array.address || array.address % (4 * pln_dtype_size(array.dtype)) == 0;
}

static inline bool pln_cuda_epilogue_is_in_quads(const pln_cuda_epilogue *epilogue) {
    for (int i = 0; i < epilogue->count; i++) {
        const pln_cuda_step *step = &epilogue->steps[i];
        if (step->operand.address && (step->column_stride != 1 || step->row_stride % 4 != 0 ||
                                      !pln_cuda_starts_on_quad(step->operand)))
            return false;
    }
    return true;
}

/* Whether an epilogue is at most an aligned f32 addend for each element, whose address or 0 this
 * gives, and then a cast that the store can do. */
static inline bool pln_cuda_only_adds(const pln_cuda_epilogue *epilogue, int64_t rows,
                                      int64_t columns, uint64_t *addend) {
    const pln_cuda_step *first = &epilogue->steps[0];
    int steps = epilogue->count;
    if (steps && epilogue->steps[steps - 1].op == PLN_OP_CAST)
        steps--;
    *addend = steps ? first->operand.address : 0;
    return steps == 0 ||
           (steps == 1 && first->op == PLN_OP_ADD && first->dtype == PLN_F32 &&
            first->operand.dtype == PLN_F32 && pln_cuda_starts_on_quad(first->operand) &&
            (first->row_stride == columns || rows == 1) && first->column_stride == 1);
}

static inline pln_cuda_divisor pln_cuda_divisor_of(int64_t value) {
    return (pln_cuda_divisor){value, UINT64_MAX / (uint64_t)value};
}

#endif
