/* Products of int8 inputs and quantised tiles. A step is a chunk, or half of one with groups of
 * 16: the longest run of columns in which neither scale changes, and so sums stay integers.
 *
 * A lone row streams the tile straight through registers. Many rows share a span that is unpacked
 * once. Both add the same terms in the same order, so a row's bits do not depend on which ran. */
#ifndef PLANISH_CPU_INNER_INT8_PRODUCT_H
#define PLANISH_CPU_INNER_INT8_PRODUCT_H

#include "backends/cpu/inner/unpack.h"
#include "core/half.h"

/* Merged into their caller, the two kernels would crowd each other out of the registers. */
#define APART static __attribute__((noinline))

enum { MOST_STREAMED_ROWS = 2, STREAMED_STRIPS = STRIPS < 4 ? STRIPS : 4 };

/* NaN and infinities spread through the scale. */
static void quantize(const float values[PLN_SPAN_COLUMNS], pln_int8_span *span) {
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++) {
        ints magnitudes = {0};
        for (int i = 0; i < PLN_CHUNK_COLUMNS; i += LANES) {
            ints bits = (ints)load(values + chunk * PLN_CHUNK_COLUMNS + i);
            magnitudes = larger_ints(magnitudes, bits & 0x7fffffff);
        }
        span->scales[chunk] = pln_f32_from_bits((uint32_t)largest_lane(magnitudes)) / 127;
    }
    for (int group = 0; group < PLN_SPAN_GROUPS; group++) {
        float scale = span->scales[group / 2], inverse = scale > 1e-37f ? 1 / scale : 0;
        floats total = {0};
        for (int i = 0; i < PLN_SMALLEST_GROUP; i += LANES) {
            int at = group * PLN_SMALLEST_GROUP + i;
            floats shifted = load(values + at) * inverse + ROUNDER;
            store_bytes(span->codes + at, (ints)((words)shifted - ROUNDER_BITS));
            total += shifted - ROUNDER;
        }
        span->sums[PLN_SPAN_GROUPS + group] = sum_of_lanes(total) * scale;
    }
    for (int i = PLN_SPAN_GROUPS - 1; i > 0; i--)
        span->sums[i] = span->sums[2 * i] + span->sums[2 * i + 1];
}

/* One span of the tile, ready to multiply. */
typedef struct open_span {
    span_factors factors;
    code_format format;
    pln_span span;
    const uint8_t *codes;
    int group_shift;
    int biased_groups; /* 0 if every bias is zero */
} open_span;

PLN_INLINE code_range range_of(int bits, bool has_table) {
    return has_table || bits == 8 ? WIDE : bits > 4 ? MEDIUM : NARROW;
}

/* Passed by value, apart from the sums, so that every compiler sees its constants. */
typedef struct extent {
    int rows, strips, first_strip;
} extent;

/* The sums of a few rows by a few strips, in registers. */
typedef struct patch {
    floats sums[INT8_ROWS][STREAMED_STRIPS];
    ints partials[INT8_ROWS][STREAMED_STRIPS];
} patch;

/* Runs the next statement for each row r and strip s. */
// clang-format off
#define FOR_PATCH(e)                                      \
    PLN_UNROLL for (int r = 0; r < (e).rows; r++)         \
        PLN_UNROLL for (int s = 0; s < (e).strips; s++)
// clang-format on

PLN_INLINE void begin_patch(patch *p, extent e, const float *sums, int64_t stride) {
    FOR_PATCH(e) {
        p->sums[r][s] = load(sums + r * stride + (e.first_strip + s) * LANES);
    }
}

PLN_INLINE void begin_step(patch *p, extent e) {
    FOR_PATCH(e) {
        p->partials[r][s] = (ints){0};
    }
}

PLN_INLINE void end_step(patch *p, extent e, code_range range, const open_span *open,
                         const pln_int8_span *x, int column) {
    const floats *scales = open->factors.scales[column >> open->group_shift] + e.first_strip;
    FOR_PATCH(e) {
        floats scale = scales[s] * x[r].scales[(unsigned)column / PLN_CHUNK_COLUMNS];
        floats total = to_floats(dot_total(range, p->partials[r][s]));
        p->sums[r][s] = multiply_add(total, scale, p->sums[r][s]);
    }
    begin_step(p, e);
}

