/* GGUF scatters a code's bits about its block to suit llama.cpp's kernels. Each function here
 * gathers them, eight codes at a time as the bytes of one word, and packs them in column order. */
#include "formats/blocks.h"

#include <string.h>

#define EACH_BYTE UINT64_C(0x0101010101010101)

/* From each of eight bytes, the `width` bits that start at bit `shift`. */
static inline uint64_t fields(const uint8_t *bytes, int shift, int width) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word >> shift & EACH_BYTE * ((1U << width) - 1);
}

/* One byte's bits, each as a byte. */
static inline uint64_t spread_bits(uint8_t byte) {
    uint64_t picked = byte * EACH_BYTE & UINT64_C(0x8040201008040201);
    return (picked + EACH_BYTE * 0x7f) >> 7 & EACH_BYTE;
}

/* Packs eight codes into `bits` bytes, by closing the gaps between pairs, fours and eights. */
static inline uint8_t *put_codes(uint8_t *target, uint64_t codes, int bits) {
    const uint64_t ones = UINT64_C(0x00ff00ff00ff00ff), twos = UINT64_C(0x0000ffff0000ffff);
    codes = (codes & ones) | (codes & ~ones) >> (8 - bits);
    codes = (codes & twos) | (codes & ~twos) >> (16 - 2 * bits);
    codes = (codes & UINT32_MAX) | codes >> 32 << 4 * bits;
    memcpy(target, &codes, (size_t)bits);
    return target + bits;
}

/* The place of item `index` in an array of items of `size` bytes. */
static inline uint8_t *item(void *array, size_t index, size_t size) {
    return (uint8_t *)array + index * size;
}

static inline void put_half(void *array, size_t index, const uint8_t *half) {
    memcpy(item(array, index, 2), half, 2);
}

/* The K types subtract their minimum, where the encoding adds a bias. */
static inline void put_negated_half(void *array, size_t index, const uint8_t *half) {
    put_half(array, index, (const uint8_t[]){half[0], half[1] ^ 0x80});
}

/* 32 codes from 16 bytes: all the low nibbles, then all the high ones. */
static inline void put_nibbles(uint8_t *target, const uint8_t *nibbles) {
    for (int run = 0; run < 4; run++)
        target = put_codes(target, fields(nibbles + run % 2 * 8, run / 2 * 4, 4), 4);
}

/* The same, with a fifth bit each from the four bytes before the nibbles. */
static inline void put_five_bits(uint8_t *target, const uint8_t *top) {
    for (int run = 0; run < 4; run++) {
        uint64_t low = fields(top + 4 + run % 2 * 8, run / 2 * 4, 4);
        target = put_codes(target, low | spread_bits(top[run]) << 4, 5);
    }
}

/* Scale, nibbles. IQ4_NL is laid out alike. */
static void unpack_q4_0(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_half(rows->scales, index, block);
    put_nibbles(item(rows->codes, index, 16), block + 2);
}

/* Scale, bias, nibbles. */
static void unpack_q4_1(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_half(rows->scales, index, block);
    put_half(rows->biases, index, block + 2);
    put_nibbles(item(rows->codes, index, 16), block + 4);
}

/* Scale, top bits, nibbles. */
static void unpack_q5_0(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_half(rows->scales, index, block);
    put_five_bits(item(rows->codes, index, 20), block + 2);
}

/* Scale, bias, top bits, nibbles. */
static void unpack_q5_1(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_half(rows->scales, index, block);
    put_half(rows->biases, index, block + 2);
    put_five_bits(item(rows->codes, index, 20), block + 4);
}

/* Scale, signed bytes. Flipping the sign bit adds the zero point of 128. */
static void unpack_q8_0(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_half(rows->scales, index, block);
    for (size_t run = 0; run < 4; run++) {
        uint64_t codes = fields(block + 2 + run * 8, 0, 8) ^ EACH_BYTE * 0x80;
        memcpy(item(rows->codes, index * 4 + run, 8), &codes, 8);
    }
}

