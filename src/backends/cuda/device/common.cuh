/* Element access, reductions, faults and launch ordering, for every kernel. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/cuda/device/arguments.h"

#define KERNEL extern "C" __global__ void
#define ARGUMENTS const __grid_constant__
#define DEVICE __device__ __forceinline__

constexpr int WARP = 32, WARPGROUP = 4 * WARP;
constexpr unsigned ALL_LANES = 0xffffffffu;

DEVICE int lane_index() {
    return threadIdx.x % WARP;
}

DEVICE int warp_index() {
    return threadIdx.x / WARP;
}

/* The same, in a way that lets the compiler see that the whole warp agrees. */
DEVICE int uniform_warp_index() {
    return __shfl_sync(ALL_LANES, warp_index(), 0);
}

/* On Hopper a kernel starts while the one before it still runs. Until it has called
 * wait_for_inputs it may write nothing, and read only what no kernel of the program writes. At
 * least one block of every launch must call it, so that the order holds down the chain. Data from
 * an earlier kernel must not be read with __ldg or through a const __restrict__ pointer, since such
 * a load may be moved above the wait. */
DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The first line of a kernel that has nothing to do early. */
DEVICE void begin_kernel() {
    let_next_kernel_start();
    wait_for_inputs();
}

DEVICE void prefetch_line(uint64_t address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

DEVICE void report_fault(pln_cuda_fault_sink *sink, pln_fault_kind kind, int value, int64_t limit) {
    if (atomicCAS(&sink->claimed, 0, 1) != 0)
        return;
    volatile pln_fault *record = sink->record;
    record->value = value;
    record->limit = limit;
    __threadfence_system();
    record->kind = kind;
}

/* Whether this block is the last of `blocks` to get here, and so sees what all of them wrote. The
 * counter starts at zero, and the last arrival leaves it so. */
DEVICE bool is_last_to_arrive(uint32_t *counter, uint32_t blocks) {
    uint32_t before = blocks;
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(blocks - 1)
                     : "memory");
    return __syncthreads_or(before == blocks - 1);
}

DEVICE int element_bytes(pln_dtype dtype) {
    return dtype == PLN_F16 || dtype == PLN_BF16 ? 2 : 4;
}

/* Conversions between floats and the two halves of a word, for PLN_F16 or PLN_BF16. */
DEVICE float2 unpack_pair(pln_dtype dtype, uint32_t word) {
    if (dtype == PLN_BF16)
        return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000u)};
    return __half22float2(reinterpret_cast<const __half2 &>(word));
}

DEVICE uint32_t pack_pair(pln_dtype dtype, float low, float high) {
    uint32_t word;
    if (dtype == PLN_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

/* What a store and a load would make of x. */
DEVICE float round_to(pln_dtype dtype, float x) {
    return dtype == PLN_F32 ? x : unpack_pair(dtype, pack_pair(dtype, x, 0.0f)).x;
}

DEVICE float load(const pln_cuda_array &array, int64_t index) {
    if (array.dtype == PLN_F32)
        return reinterpret_cast<const float *>(array.address)[index];
    return unpack_pair(array.dtype, reinterpret_cast<const uint16_t *>(array.address)[index]).x;
}

DEVICE void store(const pln_cuda_array &array, int64_t index, float x) {
    if (array.dtype == PLN_F32)
        reinterpret_cast<float *>(array.address)[index] = x;
    else
        reinterpret_cast<uint16_t *>(array.address)[index] = pack_pair(array.dtype, x, 0.0f);
}

/* Four neighbouring elements. */
struct Quad {
    float at[4];
};

/* Loads the first `count` elements of a quad, as one access if they allow it; the rest are 0. */
DEVICE Quad load_quad(const pln_cuda_array &array, int64_t index, int64_t count = 4) {
    int bytes = element_bytes(array.dtype);
    uint64_t address = array.address + index * bytes;
    Quad quad;
    if (count < 4 || (address & (4 * bytes - 1))) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            quad.at[i] = i < count ? load(array, index + i) : 0.0f;
    } else if (array.dtype == PLN_F32) {
        float4 x = *reinterpret_cast<const float4 *>(address);
        quad = {{x.x, x.y, x.z, x.w}};
    } else {
        uint2 words = *reinterpret_cast<const uint2 *>(address);
        float2 low = unpack_pair(array.dtype, words.x), high = unpack_pair(array.dtype, words.y);
        quad = {{low.x, low.y, high.x, high.y}};
    }
    return quad;
}

DEVICE void store_quad(const pln_cuda_array &array, int64_t index, const Quad &quad,
                       int64_t count = 4) {
    int bytes = element_bytes(array.dtype);
    uint64_t address = array.address + index * bytes;
    if (count < 4 || (address & (4 * bytes - 1))) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i < count)
                store(array, index + i, quad.at[i]);
        }
    } else if (array.dtype == PLN_F32) {
        *reinterpret_cast<float4 *>(address) = {quad.at[0], quad.at[1], quad.at[2], quad.at[3]};
    } else {
        *reinterpret_cast<uint2 *>(address) = {pack_pair(array.dtype, quad.at[0], quad.at[1]),
                                               pack_pair(array.dtype, quad.at[2], quad.at[3])};
    }
}

DEVICE float warp_sum(float x) {
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, distance);
    return x;
}

DEVICE float warp_max(float x) {
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2)
        x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, distance));
    return x;
}