PLN_INLINE void end_patch(patch *p, extent e, const open_span *open, const pln_int8_span *x,
                          float *sums, int64_t stride) {
    int first_sum = PLN_SPAN_COLUMNS >> open->group_shift;
    for (int group = 0; group < open->biased_groups; group++) {
        const floats *biases = open->factors.biases[group] + e.first_strip;
        FOR_PATCH(e) {
            floats total = splat(x[r].sums[first_sum + group]);
            p->sums[r][s] = multiply_add(biases[s], total, p->sums[r][s]);
        }
    }
    FOR_PATCH(e) {
        store(sums + r * stride + (e.first_strip + s) * LANES, p->sums[r][s]);
    }
}

PLN_INLINE void stream_as(const open_span *open, const pln_int8_span *x, float *sums, int bits,
                          bool has_table) {
    code_range range = range_of(bits, has_table);
    bool has_half_steps = 1 << open->group_shift < PLN_CHUNK_COLUMNS;
    for (int first = 0; first < STRIPS; first += STREAMED_STRIPS) {
        patch p;
        extent e = {1, STREAMED_STRIPS, first};
        begin_patch(&p, e, sums, 0);
        for (int i = 0; i < open->span.chunks; i++) {
            const uint8_t *chunk = open->codes + i * bits * PLN_LINE_BYTES;
            int column = i * PLN_CHUNK_COLUMNS;
            begin_step(&p, e);
            PLN_UNROLL
            for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++) {
                if (quad < bits)
                    prefetch_ahead(chunk + quad * PLN_LINE_BYTES, PLN_LINE_BYTES);
                if (quad == PLN_CHUNK_QUADS / 2 && has_half_steps)
                    end_step(&p, e, range, open, x, column);
                words four = splat_word(x->codes + column + quad * 4);
                FOR_PATCH(e) {
                    words codes =
                        unpack_quad(&open->format, chunk, first + s, quad, bits, has_table);
                    p.partials[r][s] = dot(range, p.partials[r][s], codes, four);
                }
            }
            end_step(&p, e, range, open, x, column + PLN_SMALLEST_GROUP);
        }
        end_patch(&p, e, open, x, sums, 0);
    }
}

APART void stream_span(const pln_encoding *encoding, const open_span *open, const pln_int8_span *x,
                       float *sums) {
#define STREAM(constant_bits) stream_as(open, x, sums, constant_bits, false)
    if (encoding->code == PLN_CODE_TABLE) {
        stream_as(open, x, sums, 4, true);
    } else {
        PLN_FOR_BITS(encoding->bits, STREAM)
    }
}

/* Two strips by `rows` rows. */
PLN_INLINE void multiply_unpacked(code_range range, const open_span *open, words (*quads)[STRIPS],
                                  const pln_int8_span *x, float *sums, int64_t stride, int strip,
                                  int rows) {
    enum { HALF_QUADS = PLN_CHUNK_QUADS / 2 };
    bool has_half_steps = 1 << open->group_shift < PLN_CHUNK_COLUMNS;
    patch p;
    extent e = {rows, 2, strip};
    begin_patch(&p, e, sums, stride);
    for (int i = 0; i < open->span.chunks; i++) {
        int column = i * PLN_CHUNK_COLUMNS;
        begin_step(&p, e);
        PLN_UNROLL
        for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++) {
            if (quad == HALF_QUADS && has_half_steps)
                end_step(&p, e, range, open, x, column);
            const words *codes = quads[i * PLN_CHUNK_QUADS + quad] + strip;
            FOR_PATCH(e) {
                words four = splat_word(x[r].codes + column + quad * 4);
                p.partials[r][s] = dot(range, p.partials[r][s], codes[s], four);
            }
        }
        end_step(&p, e, range, open, x, column + PLN_SMALLEST_GROUP);
    }
    end_patch(&p, e, open, x, sums, stride);
}

