/* wgmma: Hopper's asynchronous products, which the four warps of a warpgroup issue together. */
#pragma once

#include "backends/cuda/device/ring.cuh"

/* A matrix descriptor for an atom of swizzled_offset's, which is aligned to 1024 bytes, from
 * `offset` bytes along its first row. */
DEVICE uint64_t swizzled_operand(uint32_t atom, int offset = 0) {
    constexpr uint32_t EIGHT_ROWS = 1024, SWIZZLE_128 = 1;
    uint32_t low = (atom & 0x3ffff) / 16 + (1 << 16) + offset / 16;
    return uint64_t{SWIZZLE_128 << 30 | EIGHT_ROWS / 16} << 32 | low;
}

/* Must come between writing a register and a product that uses it. */
DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void end_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
DEVICE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving work on these registers across this point. */
template <int N>
DEVICE void pin(float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

template <int N>
DEVICE void pin(uint32_t (&words)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+r"(words[i])::"memory");
}

/* sums[64 x N] += a[64 x 16] times the transpose of b[N x 16], in bf16, where a thread has N / 2
 * sums. Each warp of the warpgroup holds 16 rows of a and of the sums. */
#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define EIGHT_SUMS(i) FOUR_SUMS(i), FOUR_SUMS(i + 4)
#define SIXTEEN_SUMS(i) EIGHT_SUMS(i), EIGHT_SUMS(i + 8)
#define FIRST_4 "%0,%1,%2,%3"
#define FIRST_8 FIRST_4 ",%4,%5,%6,%7"
#define FIRST_16 FIRST_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_32 FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FIRST_48 FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define FIRST_64 FIRST_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define FIRST_80 FIRST_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define FIRST_96 FIRST_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define PRODUCT(N, COUNT, OPERANDS, ...)                                                           \
    DEVICE void start_product(float(&sums)[COUNT], const uint32_t(&a)[4], uint64_t b) {            \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" FIRST_##COUNT    \
                     "}, " OPERANDS ", 1, 1, 1, 0;"                                                \
                     : __VA_ARGS__                                                                 \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                        \
    }

PRODUCT(8, 4, "{%4,%5,%6,%7}, %8", FOUR_SUMS(0))
PRODUCT(16, 8, "{%8,%9,%10,%11}, %12", EIGHT_SUMS(0))
PRODUCT(32, 16, "{%16,%17,%18,%19}, %20", SIXTEEN_SUMS(0))
PRODUCT(64, 32, "{%32,%33,%34,%35}, %36", SIXTEEN_SUMS(0), SIXTEEN_SUMS(16))
PRODUCT(96, 48, "{%48,%49,%50,%51}, %52", SIXTEEN_SUMS(0), SIXTEEN_SUMS(16), SIXTEEN_SUMS(32))
PRODUCT(128, 64, "{%64,%65,%66,%67}, %68", SIXTEEN_SUMS(0), SIXTEEN_SUMS(16), SIXTEEN_SUMS(32),
        SIXTEEN_SUMS(48))
PRODUCT(160, 80, "{%80,%81,%82,%83}, %84", SIXTEEN_SUMS(0), SIXTEEN_SUMS(16), SIXTEEN_SUMS(32),
        SIXTEEN_SUMS(48), SIXTEEN_SUMS(64))
PRODUCT(192, 96, "{%96,%97,%98,%99}, %100", SIXTEEN_SUMS(0), SIXTEEN_SUMS(16), SIXTEEN_SUMS(32),
        SIXTEEN_SUMS(48), SIXTEEN_SUMS(64), SIXTEEN_SUMS(80))

#undef PRODUCT
