/* Turning a flat index into a place in a strided array. */
#pragma once

#include "backends/cuda/device/common.cuh"
#include "backends/cuda/device/walk_arguments.h"

/* Leaves the quotient in `index`, and returns the remainder. */
DEVICE int64_t split_off(int64_t &index, const pln_cuda_divisor &divisor) {
    int64_t quotient = __umul64hi(index, divisor.reciprocal);
    int64_t remainder = index - quotient * divisor.value;
    bool is_short = remainder >= divisor.value;
    index = quotient + is_short;
    return is_short ? remainder - divisor.value : remainder;
}

/* Replaces row-major indices into a space by offsets along `strides`. */
template <int COUNT>
DEVICE void walk(const pln_cuda_space &space, const int64_t *strides, int64_t (&index)[COUNT]) {
    int64_t offset[COUNT] = {};
#pragma unroll 1
    for (int axis = space.rank - 1; axis > 0; axis--) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            offset[i] += split_off(index[i], space.sizes[axis]) * strides[axis];
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        index[i] = offset[i] + index[i] * strides[0];
}

/* The thread's number in a grid of one axis. */
DEVICE int64_t grid_thread() {
    return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