/* Takes rows from `row` on, `rows` at a time, and returns the first that is left over. */
PLN_INLINE int64_t share_among(code_range range, const open_span *open, words (*quads)[STRIPS],
                               const pln_int8_span *x, const pln_block *sums, int64_t row,
                               int rows) {
    for (; row + rows <= sums->rows; row += rows) {
        for (int strip = 0; strip < STRIPS; strip += 2) {
            multiply_unpacked(range, open, quads, x + row, sums->values + row * sums->stride,
                              sums->stride, strip, rows);
        }
    }
    return row;
}

PLN_INLINE int64_t share_as(code_range range, const open_span *open, words (*quads)[STRIPS],
                            const pln_int8_span *x, const pln_block *sums) {
    int64_t row = share_among(range, open, quads, x, sums, 0, INT8_ROWS);
    return share_among(range, open, quads, x, sums, row, 2);
}

/* Returns how many rows it took. */
APART int64_t share_span(const pln_encoding *encoding, const open_span *open,
                         const pln_int8_span *x, const pln_block *sums) {
    words quads[SPAN_QUADS][STRIPS];
    unpack_chunks(encoding, &open->format, open->codes, open->span.chunks, quads);
    code_range range =
        DOT_HAS_RANGES ? range_of(encoding->bits, encoding->code == PLN_CODE_TABLE) : WIDE;
    if (range == NARROW)
        return share_as(NARROW, open, quads, x, sums);
    if (range == MEDIUM)
        return share_as(MEDIUM, open, quads, x, sums);
    return share_as(WIDE, open, quads, x, sums);
}

/* Makes the biases take in the codes' offset, so that an element is scale * byte + bias. */
static void fold_offset(open_span *open, bool has_bias) {
    floats offset = splat(open->format.offset);
    for (int group = 0; group < open->span.groups; group++) {
        floats *scales = open->factors.scales[group], *biases = open->factors.biases[group];
        PLN_UNROLL
        for (int strip = 0; strip < STRIPS; strip++)
            biases[strip] =
                multiply_add(scales[strip], offset, has_bias ? biases[strip] : splat(0));
    }
}

static void multiply_span(const pln_encoding *encoding, open_span *open, const uint8_t *data,
                          const pln_int8_span *x, const pln_block *sums) {
    load_factors(encoding, &open->span, data, &open->factors);
    if (open->format.offset != 0)
        fold_offset(open, encoding->has_bias);
    open->biased_groups = encoding->has_bias || open->format.offset != 0 ? open->span.groups : 0;
    open->codes = data + open->span.codes;
    int64_t row = sums->rows > MOST_STREAMED_ROWS ? share_span(encoding, open, x, sums) : 0;
    for (; row < sums->rows; row++)
        stream_span(encoding, open, x + row, sums->values + row * sums->stride);
}

static void multiply_int8(const pln_int8_product *product) {
    const pln_encoding *encoding = &product->weight->encoding;
    int64_t columns = product->weight->columns;
    pln_span whole = pln_span_of(encoding, PLN_SPAN_COLUMNS);
    pln_span rest = pln_span_of(encoding, columns % PLN_SPAN_COLUMNS);
    open_span open;
    open.format = format_of(encoding, SIGNED_BYTES);
    open.group_shift = __builtin_ctz((unsigned)encoding->group);
    const uint8_t *data = product->tiles;
    pln_block sums = product->sums;
    for (int64_t tile = 0; tile < sums.columns / PLN_TILE_ROWS; tile++) {
        for (int64_t i = 0; i * PLN_SPAN_COLUMNS < columns; i++) {
            open.span = (i + 1) * PLN_SPAN_COLUMNS <= columns ? whole : rest;
            multiply_span(encoding, &open, data, product->x + i * product->span_stride, &sums);
            data += open.span.bytes;
        }
        sums.values += PLN_TILE_ROWS;
    }
}

#endif
