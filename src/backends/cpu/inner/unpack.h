/* Reading the quantised tiles of layout.h. Each vector holds LANES of a tile's rows. */
#ifndef PLANISH_CPU_INNER_UNPACK_H
#define PLANISH_CPU_INNER_UNPACK_H

#include <math.h>

#include "backends/cpu/inner/codebook.h"

enum { SPAN_QUADS = PLN_SPAN_CHUNKS * PLN_CHUNK_QUADS };

/* A span's scales and biases, as floats. */
typedef struct span_factors {
    floats scales[PLN_SPAN_GROUPS][TILE_VECTORS], biases[PLN_SPAN_GROUPS][TILE_VECTORS];
} span_factors;

/* How stored codes become bytes. */
typedef struct code_format {
    uint8_t table[16];
    uint32_t flip; /* turns 8-bit codes signed */
    float offset;  /* a byte plus this is code(q) */
    bool bypasses_cache;
} code_format;

/* Whether codes go through the table, and if so whether they were expanded from a codebook's. */
typedef enum table_use { NO_TABLE, TABLE, EXPANDED } table_use;

static inline table_use table_use_of(const pln_encoding *encoding) {
    return pln_is_codebook(encoding->code)    ? EXPANDED
           : encoding->code == PLN_CODE_TABLE ? TABLE
                                              : NO_TABLE;
}

static inline code_format format_of(const pln_encoding *encoding, bool is_signed) {
    code_format format = {.offset = (float)-encoding->zero_point};
    if (table_use_of(encoding)) {
        /* A codebook's values are small enough to be positive as signed bytes too. */
        int raised = pln_is_codebook(encoding->code) ? 64 : is_signed ? 0 : 128;
        format.offset = (float)-raised;
        for (int i = 0; i < 16; i++)
            format.table[i] = (uint8_t)(encoding->table[i] + raised);
    } else if (encoding->bits == 8 && is_signed) {
        format.flip = 0x80808080;
        format.offset += 128;
    }
    return format;
}

PLN_INLINE words load_plane(const uint8_t *plane, int bits, int quad) {
    words line = load_words(plane + quad * bits / 8 * PLN_LINE_BYTES);
    return line >> (quad * bits % 8) & ((1U << bits) - 1) * 0x01010101;
}

PLN_INLINE words unpack_quad(const code_format *format, const uint8_t *chunk, int vector, int quad,
                             int bits, table_use table) {
    int low = pln_low_plane_bits(bits);
    const uint8_t *lanes = chunk + vector * LANES * 4;
    words codes = load_plane(lanes, low, quad);
    if (bits > low)
        codes |= load_plane(lanes + low * PLN_LINE_BYTES, bits - low, quad) << low;
    if (table)
        return look_up(format->table, codes);
    return bits == 8 && SIGNED_BYTES ? codes ^ format->flip : codes;
}

PLN_INLINE void prefetch_lines(const uint8_t *data, int size, bool bypasses_cache) {
    _Pragma("GCC unroll 16") for (int line = 0; line < size; line += 64)
        pln_prefetch(data, PLN_PREFETCH_BYTES + line, bypasses_cache);
}

PLN_INLINE void prefetch_ahead(const code_format *format, const uint8_t *data, int size) {
    if (format->bypasses_cache)
        prefetch_lines(data, size, true);
    else
        prefetch_lines(data, size, false);
}

/* Where a span's chunk is: in the tile, or else in `room`, with the rest of the `chunks`. */
static inline const uint8_t *open_chunks(const pln_encoding *encoding, const pln_span_layout *span,
                                         const uint8_t *data, int first, int chunks,
                                         expanded_span *room) {
    const uint8_t *codes = data + span->codes;
    if (pln_is_codebook(encoding->code)) {
        expand_span(encoding->code, codes, first, chunks, room);
        codes = (const uint8_t *)room->lines;
    }
    return codes + first * encoding->bits * PLN_LINE_BYTES;
}

PLN_INLINE void unpack_as(const code_format *format, const uint8_t *chunk, int chunks,
                          words (*quads)[TILE_VECTORS], int bits, table_use table) {
    for (; chunks > 0; chunks--, chunk += bits * PLN_LINE_BYTES, quads += PLN_CHUNK_QUADS) {
        if (table != EXPANDED)
            prefetch_ahead(format, chunk, bits * PLN_LINE_BYTES);
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            PLN_UNROLL
            for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++)
                quads[quad][vector] = unpack_quad(format, chunk, vector, quad, bits, table);
        }
    }
}

static inline void unpack_chunks(const pln_encoding *encoding, const code_format *format,
                                 const uint8_t *first, int chunks, words (*quads)[TILE_VECTORS]) {
#define UNPACK(constant_bits) unpack_as(format, first, chunks, quads, constant_bits, NO_TABLE)
    if (table_use_of(encoding)) {
        unpack_as(format, first, chunks, quads, 4, table_use_of(encoding));
    } else {
        PLN_FOR_BITS(encoding->bits, UNPACK)
    }
}