/* Exponent, nibbles. */
static void unpack_mxfp4(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    *item(rows->scales, index, 1) = block[0];
    put_nibbles(item(rows->codes, index, 16), block + 1);
}

/* Four unsigned scales, of which ggml takes NaN for zero. Then for each, 8 bytes of nibbles. */
static void unpack_nvfp4(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    uint8_t *codes = item(rows->codes, index, 32);
    for (int group = 0; group < 4; group++) {
        item(rows->scales, index, 4)[group] =
            (block[group] & 0x7f) == 0x7f ? 0 : block[group] & 0x7f;
        for (int shift = 0; shift < 8; shift += 4)
            codes = put_codes(codes, fields(block + 4 + 8 * group, shift, 4), 4);
    }
}

/* Bytes with no scale of their own, so each 32 get a scale of 1. */
static void unpack_e4m3(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    *item(rows->scales, index, 1) = 0x38;
    memcpy(item(rows->codes, index, 32), block, 32);
}

/* The K types store 256 codes as eight sub-blocks of 32. These find a sub-block's bits in each kind
 * of array, for the eight codes from `column` of the sub-block on. */
static inline uint64_t sub_block_bit(const uint8_t *bytes, int sub_block, int column) {
    return fields(bytes + column, sub_block, 1);
}

static inline uint64_t sub_block_pair(const uint8_t *bytes, int sub_block, int column) {
    return fields(bytes + sub_block / 4 * 32 + column, sub_block % 4 * 2, 2);
}

static inline uint64_t sub_block_nibble(const uint8_t *bytes, int sub_block, int column) {
    return fields(bytes + sub_block / 2 * 32 + column, sub_block % 2 * 4, 4);
}

/* 16 bytes of 4-bit scales and minimums, 64 of codes, the block's scale and minimum. */
static void unpack_q2_k(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    uint8_t *scales = item(rows->scales, index, 16), *biases = item(rows->biases, index, 16);
    for (int group = 0; group < 16; group++) {
        scales[group] = block[group] & 15;
        biases[group] = block[group] >> 4;
    }
    uint8_t *codes = item(rows->codes, index, 64);
    for (int sub_block = 0; sub_block < 8; sub_block++) {
        for (int column = 0; column < 32; column += 8)
            codes = put_codes(codes, sub_block_pair(block + 16, sub_block, column), 2);
    }
    put_half(rows->block_scales, index, block + 80);
    put_negated_half(rows->block_biases, index, block + 82);
}

/* 32 bytes of top bits, 64 of low pairs, 12 of 6-bit scales, the block's scale. */
static void unpack_q3_k(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    uint8_t *codes = item(rows->codes, index, 96), *scales = item(rows->scales, index, 16);
    for (int sub_block = 0; sub_block < 8; sub_block++) {
        for (int column = 0; column < 32; column += 8) {
            uint64_t low = sub_block_pair(block + 32, sub_block, column);
            codes = put_codes(codes, low | sub_block_bit(block, sub_block, column) << 2, 3);
        }
    }
    for (int group = 0; group < 16; group++) {
        int low = block[96 + group % 8] >> group / 8 * 4 & 15;
        int high = block[104 + group % 4] >> group / 4 * 2 & 3;
        scales[group] = (uint8_t)((low | high << 4) - 32);
    }
    put_half(rows->block_scales, index, block + 108);
}

/* How Q4_K and Q5_K begin: the block's scale and minimum, then eight 6-bit scales and minimums. The
 * last four of each keep their top bits above the first four. */
static inline void put_scales_and_minimums(const uint8_t *block, const pln_weight_rows *rows,
                                           size_t index) {
    put_half(rows->block_scales, index, block);
    put_negated_half(rows->block_biases, index, block + 2);
    uint8_t *scales = item(rows->scales, index, 8), *biases = item(rows->biases, index, 8);
    for (int group = 0; group < 4; group++) {
        uint8_t scale = block[4 + group], minimum = block[8 + group], both = block[12 + group];
        scales[group] = scale & 63;
        biases[group] = minimum & 63;
        scales[group + 4] = (uint8_t)((both & 15) | scale >> 6 << 4);
        biases[group + 4] = (uint8_t)(both >> 4 | minimum >> 6 << 4);
    }
}

