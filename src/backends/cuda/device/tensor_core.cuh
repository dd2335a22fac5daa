/* The tensor-core and asynchronous-copy instructions that every supported card has. */
#pragma once

#include "backends/cuda/device/common.cuh"

/* In a fragment, a lane holds rows fragment_row() and 8 more, at columns 2 * fragment_pair() and
 * the next, and again 8 columns on. */
DEVICE int fragment_row() {
    return lane_index() / 4;
}

DEVICE int fragment_pair() {
    return lane_index() % 4;
}

/* sum[16 x 8] += a[16 x 16] times b[16 x 8] */
template <pln_dtype DTYPE>
DEVICE void multiply_add(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(TYPE)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "                             \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                   \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (DTYPE == PLN_BF16)
        MMA("bf16");
    else
        MMA("f16");
#undef MMA
}

/* (word & mask) | set, in one instruction, which the compiler does not find for two constants. */
DEVICE uint32_t mask_and_set(uint32_t word, uint32_t mask, uint32_t set) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(set));
    return result;
}

DEVICE uint32_t bf16_fma(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Four 8 x 8 matrices of 16-bit elements; lane i names row i % 8 of matrix i / 8. */
DEVICE void load_matrices(uint32_t (&words)[4], uint32_t row_address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row_address)
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t (&words)[4], uint32_t row_address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row_address)
                 : "memory");
}

/* Where 16 bytes lie in a tile of `rows` rows, laid out as TMA and wgmma have it: each 64 elements
 * of the rows are an atom of their own, in which a row's eight chunks are swizzled so that the same
 * chunk of eight rows falls in different banks. */
DEVICE int swizzled_offset(int rows, unsigned row, unsigned chunk) {
    return (chunk / 8 * rows + row) * 128 + (chunk ^ row) % 8 * 16;
}

DEVICE void store_shared(uint32_t address, uint4 words) {
    *static_cast<uint4 *>(__cvta_shared_to_generic(address)) = words;
}

/* Starts copying 16 aligned bytes to shared memory; zeros instead, if the source does not exist. */
DEVICE void start_copy(uint32_t target, uint64_t source, bool exists = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(exists ? 16 : 0)
                 : "memory");
}

/* The same for a multiple of 16 bytes, by eight neighbouring lanes. */
DEVICE void start_long_copy(uint32_t target, uint64_t source, int bytes) {
    constexpr int AT_ONCE = 5, STEP = 8 * 16;
    int offset = lane_index() % 8 * 16;
    target += offset, source += offset, bytes -= offset;
#pragma unroll 1
    for (; bytes > 0; target += AT_ONCE * STEP, source += AT_ONCE * STEP, bytes -= AT_ONCE * STEP) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (i * STEP < bytes)
                start_copy(target + i * STEP, source + i * STEP);
        }
    }
}

DEVICE void end_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of the thread's latest copy groups are unfinished. */
template <int PENDING>
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void wait_for_all_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Asks Hopper to bring a range, aligned to 16 bytes, into L2. */
DEVICE void prefetch_bytes(uint64_t address, int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}