PLN_INLINE floats e4m3_to_floats(words bytes) {
    ints rest = (ints)(bytes & 0x7f);
    floats normal = (floats)((rest << 20) + ((127 - 7) << 23));
    floats magnitude = choose(rest < 8, to_floats(rest) * 0x1p-9f, normal);
    return (floats)((words)choose(rest == 0x7f, splat(NAN), magnitude) | (bytes & 0x80) << 24);
}

PLN_INLINE floats e8m0_to_floats(words bytes) {
    /* The mantissa's top bit makes 2^-127 of the byte 0, and NaN of 255. */
    return (floats)(bytes << 23 | ((words)((bytes == 0) | (bytes == 255)) & 0x400000));
}

/* Vector `i` of a span's scales or biases. `block` has the factor of each row, if it has one. */
PLN_INLINE floats load_factor(pln_scale_type type, const uint8_t *array, const uint8_t *block,
                              int group, int vector) {
    int at = group * PLN_TILE_ROWS + vector * LANES;
    switch (type) {
    case PLN_SCALE_F32:
        return load(array + at * 4);
    case PLN_SCALE_F16:
        return load_f16(array + at * 2);
    case PLN_SCALE_BF16:
        return load_as(PLN_BF16, array + at * 2);
    case PLN_SCALE_E8M0:
        return e8m0_to_floats(load_bytes(array + at));
    case PLN_SCALE_E4M3:
        return e4m3_to_floats(load_bytes(array + at));
    case PLN_SCALE_E4M3_BY_ROW:
        return e4m3_to_floats(load_bytes(array + at)) * load(block + vector * LANES * 4);
    case PLN_SCALE_ODD: {
        words both = load_bytes(array + group / 2 * PLN_TILE_ROWS + vector * LANES);
        words odd = (group % 2 ? both >> 3 : both << 1 & 30) | 1;
        return to_floats((ints)odd) * load_f16(block + vector * LANES * 2);
    }
    default:
        return to_floats(load_signed_bytes(array + at)) * load_f16(block + vector * LANES * 2);
    }
}

/* target = array * factor, or just the array. */
PLN_INLINE void load_array(pln_scale_type type, const uint8_t *array, const uint8_t *block,
                           int groups, bool is_scaled, float factor,
                           floats (*target)[TILE_VECTORS]) {
    for (int group = 0; group < groups; group++) {
        PLN_UNROLL
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            floats value = load_factor(type, array, block, group, vector);
            target[group][vector] = is_scaled ? value * factor : value;
        }
    }
}

PLN_INLINE void load_factors_as(pln_scale_type type, const pln_encoding *encoding,
                                const pln_span_layout *span, const uint8_t *data,
                                span_factors *factors) {
    const uint8_t *scales = data + span->scales;
    if (encoding->multiplier == 1)
        load_array(type, scales, data, span->groups, false, 1, factors->scales);
    else
        load_array(type, scales, data, span->groups, true, encoding->multiplier, factors->scales);
    if (encoding->has_bias)
        load_array(type, data + span->biases, data + span->block_biases, span->groups, false, 1,
                   factors->biases);
}

static inline void load_zero_points(const uint8_t *array, int groups, span_factors *factors) {
    for (int group = 0; group < groups; group++) {
        PLN_UNROLL
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            words points = load_bytes(array + group * PLN_TILE_ROWS + vector * LANES);
            factors->biases[group][vector] =
                -factors->scales[group][vector] * to_floats((ints)points);
        }
    }
}

/* Leaves the biases alone if the encoding has neither those nor zero points. */
static inline void load_factors(const pln_encoding *encoding, const pln_span_layout *span,
                                const uint8_t *data, span_factors *factors) {
#define LOAD_FACTORS(type)                                                                         \
    case type:                                                                                     \
        load_factors_as(type, encoding, span, data, factors);                                      \
        break
    switch (encoding->scale_type) {
        LOAD_FACTORS(PLN_SCALE_F32);
        LOAD_FACTORS(PLN_SCALE_F16);
        LOAD_FACTORS(PLN_SCALE_BF16);
        LOAD_FACTORS(PLN_SCALE_E8M0);
        LOAD_FACTORS(PLN_SCALE_E4M3);
        LOAD_FACTORS(PLN_SCALE_ODD);
        LOAD_FACTORS(PLN_SCALE_E4M3_BY_ROW);
    default:
        load_factors_as(PLN_SCALE_TWO_LEVEL, encoding, span, data, factors);
    }
    if (encoding->has_zero_points)
        load_zero_points(data + span->biases, span->groups, factors);
}

#endif
