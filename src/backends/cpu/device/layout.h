/* How a packed weight lies in memory.
 *
 * Rows are interleaved in tiles of PLN_TILE_ROWS, so that a vector's lanes belong to different
 * outputs and a product never sums across lanes. A dense tile is [columns, PLN_TILE_ROWS].
 *
 * A quantised tile is a run of spans of PLN_SPAN_COLUMNS. A span has its scales and biases as the
 * file stored them, each [groups, PLN_TILE_ROWS], and then its codes in chunks of
 * PLN_CHUNK_COLUMNS. A chunk is `bits` lines, and a line has one 32-bit word for each row. Four
 * neighbouring columns are a quad, with one column in each byte of the word, as dot-product
 * instructions want. A code is split into a low plane of 2, 4 or 8 bits and a high plane of the
 * rest; a plane of p bits takes p lines, each holding 8 / p quads.
 *
 * Odd scales take a nibble, so a byte has two groups'. A codebook's span has, in place of chunks,
 * a string of bits for each of a run's indices, which goes on from one line to the next; and then a
 * line of signs for each chunk, where pln_sign_bit says. */
#ifndef PLANISH_CPU_LAYOUT_H
#define PLANISH_CPU_LAYOUT_H

#include "backends/cpu/device/sizes.h"
#include "core/encoding.h"

enum {
    PLN_TILE_ROWS = 32,
    PLN_LINE_BYTES = PLN_TILE_ROWS * 4,
    PLN_CHUNK_COLUMNS = 32,
    PLN_CHUNK_QUADS = PLN_CHUNK_COLUMNS / 4,
    PLN_SPAN_COLUMNS = PLN_BLOCK_COLUMNS,
    PLN_SPAN_CHUNKS = PLN_SPAN_COLUMNS / PLN_CHUNK_COLUMNS,
    PLN_SPAN_RUNS = PLN_SPAN_COLUMNS / PLN_RUN_COLUMNS,
    PLN_SMALLEST_GROUP = 16,
    PLN_SPAN_GROUPS = PLN_SPAN_COLUMNS / PLN_SMALLEST_GROUP,
};

/* One span's counts, and the offsets of its arrays. The factor of a block or a row comes first,
 * and zero points take the place of biases. */
typedef struct pln_span_layout {
    int chunks, groups;
    int block_biases, scales, biases, codes, bytes;
} pln_span_layout;

static inline int pln_low_plane_bits(int bits) {
    return bits == 8 ? 8 : bits >= 4 ? 4 : 2;
}

/* The digits for every index of a codebook, each in the nibble that a line has for its column. */
const uint32_t *pln_cpu_codebook(pln_code code);

/* A shift by 3 - run brings the signs of a chunk's run to the top bits of their codes' nibbles. */
static inline int pln_sign_bit(int run, int column) {
    return column % 4 * 8 + column / 4 * 4 + run;
}

/* The span that starts where `columns_left` of the row remain. */
static inline pln_span_layout pln_span_of(const pln_encoding *encoding, int64_t columns_left) {
    pln_scale_type type = encoding->scale_type;
    bool is_half = type == PLN_SCALE_F16 || type == PLN_SCALE_BF16;
    int scale_bytes = PLN_TILE_ROWS * (type == PLN_SCALE_F32 ? 4 : is_half ? 2 : 1);
    int bias_bytes = encoding->has_zero_points ? PLN_TILE_ROWS : encoding->has_bias * scale_bytes;
    int block_bytes = PLN_TILE_ROWS * (type == PLN_SCALE_E4M3_BY_ROW ? 4
                                       : pln_has_block_scales(type)  ? 2
                                                                     : 0);
    pln_span_layout span;
    span.chunks = (int)pln_ceil_div(pln_min(columns_left, PLN_SPAN_COLUMNS), PLN_CHUNK_COLUMNS);
    span.groups = span.chunks * PLN_CHUNK_COLUMNS >> __builtin_ctz((unsigned)encoding->group);
    span.block_biases = block_bytes;
    span.scales = block_bytes * (1 + encoding->has_bias);
    span.biases = span.scales + span.groups * scale_bytes / (type == PLN_SCALE_ODD ? 2 : 1);
    span.codes = (int)pln_round_up(span.biases + span.groups * bias_bytes, 64);
    int lines = pln_is_codebook(encoding->code) ? pln_run_bits(pln_codebook_of(encoding->code))
                                                : span.chunks * encoding->bits;
    span.bytes = span.codes + lines * PLN_LINE_BYTES;
    return span;
}

static inline int64_t pln_tile_bytes(const pln_weight *weight) {
    const pln_encoding *encoding = &weight->encoding;
    if (encoding->dense)
        return weight->columns * PLN_TILE_ROWS * pln_element_bytes(encoding->dense);
    return weight->columns / PLN_SPAN_COLUMNS * pln_span_of(encoding, PLN_SPAN_COLUMNS).bytes +
           pln_span_of(encoding, weight->columns % PLN_SPAN_COLUMNS).bytes *
               (weight->columns % PLN_SPAN_COLUMNS != 0);
}

static inline const uint8_t *pln_tile_at(const pln_buffer *packed, int64_t tile) {
    return (const uint8_t *)pln_pointer(packed->address) + tile * pln_tile_bytes(packed->weight);
}

#endif
