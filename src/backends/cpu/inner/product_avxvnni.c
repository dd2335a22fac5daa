/* The int8 product, for CPUs that have VNNI without AVX-512. */
#define SIGNED_BYTES 0
#define DOT_HAS_RANGES 0

#include "backends/cpu/inner/avx2.h"

#include "backends/cpu/inner/int8_product.h"

PLN_INLINE ints dot(code_range range, ints partial, words codes, const int8_t *x, int quad) {
    (void)range;
    __asm__("%{vex%} vpdpbusd %2, %1, %0"
            : "+x"(partial)
            : "x"(codes), "x"(splat_word(x + quad * 4)));
    return partial;
}

void pln_multiply_int8_avxvnni(const pln_tile_product *product, const pln_int8_span *x,
                               int64_t stride) {
    multiply_int8(product, x, stride);
}
