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

constexpr uint32_t BF16_ONES = 0x3f803f80, BF16_128S = 0x43004300;

/* (word & mask) | set, in one instruction, which the compiler does not find for two constants. */
DEVICE uint32_t mask_and_set(uint32_t word, uint32_t mask, uint32_t set) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(set));
    return result;
}

/* Likewise (word & mask) ^ flipped. */
DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flipped) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(flipped));
    return result;
}

DEVICE uint32_t bf16_fma(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* q - 128 as a bf16, for the low byte q of each half. That is 128 plus the low seven bits, less 128
 * if the top bit is set, else 256. */
DEVICE uint32_t centred_bytes(uint32_t bytes) {
    return bf16_fma(mask_and_set(bytes, 0x007f007f, BF16_128S), BF16_ONES,
                    mask_and_flip(bytes, 0x00800080, 0xc380c380));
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

DEVICE void store_shared(uint32_t address, uint4 words) {
    *static_cast<uint4 *>(__cvta_shared_to_generic(address)) = words;
}

/* Starts copying 16 aligned bytes to shared memory; zeros instead, if the source does not exist. */
DEVICE void start_copy(uint32_t target, uint64_t source, bool exists = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(exists ? 16 : 0)
                 : "memory");
}

/* The same for a multiple of 16 bytes, by a whole warp. */
DEVICE void start_warp_copy(uint32_t target, uint64_t source, int bytes) {
    for (int offset = lane_index() * 16; offset < bytes; offset += WARP * 16)
        start_copy(target + offset, source + offset);
}

DEVICE void end_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of the thread's latest copy groups are unfinished. */
template <int PENDING>
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Asks Hopper to bring a range, aligned to 16 bytes, into L2. */
DEVICE void prefetch_bytes(uint64_t address, int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}
