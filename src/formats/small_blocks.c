/* GGUF's types below 4 bits that are not plain integers: the i-quants, which look up several
 * weights at once in a codebook, and the ternary types.
 *
 * Each run of eight weights becomes the public word of its indices and signs. */
#include "formats/blocks.h"

#include <string.h>

enum { RUNS = PLN_BLOCK_COLUMNS / 8 }; /* of eight weights, which make one word of codes */

static uint32_t load(const uint8_t *bytes, size_t size) {
    uint32_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

/* The smaller types store seven signs. The eighth makes the number of negative weights even. */
static uint32_t with_eighth_sign(uint32_t signs) {
    signs &= 127;
    uint32_t parity = signs ^ signs >> 4;
    parity ^= parity >> 2;
    return signs | ((parity ^ parity >> 1) & 1) << 7;
}

static void put_run(const pln_weight_rows *rows, size_t index, size_t run, uint32_t first,
                    uint32_t second, uint32_t signs) {
    uint32_t word = first | second << 12 | signs << 24;
    memcpy((char *)rows->codes + (index * RUNS + run) * sizeof word, &word, sizeof word);
}

static void put_scale(const pln_weight_rows *rows, size_t index, size_t groups, size_t group,
                      uint32_t stored) {
    ((uint8_t *)rows->scales)[index * groups + group] = (uint8_t)stored;
}

static void put_nibble_scales(const pln_weight_rows *rows, size_t index, size_t groups,
                              const uint8_t *nibbles) {
    for (size_t group = 0; group < groups; group++)
        put_scale(rows, index, groups, group, nibbles[group / 2] >> group % 2 * 4 & 15);
}

static void put_block_scale(const pln_weight_rows *rows, size_t index, uint32_t half) {
    memcpy((char *)rows->block_scales + 2 * index, &half, 2);
}

/* The scale; then for each 32, four entries and a word with their signs and the group's scale. */
void pln_unpack_iq2_xxs(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_block_scale(rows, index, load(block, 2));
    for (size_t group = 0; group < 8; group++) {
        const uint8_t *entries = block + 2 + 8 * group;
        uint32_t word = load(entries + 4, 4);
        put_scale(rows, index, 8, group, word >> 28);
        for (size_t i = 0; i < 4; i++)
            put_run(rows, index, 4 * group + i, entries[i], 0, with_eighth_sign(word >> 7 * i));
    }
}

/* The scale, 32 entries of nine bits under their signs, 8 bytes of scales. */
void pln_unpack_iq2_xs(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_block_scale(rows, index, load(block, 2));
    put_nibble_scales(rows, index, 16, block + 66);
    for (size_t run = 0; run < RUNS; run++) {
        uint32_t both = load(block + 2 + 2 * run, 2);
        put_run(rows, index, run, both & 511, 0, with_eighth_sign(both >> 9));
    }
}

/* The scale, 32 entries, 32 bytes of signs, 8 of the entries' top pairs, 8 of scales. */
void pln_unpack_iq2_s(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_block_scale(rows, index, load(block, 2));
    put_nibble_scales(rows, index, 16, block + 74);
    for (size_t run = 0; run < RUNS; run++) {
        uint32_t entry = block[2 + run] | (block[66 + run / 4] >> run % 4 * 2 & 3) << 8;
        put_run(rows, index, run, entry, 0, block[34 + run]);
    }
}

/* The scale, 64 entries, and for each 32 a word with their signs and the group's scale. */
void pln_unpack_iq3_xxs(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_block_scale(rows, index, load(block, 2));
    for (size_t run = 0; run < RUNS; run++) {
        uint32_t word = load(block + 66 + run / 4 * 4, 4);
        put_scale(rows, index, 8, run / 4, word >> 28);
        put_run(rows, index, run, block[2 + 2 * run], block[3 + 2 * run],
                with_eighth_sign(word >> run % 4 * 7));
    }
}

/* The scale, 64 entries, 8 bytes of their top bits, 32 of signs, 4 of scales. */
void pln_unpack_iq3_s(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_block_scale(rows, index, load(block, 2));
    put_nibble_scales(rows, index, 8, block + 106);
    for (size_t run = 0; run < RUNS; run++) {
        int tops = block[66 + run / 4] >> run % 4 * 2;
        put_run(rows, index, run, block[2 + 2 * run] | (tops & 1) << 8,
                block[3 + 2 * run] | (tops & 2) << 7, block[74 + run]);
    }
}

/* IQ1's weights are -1, 0 or 1, shifted by an eighth. The sign is the shift's.
 *
 * The scale, 32 entries, and for each 32 a half-word: four top triples, the scale, the sign. */
void pln_unpack_iq1_s(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    put_block_scale(rows, index, load(block, 2));
    for (size_t run = 0; run < RUNS; run++) {
        uint32_t rest = load(block + 34 + run / 4 * 2, 2);
        uint32_t entry = block[2 + run] | (rest >> run % 4 * 3 & 7) << 8;
        put_scale(rows, index, 8, run / 4, rest >> 12 & 7);
        put_run(rows, index, run, entry | rest >> 15 << 11, 0, 0);
    }
}

/* 32 entries, a nibble for each with its top triple and sign, and four half-words, each with four
 * scales and a nibble of the block's scale. */
void pln_unpack_iq1_m(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    uint32_t half = 0;
    for (size_t i = 0; i < 4; i++) {
        uint32_t scales = load(block + 48 + 2 * i, 2);
        half |= scales >> 12 << 4 * i;
        for (size_t j = 0; j < 4; j++)
            put_scale(rows, index, 16, 4 * i + j, scales >> 3 * j & 7);
    }
    put_block_scale(rows, index, half);
    for (size_t run = 0; run < RUNS; run++) {
        int rest = block[32 + run / 2] >> run % 2 * 4;
        put_run(rows, index, run, block[run] | (rest & 15) << 8, 0, 0);
    }
}

/* A ternary block's one scale serves both of its groups. */
static void put_ternary_scale(const pln_weight_rows *rows, size_t index, const uint8_t *scale) {
    for (size_t group = 0; group < 2; group++)
        memcpy((char *)rows->scales + 2 * (2 * index + group), scale, 2);
}

static uint32_t from_base_three(const uint8_t d[4]) {
    return d[0] + 3U * d[1] + 9U * d[2] + 27U * d[3];
}

/* Three arrays of bytes, then the scale. A byte is a fraction in base 3, of five digits or four. */
void pln_unpack_tq1_0(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    static const int widths[] = {32, 16, 4}, depths[] = {5, 5, 4};
    uint8_t digits[PLN_BLOCK_COLUMNS], *digit = digits;
    for (int array = 0; array < 3; block += widths[array++])
        for (int place = 0, power = 1; place < depths[array]; place++, power *= 3)
            for (int i = 0; i < widths[array]; i++)
                *digit++ = (uint8_t)((block[i] * power & 255) * 3 >> 8);
    for (size_t run = 0; run < RUNS; run++)
        put_run(rows, index, run, from_base_three(digits + 8 * run),
                from_base_three(digits + 8 * run + 4), 0);
    put_ternary_scale(rows, index, block);
}

/* 64 bytes of pairs, in Q2_K's order, then the scale. They stay codes of two bits. */
void pln_unpack_tq2_0(const uint8_t *block, const pln_weight_rows *rows, size_t index) {
    uint8_t *codes = (uint8_t *)rows->codes + index * PLN_BLOCK_COLUMNS / 4;
    memset(codes, 0, PLN_BLOCK_COLUMNS / 4);
    for (int i = 0; i < PLN_BLOCK_COLUMNS; i++)
        codes[i / 4] |= (block[i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3) << i % 4 * 2;
    put_ternary_scale(rows, index, block + 64);
}
