/* AVX2, with FMA and F16C. */
#define SIGNED_BYTES 1
#define DOT_HAS_RANGES 1

#include "backends/cpu/inner/avx2.h"

#include "backends/cpu/inner/kernels.h"

PLN_INLINE ints add_pairs(__m256i halves) {
    return (ints)_mm256_madd_epi16(halves, _mm256_set1_epi16(1));
}

/* The multiplication saturates at 16 bits. A chunk of NARROW codes fits in that, and one pair of
 * MEDIUM codes; a pair of WIDE ones does once their signs have moved over to x. */
PLN_INLINE ints dot(code_range range, ints partial, words codes, const int8_t *x, int quad) {
    __m256i w = (__m256i)codes, four = (__m256i)splat_word(x + quad * 4);
    __m256i pairs = range == WIDE
                        ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(four, w))
                        : _mm256_maddubs_epi16(w, four);
    ints result = range == NARROW ? (ints)_mm256_add_epi16((__m256i)partial, pairs)
                                  : partial + add_pairs(pairs);
    /* Keeps the compiler from regrouping the sums, which would spill them. */
    __asm__("" : "+x"(result));
    return result;
}

PLN_INLINE ints dot_start(code_range range, ints start) {
    return range == NARROW ? (ints){0} : start;
}

PLN_INLINE ints dot_total(code_range range, ints partial, ints start) {
    return range == NARROW ? start + add_pairs((__m256i)partial) : partial;
}

const pln_isa pln_isa_avx2 = KERNELS_NAMED("AVX2");
