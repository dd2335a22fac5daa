/* The one order in which a fast linear sums, whatever kernel runs it and however many rows it has.
 *
 * 1. Weights are dequantised to bf16, by dequantize.cuh.
 * 2. K is cut into segments, by the weight's shape alone. A stack of experts has one.
 * 3. A segment is one chain of tensor-core instructions from zero, 16 columns at a time, in order.
 *    mma.sync and wgmma give the same bits for such a chain.
 * 4. The segments' sums are added from left to right, by `fold`.
 *
 * So a kernel with few rows may give the segments to different warps or blocks (split-K), and one
 * with many rows may take them in turn. */
#ifndef PLANISH_CUDA_LINEAR_ORDER_H
#define PLANISH_CUDA_LINEAR_ORDER_H

#include <stdint.h>

enum {
    PLN_MAX_SEGMENTS = 4,
    PLN_SEGMENT_ALIGNMENT = 128, /* columns: whole K-blocks of any encoding */
    PLN_SHORTEST_SEGMENT = 512,
    PLN_WIDEST_SPLIT_WEIGHT = 8192, /* with more rows than this it fills the card unsplit */
};

static inline int pln_linear_segments(int64_t weight_rows, int64_t depth) {
    if (weight_rows > PLN_WIDEST_SPLIT_WEIGHT)
        return 1;
    int segments = PLN_MAX_SEGMENTS;
    while (segments > 1 && depth / segments < PLN_SHORTEST_SEGMENT)
        segments /= 2;
    return segments;
}

#ifdef __CUDACC__
/* Subnormals become zeros, as they do when the L2 cache does the adding: see split_k.cuh. */
__device__ __forceinline__ float fold(float sum, float segment) {
    asm("add.rn.ftz.f32 %0, %0, %1;" : "+f"(sum) : "f"(segment));
    return sum;
}
#endif

#endif
