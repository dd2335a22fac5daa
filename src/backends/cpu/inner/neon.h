/* The primitives of vector.h for Arm NEON with the dot-product extension. */
#ifndef PLANISH_CPU_INNER_NEON_H
#define PLANISH_CPU_INNER_NEON_H

#define LANES 4
#define FLOAT_ROWS 8
#define INT8_ROWS 4
#define SIGNED_BYTES 1
#define DOT_HAS_RANGES 0

#include <arm_neon.h>

#include "backends/cpu/inner/vector.h"

PLN_INLINE floats multiply_add(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

PLN_INLINE floats fused_multiply_add(floats a, floats b, floats c) {
    return multiply_add(a, b, c);
}

PLN_INLINE bool has_nan(floats v) {
    return vminvq_u32(vceqq_f32(v, v)) == 0;
}

PLN_INLINE floats if_nan(floats v, floats yes, floats no) {
    return vbslq_f32(vceqq_f32(v, v), no, yes);
}

PLN_INLINE floats clamp(floats v, float lowest, float highest) {
    return vminq_f32(splat(highest), vmaxq_f32(splat(lowest), v));
}

PLN_INLINE ints larger_ints(ints a, ints b) {
    return vmaxq_s32(a, b);
}

PLN_INLINE float sum_of_lanes(floats v) {
    return vaddvq_f32(v);
}

PLN_INLINE int32_t largest_lane(ints v) {
    return vmaxvq_s32(v);
}

PLN_INLINE floats load_f16(const void *source) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

PLN_INLINE void store_f16(void *target, floats v) {
    vst1_u8(target, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}

PLN_INLINE words load_halves(const void *source) {
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(source)));
}

PLN_INLINE words load_bytes(const void *source) {
    uint8x8_t bytes = vget_low_u8((uint8x16_t)splat_word(source));
    return vmovl_u16(vget_low_u16(vmovl_u8(bytes)));
}

PLN_INLINE void store_halves(void *target, words v) {
    vst1_u8(target, vreinterpret_u8_u16(vmovn_u32(v)));
}

PLN_INLINE void store_bytes(void *target, ints v) {
    int16x4_t halves = vmovn_s32(v);
    int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    memcpy(target, &bytes, LANES);
}

PLN_INLINE ints load_signed_bytes(const void *source) {
    int8x8_t bytes = vget_low_s8((int8x16_t)splat_word(source));
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

PLN_INLINE void store_streaming(void *target, words v) {
    store(target, (floats)v);
}

PLN_INLINE words high_halves(words a, words b) {
    return (words)vuzp2q_u16((uint16x8_t)a, (uint16x8_t)b);
}

PLN_INLINE words zip(words a, words b, int half) {
    return half ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
}

PLN_INLINE words gather(const uint32_t *table, const uint16_t *indices, int step) {
    return (words){table[indices[0]], table[indices[step]], table[indices[2 * step]],
                   table[indices[3 * step]]};
}

PLN_INLINE words look_up(const uint8_t table[16], words codes) {
    return (words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes);
}

PLN_INLINE ints dot(code_range range, ints partial, words codes, const int8_t *x, int quad) {
    (void)range;
    int8x16_t w = (int8x16_t)codes, sixteen = vld1q_s8(x + quad / 4 * 16);
    switch (quad % 4) {
    case 0:
        return vdotq_laneq_s32(partial, w, sixteen, 0);
    case 1:
        return vdotq_laneq_s32(partial, w, sixteen, 1);
    case 2:
        return vdotq_laneq_s32(partial, w, sixteen, 2);
    default:
        return vdotq_laneq_s32(partial, w, sixteen, 3);
    }
}

#endif
