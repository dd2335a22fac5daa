/* The primitives of vector.h for AVX2 with FMA and F16C, apart from the dot product. */
#ifndef PLANISH_CPU_INNER_AVX2_H
#define PLANISH_CPU_INNER_AVX2_H

#define LANES 8
#define FLOAT_ROWS 6
#define INT8_ROWS 4
#define DOT_PAIRS_ROWS 0

#include <immintrin.h>

#include "backends/cpu/inner/vector.h"

PLN_INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

PLN_INLINE floats fused_multiply_add(floats a, floats b, floats c) {
    return multiply_add(a, b, c);
}

PLN_INLINE bool has_nan(floats v) {
    return _mm256_movemask_ps(_mm256_cmp_ps(v, v, _CMP_UNORD_Q)) != 0;
}

PLN_INLINE floats if_nan(floats v, floats yes, floats no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(v, v, _CMP_UNORD_Q));
}

PLN_INLINE floats clamp(floats v, float lowest, float highest) {
    return _mm256_min_ps(splat(highest), _mm256_max_ps(splat(lowest), v));
}

PLN_INLINE ints larger_ints(ints a, ints b) {
    return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

PLN_INLINE __m128i low_half(__m256i v) {
    return _mm256_castsi256_si128(v);
}

PLN_INLINE __m128i high_half(__m256i v) {
    return _mm256_extracti128_si256(v, 1);
}

PLN_INLINE float sum_of_lanes(floats v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

PLN_INLINE int32_t largest_lane(ints v) {
    __m128i four = _mm_max_epi32(low_half((__m256i)v), high_half((__m256i)v));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_srli_epi64(two, 32)));
}

PLN_INLINE floats load_f16(const void *source) {
    return _mm256_cvtph_ps(_mm_loadu_si128(source));
}

PLN_INLINE void store_f16(void *target, floats v) {
    _mm_storeu_si128(target, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

PLN_INLINE words load_halves(const void *source) {
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128(source));
}

PLN_INLINE words load_bytes(const void *source) {
    return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64(source));
}

PLN_INLINE void store_halves(void *target, words v) {
    _mm_storeu_si128(target, _mm_packus_epi32(low_half((__m256i)v), high_half((__m256i)v)));
}

PLN_INLINE void store_bytes(void *target, ints v) {
    __m128i halves = _mm_packs_epi32(low_half((__m256i)v), high_half((__m256i)v));
    _mm_storel_epi64(target, _mm_packs_epi16(halves, halves));
}

PLN_INLINE ints load_signed_bytes(const void *source) {
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(source));
}

PLN_INLINE void store_streaming(void *target, words v) {
    _mm256_stream_si256(target, (__m256i)v);
}

PLN_INLINE words high_halves(words a, words b) {
    __m256i mixed = _mm256_packus_epi32((__m256i)(a >> 16), (__m256i)(b >> 16));
    return (words)_mm256_permute4x64_epi64(mixed, 0xd8);
}

PLN_INLINE words zip(words a, words b, int half) {
    __m256i low = _mm256_unpacklo_epi32((__m256i)a, (__m256i)b),
            high = _mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
    return (words)(half ? _mm256_permute2x128_si256(low, high, 0x31)
                        : _mm256_permute2x128_si256(low, high, 0x20));
}

/* The gather instruction is slower than this on AMD's processors, and on many of Intel's. */
PLN_INLINE words gather(const uint32_t *table, const uint16_t *indices, int step) {
    __m256i each[LANES];
    PLN_UNROLL
    for (int i = 0; i < LANES; i++)
        each[i] = _mm256_set1_epi32((int)table[indices[i * step]]);
    PLN_UNROLL
    for (int i = 0; i < LANES; i += 2)
        each[i] = _mm256_blend_epi32(each[i], each[i + 1], 0xaa);
    return (words)_mm256_blend_epi32(_mm256_blend_epi32(each[0], each[2], 0xcc),
                                     _mm256_blend_epi32(each[4], each[6], 0xcc), 0xf0);
}

PLN_INLINE words look_up(const uint8_t table[16], words codes) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (words)_mm256_shuffle_epi8(entries, (__m256i)codes);
}

#endif
