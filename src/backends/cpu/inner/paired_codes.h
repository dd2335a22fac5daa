/* Codes as bf16, which holds them exactly: a quantised tile's as pairs of columns, without their
 * scales, and an input's with their chunk's power of two. */
#ifndef PLANISH_CPU_INNER_PAIRED_CODES_H
#define PLANISH_CPU_INNER_PAIRED_CODES_H

#include "backends/cpu/inner/avx512.h"

#include "backends/cpu/inner/unpack.h"

enum { SPAN_PAIRS = PLN_SPAN_COLUMNS / 2, TABLE_VECTORS = 2 };

/* A whole span of a tile, ready to multiply. */
typedef struct paired_span {
    span_factors factors;
    words pairs[TILE_VECTORS][SPAN_PAIRS];
    words table[TABLE_VECTORS]; /* the value of each code of up to 6 bits */
    code_format format;
    pln_span_layout layout;
    bool has_bias;
} paired_span;

PLN_INLINE words widen_chunk(const pln_int8_span *span, int chunk) {
    const int8_t *codes = span->codes + chunk * PLN_CHUNK_COLUMNS;
    float power = span->zeros[chunk] / ROUNDER;
    return high_halves((words)(to_floats(load_signed_bytes(codes)) * power),
                       (words)(to_floats(load_signed_bytes(codes + LANES)) * power));
}

static void begin_pairing(paired_span *span, const pln_encoding *encoding) {
    float values[TABLE_VECTORS][2 * LANES];
    for (int q = 0; q < TABLE_VECTORS * 2 * LANES; q++)
        values[q / (2 * LANES)][q % (2 * LANES)] =
            (float)(table_use_of(encoding) ? encoding->table[q % 16] : q - encoding->zero_point);
    for (int i = 0; i < TABLE_VECTORS; i++)
        span->table[i] = high_halves(load_words(values[i]), load_words(values[i] + LANES));
    span->format = format_of(encoding, false);
    span->layout = pln_span_of(encoding, PLN_SPAN_COLUMNS);
    span->has_bias = pln_has_offsets(encoding);
    if (!span->has_bias)
        memset(span->factors.biases, 0, (size_t)span->layout.groups * sizeof *span->factors.biases);
}

/* The first or the second pair of a quad. */
PLN_INLINE words pair_of(words quad, int pair, const words table[TABLE_VECTORS], float offset,
                         int bits) {
    if (bits == 8) {
        floats even = to_floats((ints)(quad >> 16 * pair & 255)) + offset;
        floats odd = to_floats((ints)(quad >> (16 * pair + 8) & 255)) + offset;
        return (words)even >> 16 | (words)odd;
    }
    /* Each code goes to the low byte of a half. The permutes ignore the high one. */
    words places = lane_numbers() % 4 * 0x40004 + 0x10000 + (uint32_t)pair * 0x20002;
    __m512i codes = _mm512_shuffle_epi8((__m512i)quad, (__m512i)places);
    if (bits == 6)
        return (words)_mm512_permutex2var_epi16((__m512i)table[0], codes, (__m512i)table[1]);
    return (words)_mm512_permutexvar_epi16(codes, (__m512i)table[0]);
}

PLN_INLINE void pair_codes_as(paired_span *span, const uint8_t *chunk, int bits) {
    words table[TABLE_VECTORS] = {span->table[0], span->table[1]};
    float offset = span->format.offset;
    for (int i = 0; i < PLN_SPAN_CHUNKS; i++, chunk += bits * PLN_LINE_BYTES) {
        prefetch_lines(chunk, bits * PLN_LINE_BYTES, false);
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            words *restrict pairs = span->pairs[vector] + i * 2 * PLN_CHUNK_QUADS;
            PLN_UNROLL
            for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++) {
                words codes = unpack_quad(&span->format, chunk, vector, quad, bits, NO_TABLE);
                pairs[2 * quad] = pair_of(codes, 0, table, offset, bits);
                pairs[2 * quad + 1] = pair_of(codes, 1, table, offset, bits);
            }
        }
    }
}

/* Apart from its caller, so that `room` is off the stack during the product. */
static __attribute__((noinline)) void pair_span(paired_span *span, const pln_encoding *encoding,
                                                const uint8_t *data) {
    expanded_span room;
    prefetch_lines(data, pln_is_codebook(encoding->code) ? span->layout.bytes : span->layout.codes,
                   false);
    load_factors(encoding, &span->layout, data, &span->factors);
    const uint8_t *codes = open_chunks(encoding, &span->layout, data, 0, PLN_SPAN_CHUNKS, &room);
#define PAIR_CODES(constant_bits) pair_codes_as(span, codes, constant_bits)
    PLN_FOR_BITS(encoding->bits, PAIR_CODES)
}

#endif
