/* The small float formats. Narrowing rounds to nearest even and keeps NaN, infinities, signed zero
 * and subnormals. */
#ifndef PLANISH_CORE_HALF_H
#define PLANISH_CORE_HALF_H

#include <string.h>

#include <planish/base.h>

static inline uint32_t pln_f32_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float pln_f32_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float pln_bf16_to_f32(uint16_t half) {
    return pln_f32_from_bits((uint32_t)half << 16);
}

static inline uint16_t pln_f32_to_bf16(float value) {
    uint32_t bits = pln_f32_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float pln_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest < 0x400)
        return pln_f32_from_bits(sign | pln_f32_bits((float)rest * 0x1p-24f));
    if (rest >= 0x7c00) /* a NaN comes out quiet, as it does from the hardware */
        return pln_f32_from_bits(sign | 0x7f800000 | rest << 13 | (rest > 0x7c00 ? 0x400000 : 0));
    return pln_f32_from_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
}

static inline uint16_t pln_f32_to_f16(float value) {
    uint32_t sign = pln_f32_bits(value) >> 16 & 0x8000, rest = pln_f32_bits(value) & 0x7fffffff;
    if (rest > 0x7f800000)
        return (uint16_t)(sign | 0x7e00 | (rest >> 13 & 0x3ff));
    if (rest >= 0x477ff000) /* 65520 and up round to infinity */
        return (uint16_t)(sign | 0x7c00);
    if (rest < 0x38800000) /* adding a half rounds to a multiple of 2^-24, the subnormals' step */
        return (uint16_t)(sign | (pln_f32_bits(pln_f32_from_bits(rest) + 0.5f) & 0x7ff));
    rest -= (127 - 15) << 23;
    return (uint16_t)(sign | (rest + 0xfff + (rest >> 13 & 1)) >> 13);
}

/* 0x7f and 0xff are NaN. */
static inline float pln_e4m3_to_f32(uint8_t byte) {
    uint32_t sign = (uint32_t)(byte & 0x80) << 24, rest = byte & 0x7f;
    if (rest == 0x7f)
        return pln_f32_from_bits(sign | 0x7fc00000);
    if (rest < 8)
        return pln_f32_from_bits(sign | pln_f32_bits((float)rest * 0x1p-9f));
    return pln_f32_from_bits(sign | ((rest << 20) + ((127 - 7) << 23)));
}

/* 2^(byte - 127), where 255 is NaN. */
static inline float pln_e8m0_to_f32(uint8_t byte) {
    if (byte == 0 || byte == 255)
        return pln_f32_from_bits(byte ? 0x7fc00000 : 0x400000);
    return pln_f32_from_bits((uint32_t)byte << 23);
}

/* Element `index` of an array of a float dtype, which needs no alignment. */
static inline float pln_load(pln_dtype dtype, const void *array, int64_t index) {
    if (dtype == PLN_F32) {
        float value;
        memcpy(&value, (const char *)array + index * 4, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const char *)array + index * 2, sizeof half);
    return dtype == PLN_F16 ? pln_f16_to_f32(half) : pln_bf16_to_f32(half);
}

static inline void pln_store(pln_dtype dtype, void *array, int64_t index, float value) {
    if (dtype == PLN_F32) {
        memcpy((char *)array + index * 4, &value, sizeof value);
        return;
    }
    uint16_t half = dtype == PLN_F16 ? pln_f32_to_f16(value) : pln_f32_to_bf16(value);
    memcpy((char *)array + index * 2, &half, sizeof half);
}

#endif
