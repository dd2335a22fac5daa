/* Quantised tiles as floats. */
#ifndef PLANISH_CPU_INNER_DEQUANTIZE_H
#define PLANISH_CPU_INNER_DEQUANTIZE_H

#include "backends/cpu/inner/unpack.h"

/* Four columns of one strip. */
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
    pln_span span = pln_span_of(encoding, weight->columns - (column - inside));
    int chunks = (int)pln_least(span.chunks - first_chunk, PANEL_CHUNKS);

    span_factors factors;
    code_format format = format_of(encoding, false);
    prefetch_ahead(&format, data, span.codes);
    load_factors(encoding, &span, data, &factors);
    words quads[PANEL_CHUNKS * PLN_CHUNK_QUADS][STRIPS];
    unpack_chunks(encoding, &format,
                  data + span.codes + first_chunk * encoding->bits * PLN_LINE_BYTES, chunks, quads);

    int shift = __builtin_ctz((unsigned)encoding->group);
    bool is_e4m3 = encoding->code == PLN_CODE_E4M3;
    for (int quad = 0; quad < chunks * PLN_CHUNK_QUADS; quad++) {
        int group = (inside + quad * 4) >> shift;
        for (int strip = 0; strip < STRIPS; strip++) {
            floats scale = factors.scales[group][strip];
            floats bias = encoding->has_bias ? factors.biases[group][strip] : splat(0);
            float *target = panel + quad * 4 * PLN_TILE_ROWS + strip * LANES;
            if (is_e4m3)
                dequantize_quad(quads[quad][strip], true, 0, scale, bias, target);
            else
                dequantize_quad(quads[quad][strip], false, format.offset, scale, bias, target);
        }
    }
}

#endif