/* 16 bytes of scales, 128 of nibbles. */
static void unpack_q4_k(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_scales_and_minimums(block, rows, index);
    uint8_t *codes = item(rows->codes, index, 128);
    for (int sub_block = 0; sub_block < 8; sub_block++) {
        for (int column = 0; column < 32; column += 8)
            codes = put_codes(codes, sub_block_nibble(block + 16, sub_block, column), 4);
    }
}

/* 16 bytes of scales, 32 of top bits, 128 of nibbles. */
static void unpack_q5_k(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_scales_and_minimums(block, rows, index);
    uint8_t *codes = item(rows->codes, index, 160);
    for (int sub_block = 0; sub_block < 8; sub_block++) {
        for (int column = 0; column < 32; column += 8) {
            uint64_t low = sub_block_nibble(block + 48, sub_block, column);
            codes = put_codes(codes, low | sub_block_bit(block + 16, sub_block, column) << 4, 5);
        }
    }
}

/* 128 bytes of nibbles, in an order of their own, 64 of top pairs, 16 scales, the block's scale. */
static void unpack_q6_k(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    uint8_t *codes = item(rows->codes, index, 192);
    for (int sub_block = 0; sub_block < 8; sub_block++) {
        const uint8_t *nibbles = block + sub_block / 4 * 64 + sub_block % 2 * 32;
        for (int column = 0; column < 32; column += 8) {
            uint64_t low = fields(nibbles + column, sub_block % 4 / 2 * 4, 4);
            codes = put_codes(codes, low | sub_block_pair(block + 128, sub_block, column) << 4, 6);
        }
    }
    memcpy(item(rows->scales, index, 16), block + 192, 16);
    put_half(rows->block_scales, index, block + 208);
}

/* The block's scale, 2 bytes of the scales' top pairs, 4 of their nibbles, 128 of codes. */
static void unpack_iq4_xs(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_half(rows->block_scales, index, block);
    uint8_t *codes = item(rows->codes, index, 128), *scales = item(rows->scales, index, 8);
    for (int group = 0; group < 8; group++) {
        int high = block[2 + group / 4] >> group % 4 * 2 & 3;
        int low = block[4 + group / 2] >> group % 2 * 4 & 15;
        scales[group] = (uint8_t)((low | high << 4) - 32);
        put_nibbles(codes + group * 16, block + 8 + group * 16);
    }
}

#define HALF_SCALES .group = 32, .scale_type = PLN_SCALE_F16
#define TWO_LEVEL(columns) .group = (columns), .scale_type = PLN_SCALE_TWO_LEVEL
#define IQ4_CODES                                                                                  \
    .bits = 4, .code = PLN_CODE_TABLE,                                                             \
    .table = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
#define I_QUANT(book, columns, factor)                                                             \
    .bits = 4, .code = PLN_CODE_##book, .group = (columns), .scale_type = PLN_SCALE_ODD,           \
    .multiplier = (factor)
#define TERNARY_SCALES .group = 128, .scale_type = PLN_SCALE_F16

