/* The primitives of vector.h for AVX-512 with VNNI. */
#ifndef PLANISH_CPU_INNER_AVX512_H
#define PLANISH_CPU_INNER_AVX512_H

#define LANES 16
#define FLOAT_ROWS 8
#define INT8_ROWS 6
#define SIGNED_BYTES 0
#define DOT_HAS_RANGES 0
#define DOT_PAIRS_ROWS 0

#include <immintrin.h>

#include "backends/cpu/inner/vector.h"

PLN_INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

PLN_INLINE floats fused_multiply_add(floats a, floats b, floats c) {
    return multiply_add(a, b, c);
}

PLN_INLINE bool has_nan(floats v) {
    return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q) != 0;
}

PLN_INLINE floats if_nan(floats v, floats yes, floats no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q), no, yes);
}

PLN_INLINE floats clamp(floats v, float lowest, float highest) {
    return _mm512_min_ps(splat(highest), _mm512_max_ps(splat(lowest), v));
}

PLN_INLINE ints larger_ints(ints a, ints b) {
    return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

PLN_INLINE float sum_of_lanes(floats v) {
    __m256 eight = _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

PLN_INLINE int32_t largest_lane(ints v) {
    return _mm512_reduce_max_epi32((__m512i)v);
}

PLN_INLINE floats load_f16(const void *source) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(source));
}

PLN_INLINE void store_f16(void *target, floats v) {
    _mm256_storeu_si256(target, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

PLN_INLINE words load_halves(const void *source) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(source));
}

PLN_INLINE words load_bytes(const void *source) {
    return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128(source));
}

PLN_INLINE void store_halves(void *target, words v) {
    _mm256_storeu_si256(target, _mm512_cvtepi32_epi16((__m512i)v));
}

PLN_INLINE void store_bytes(void *target, ints v) {
    _mm_storeu_si128(target, _mm512_cvtepi32_epi8((__m512i)v));
}

PLN_INLINE ints load_signed_bytes(const void *source) {
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(source));
}

PLN_INLINE void store_streaming(void *target, words v) {
    _mm512_stream_si512(target, (__m512i)v);
}

PLN_INLINE words high_halves(words a, words b) {
    words odd = lane_numbers() * 0x40004 + 0x30001;
    return (words)_mm512_permutex2var_epi16((__m512i)a, (__m512i)odd, (__m512i)b);
}

PLN_INLINE words zip(words a, words b, int half) {
    words from = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES + (uint32_t)half * LANES / 2;
    return (words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)from, (__m512i)b);
}

/* The gather instruction is slower than this on AMD's processors, and on many of Intel's. */
PLN_INLINE words gather(const uint32_t *table, const uint16_t *indices, int step) {
    __m512i found = _mm512_set1_epi32((int)table[indices[0]]);
    PLN_UNROLL
    for (int i = 1; i < LANES; i++)
        found = _mm512_mask_set1_epi32(found, (__mmask16)(1 << i), (int)table[indices[i * step]]);
    return (words)found;
}

PLN_INLINE words look_up(const uint8_t table[16], words codes) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (words)_mm512_shuffle_epi8(entries, (__m512i)codes);
}

/* In assembly, because around the intrinsic GCC copies every sum to another register and back. */
PLN_INLINE ints dot(code_range range, ints partial, words codes, const int8_t *x, int quad) {
    (void)range;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(codes), "v"(splat_word(x + quad * 4)));
    return partial;
}

#endif
