/* Quantised tiles as floats, for `exact` and for codes that are floats themselves. */
#ifndef PLANISH_CPU_INNER_DEQUANTIZE_H
#define PLANISH_CPU_INNER_DEQUANTIZE_H

#include "backends/cpu/inner/unpack.h"

/* Four columns of one vector of rows. */
PLN_INLINE void dequantize_quad(words codes, bool is_e4m3, float offset, floats scale, floats bias,
                                float *target) {
    PLN_UNROLL
    for (int i = 0; i < 4; i++) {
        words bytes = codes >> 8 * i & 0xff;
        floats code = is_e4m3 ? e4m3_to_floats(bytes) : to_floats((ints)bytes) + offset;
        store(target + i * PLN_TILE_ROWS, fused_multiply_add(scale, code, bias));
    }
}

static void dequantize(const pln_weight *weight, const uint8_t *tile, int64_t column,
                       float *panel) {
    enum { PANEL_CHUNKS = PLN_PANEL_COLUMNS / PLN_CHUNK_COLUMNS };
    const pln_encoding *encoding = &weight->encoding;
    int inside = (int)(column % PLN_SPAN_COLUMNS), first_chunk = inside / PLN_CHUNK_COLUMNS;
    const uint8_t *data =
        tile + column / PLN_SPAN_COLUMNS * pln_span_of(encoding, PLN_SPAN_COLUMNS).bytes;
    pln_span_layout span = pln_span_of(encoding, weight->columns - (column - inside));
    int chunks = (int)pln_min(span.chunks - first_chunk, PANEL_CHUNKS);

    span_factors factors;
    code_format format = format_of(encoding, false);
    prefetch_ahead(&format, data, span.codes);
    load_factors(encoding, &span, data, &factors);
    words quads[PANEL_CHUNKS * PLN_CHUNK_QUADS][TILE_VECTORS];
    expanded_span room;
    const uint8_t *codes = open_chunks(encoding, &span, data, first_chunk, chunks, &room);
    unpack_chunks(encoding, &format, codes, chunks, quads);

    int shift = __builtin_ctz((unsigned)encoding->group);
    bool is_e4m3 = encoding->code == PLN_CODE_E4M3;
    for (int quad = 0; quad < chunks * PLN_CHUNK_QUADS; quad++) {
        int group = (inside + quad * 4) >> shift;
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            floats scale = factors.scales[group][vector];
            floats bias = pln_has_offsets(encoding) ? factors.biases[group][vector] : splat(0);
            float *target = panel + quad * 4 * PLN_TILE_ROWS + vector * LANES;
            if (is_e4m3)
                dequantize_quad(quads[quad][vector], true, 0, scale, bias, target);
            else
                dequantize_quad(quads[quad][vector], false, format.offset, scale, bias, target);
        }
    }
}

/* Byte `i` of each word, unless it is NaN. Its bits, moved down, are a float 2^120 times smaller.
 */
PLN_INLINE floats finite_e4m3(words quad, int i) {
    return (floats)((words)((ints)(quad << (24 - 8 * i)) >> 4) & 0x87f00000) * 0x1p120f;
}

typedef struct e4m3_sums {
    floats sums[TILE_VECTORS];
    words carries[TILE_VECTORS]; /* the top bit of a byte is set once a NaN has been there */
} e4m3_sums;

PLN_INLINE void add_e4m3_quad(e4m3_sums *row, const uint8_t *line, const floats *scales,
                              const floats *biases, const float *x) {
    PLN_UNROLL
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        words quad = load_words(line + vector * LANES * 4);
        row->carries[vector] |= (quad & 0x7f7f7f7f) + 0x01010101;
        PLN_UNROLL
        for (int i = 0; i < 4; i++) {
            floats weights =
                fused_multiply_add(scales[vector], finite_e4m3(quad, i), biases[vector]);
            row->sums[vector] = multiply_add(splat(x[i]), weights, row->sums[vector]);
        }
    }
}

static void stream_e4m3(const pln_weight *weight, const uint8_t *data, const float *x,
                        bool bypasses_cache, float *sums) {
    const pln_encoding *encoding = &weight->encoding;
    code_format format = {.bypasses_cache = bypasses_cache};
    int shift = __builtin_ctz((unsigned)encoding->group);
    span_factors factors;
    memset(factors.biases, 0, sizeof factors.biases);
    e4m3_sums row = {0};
    for (int64_t first = 0; first < weight->columns; first += PLN_SPAN_COLUMNS) {
        pln_span_layout span = pln_span_of(encoding, weight->columns - first);
        prefetch_ahead(&format, data, span.codes);
        load_factors(encoding, &span, data, &factors);
        int columns = (int)pln_min(weight->columns - first, PLN_SPAN_COLUMNS);
        for (int column = 0; column < columns; column += 4) {
            const uint8_t *line = data + span.codes + column / 4 * PLN_LINE_BYTES;
            prefetch_ahead(&format, line, PLN_LINE_BYTES);
            add_e4m3_quad(&row, line, factors.scales[column >> shift],
                          factors.biases[column >> shift], x + first + column);
        }
        data += span.bytes;
    }
    PLN_UNROLL
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        ints is_finite = (row.carries[vector] & 0x80808080) == 0;
        store(sums + vector * LANES, choose(is_finite, row.sums[vector], splat(NAN)));
    }
}

#endif