static const pln_block_type TYPES[] = {
    [0] = {"f32", 1, 4, NULL, {.dense = PLN_F32}},
    [1] = {"f16", 1, 2, NULL, {.dense = PLN_F16}},
    [30] = {"bf16", 1, 2, NULL, {.dense = PLN_BF16}},
    [2] = {"Q4_0", 32, 18, unpack_q4_0, {.bits = 4, HALF_SCALES, .zero_point = 8}},
    [3] = {"Q4_1", 32, 20, unpack_q4_1, {.bits = 4, HALF_SCALES, .has_bias = true}},
    [6] = {"Q5_0", 32, 22, unpack_q5_0, {.bits = 5, HALF_SCALES, .zero_point = 16}},
    [7] = {"Q5_1", 32, 24, unpack_q5_1, {.bits = 5, HALF_SCALES, .has_bias = true}},
    [8] = {"Q8_0", 32, 34, unpack_q8_0, {.bits = 8, HALF_SCALES, .zero_point = 128}},
    [10] = {"Q2_K", 256, 84, unpack_q2_k, {.bits = 2, TWO_LEVEL(16), .has_bias = true}},
    [11] = {"Q3_K", 256, 110, unpack_q3_k, {.bits = 3, TWO_LEVEL(16), .zero_point = 4}},
    [12] = {"Q4_K", 256, 144, unpack_q4_k, {.bits = 4, TWO_LEVEL(32), .has_bias = true}},
    [13] = {"Q5_K", 256, 176, unpack_q5_k, {.bits = 5, TWO_LEVEL(32), .has_bias = true}},
    [14] = {"Q6_K", 256, 210, unpack_q6_k, {.bits = 6, TWO_LEVEL(16), .zero_point = 32}},
    [20] = {"IQ4_NL", 32, 18, unpack_q4_0, {IQ4_CODES, HALF_SCALES}},
    [23] = {"IQ4_XS", 256, 136, unpack_iq4_xs, {IQ4_CODES, TWO_LEVEL(32)}},
    [19] = {"IQ1_S", 256, 50, pln_unpack_iq1_s, {I_QUANT(IQ1, 32, 0.125f)}},
    [29] = {"IQ1_M", 256, 56, pln_unpack_iq1_m, {I_QUANT(IQ1, 16, 0.125f)}},
    [16] = {"IQ2_XXS", 256, 66, pln_unpack_iq2_xxs, {I_QUANT(IQ2_XXS, 32, 0.125f)}},
    [17] = {"IQ2_XS", 256, 74, pln_unpack_iq2_xs, {I_QUANT(IQ2_XS, 16, 0.125f)}},
    [22] = {"IQ2_S", 256, 82, pln_unpack_iq2_s, {I_QUANT(IQ2_S, 16, 0.125f)}},
    [18] = {"IQ3_XXS", 256, 98, pln_unpack_iq3_xxs, {I_QUANT(IQ3_XXS, 32, 0.25f)}},
    [21] = {"IQ3_S", 256, 110, pln_unpack_iq3_s, {I_QUANT(IQ3_S, 32, 1)}},
    [34] =
        {"TQ1_0", 256, 54, pln_unpack_tq1_0, {.bits = 4, .code = PLN_CODE_TERNARY, TERNARY_SCALES}},
    [35] = {"TQ2_0", 256, 66, pln_unpack_tq2_0, {.bits = 2, .zero_point = 1, TERNARY_SCALES}},
    [39] = {"MXFP4",
            32,
            17,
            unpack_mxfp4,
            {PLN_E2M1_ENCODING, .group = 32, .scale_type = PLN_SCALE_E8M0}},
    [40] = {"NVFP4",
            64,
            36,
            unpack_nvfp4,
            {PLN_E2M1_ENCODING, .group = 16, .scale_type = PLN_SCALE_E4M3}},
    [43] = {"F8_E4M3",
            32,
            32,
            unpack_e4m3,
            {.bits = 8,
             .code = PLN_CODE_E4M3,
             .group = 32,
             .scale_type = PLN_SCALE_E4M3,
             .multiplier = 1}},

    [9] = {.name = "Q8_1"},
    [15] = {.name = "Q8_K"},
    [24] = {.name = "I8"},
    [25] = {.name = "I16"},
    [26] = {.name = "I32"},
    [27] = {.name = "I64"},
    [28] = {.name = "F64"},
    [31] = {.name = "Q4_0_4_4"},
    [32] = {.name = "Q4_0_4_8"},
    [33] = {.name = "Q4_0_8_8"},
    [41] = {.name = "Q1_0"},
    [42] = {.name = "Q2_0"},
};

const pln_block_type *pln_block_type_of(uint32_t id) {
    return id < sizeof TYPES / sizeof *TYPES && TYPES[id].name ? &TYPES[id] : NULL;
}
