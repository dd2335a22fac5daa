/* Products of int8 inputs and quantised tiles. A step is a chunk, or half of one with groups of
 * 16: the longest run of columns in which neither scale changes, and so sums stay integers.
 *
 * A step's integer sum starts from the bits of the chunk's `zeros`, a float whose last place is
 * worth 2^-k. Read as a float again, it needs only a subtraction to be converted, scaled by 2^-k
 * and rid of the codes' zero point, which leaves the multipliers free for the dot products.
 *
 * A lone row streams the tile straight through registers. Many rows share a span that is unpacked
 * once. Both add the same terms in the same order, so a row's bits do not depend on which ran. */
#ifndef PLANISH_CPU_INNER_INT8_PRODUCT_H
#define PLANISH_CPU_INNER_INT8_PRODUCT_H

#include "backends/cpu/inner/unpack.h"

/* Merged into their caller, the two kernels would crowd each other out of the registers. */
#define APART static __attribute__((noinline))

enum {
    MOST_STREAMED_ROWS = 2,
    STREAMED_VECTORS = TILE_VECTORS < 4 ? TILE_VECTORS : 4,
    HALF_QUADS = PLN_CHUNK_QUADS / 2,
};

/* One span of the tile, ready to multiply. */
typedef struct open_span {
    span_factors factors;
    expanded_span room;
    code_format format;
    pln_span_layout span;
    const uint8_t *codes;
    int group_shift;
    bool has_bias;
} open_span;

/* A span's codes as bytes. */
typedef struct unpacked_span {
    words quads[SPAN_QUADS][TILE_VECTORS];
#if DOT_PAIRS_ROWS
    words octets[SPAN_QUADS][TILE_VECTORS];
#endif
} unpacked_span;

PLN_INLINE code_range range_of(int bits, table_use table) {
    return table == TABLE || bits == 8 ? WIDE : table == EXPANDED || bits > 4 ? MEDIUM : NARROW;
}

PLN_INLINE bool has_half_steps(const open_span *open) {
    return 1 << open->group_shift < PLN_CHUNK_COLUMNS;
}

/* Passed by value, apart from the sums, so that every compiler sees its constants. */
typedef struct extent {
    int rows, vectors, first_vector;
    code_range range;
    bool has_half_steps;
} extent;

/* The sums of a few rows by a few vectors, in registers. */
typedef struct microtile {
    floats sums[INT8_ROWS][STREAMED_VECTORS];
    ints partials[INT8_ROWS][STREAMED_VECTORS];
} microtile;

/* What the steps of a row that end at each half of each chunk subtract. */
typedef struct step_bases {
    float at[2][PLN_SPAN_CHUNKS];
} step_bases;

/* Runs the next statement for each row r and vector v. */
// clang-format off
#define FOR_MICROTILE(e)                                  \
    PLN_UNROLL for (int r = 0; r < (e).rows; r++)         \
        PLN_UNROLL for (int v = 0; v < (e).vectors; v++)
// clang-format on

/* Nothing here rounds. */
PLN_INLINE void find_bases(const pln_int8_span *x, float offset, int first_sum,
                           float *restrict bases) {
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++)
        bases[chunk] = x->zeros[chunk] - offset * x->sums[first_sum + chunk];
}

PLN_INLINE void begin_microtile(microtile *p, extent e, const open_span *open,
                                const pln_int8_span *x, step_bases *bases) {
    int last_sums = e.has_half_steps ? pln_sum_index(PLN_SPAN_GROUPS, 1) : PLN_SPAN_CHUNKS;
    for (int r = 0; r < e.rows; r++) {
        if (e.has_half_steps)
            find_bases(&x[r], open->format.offset, PLN_SPAN_GROUPS, bases[r].at[0]);
        find_bases(&x[r], open->format.offset, last_sums, bases[r].at[1]);
    }
    FOR_MICROTILE(e) {
        p->sums[r][v] = (floats){0};
    }
}

PLN_INLINE void begin_step(microtile *p, extent e, const pln_int8_span *x, int chunk) {
    FOR_MICROTILE(e) {
        p->partials[r][v] = dot_start(e.range, (ints)splat(x[r].zeros[chunk]));
    }
}

PLN_INLINE void end_step(microtile *p, extent e, const open_span *open, const pln_int8_span *x,
                         const step_bases *bases, int chunk, int half) {
    int group = (chunk * PLN_CHUNK_COLUMNS + half * PLN_SMALLEST_GROUP) >> open->group_shift;
    const floats *scales = open->factors.scales[group] + e.first_vector;
    FOR_MICROTILE(e) {
        ints total = dot_total(e.range, p->partials[r][v], (ints)splat(x[r].zeros[chunk]));
        p->sums[r][v] =
            multiply_add((floats)total - bases[r].at[half][chunk], scales[v], p->sums[r][v]);
    }
}

/* They are summed apart, because with few registers a microtile's sums live in memory. */
PLN_INLINE void add_biases(microtile *p, extent e, const open_span *open, const pln_int8_span *x) {
    floats totals[INT8_ROWS][STREAMED_VECTORS];
    FOR_MICROTILE(e) {
        totals[r][v] = (floats){0};
    }
    for (int group = 0; group < open->span.groups; group++) {
        const floats *biases = open->factors.biases[group] + e.first_vector;
        int at = e.has_half_steps ? pln_sum_index(PLN_SPAN_GROUPS, group)
                                  : (PLN_SPAN_COLUMNS >> open->group_shift) + group;
        FOR_MICROTILE(e) {
            totals[r][v] = multiply_add(biases[v], splat(x[r].sums[at]), totals[r][v]);
        }
    }
    FOR_MICROTILE(e) {
        p->sums[r][v] += totals[r][v];
    }
}

/* Adds the biases, brings the sums out of the span's unit, and adds the earlier spans'. */
PLN_INLINE void end_microtile(microtile *p, extent e, const open_span *open, const pln_int8_span *x,
                              const float *sums, int64_t stride) {
    if (open->has_bias)
        add_biases(p, e, open, x);
    FOR_MICROTILE(e) {
        floats earlier = load(sums + r * stride + (e.first_vector + v) * LANES);
        p->sums[r][v] = multiply_add(p->sums[r][v], splat(x[r].unit), earlier);
    }
}

/* Adds a row's outlier times one vector's weights, given the quad that holds them. */
PLN_INLINE floats add_outlier(const open_span *open, code_range range, const pln_int8_span *x,
                              words quad, int vector, floats sums) {
    uint32_t group = x->outlier_column >> open->group_shift;
    ints zero = (ints)splat(ROUNDER);
    ints bytes = dot_total(range, dot(range, dot_start(range, zero), quad, x->pick, 0), zero);
    floats weights =
        multiply_add((floats)bytes - (ROUNDER - open->format.offset),
                     open->factors.scales[group][vector], open->factors.biases[group][vector]);
    return multiply_add(weights, splat(x->outlier), sums);
}

PLN_INLINE void store_microtile(const microtile *p, extent e, float *sums, int64_t stride) {
    FOR_MICROTILE(e) {
        store(sums + r * stride + (e.first_vector + v) * LANES, p->sums[r][v]);
    }
}

PLN_INLINE void stream_as(const open_span *open, const pln_int8_span *x, float *sums, int bits,
                          table_use table) {
    for (int first = 0; first < TILE_VECTORS; first += STREAMED_VECTORS) {
        microtile p;
        step_bases bases;
        extent e = {1, STREAMED_VECTORS, first, range_of(bits, table), has_half_steps(open)};
        begin_microtile(&p, e, open, x, &bases);
        for (int i = 0; i < open->span.chunks; i++) {
            const uint8_t *chunk = open->codes + i * bits * PLN_LINE_BYTES;
            begin_step(&p, e, x, i);
            PLN_UNROLL
            for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++) {
                if (table != EXPANDED && first == 0 && quad % HALF_QUADS == 0)
                    prefetch_ahead(&open->format, chunk + quad * bits * 16,
                                   bits * PLN_LINE_BYTES / 2);
                if (quad == HALF_QUADS && e.has_half_steps) {
                    end_step(&p, e, open, x, &bases, i, 0);
                    begin_step(&p, e, x, i);
                }
                FOR_MICROTILE(e) {
                    words codes = unpack_quad(&open->format, chunk, first + v, quad, bits, table);
                    p.partials[r][v] = dot(e.range, p.partials[r][v], codes,
                                           x->codes + i * PLN_CHUNK_COLUMNS, quad);
                }
            }
            end_step(&p, e, open, x, &bases, i, 1);
        }
        end_microtile(&p, e, open, x, sums, 0);
        const uint8_t *chunk =
            open->codes + x->outlier_column / PLN_CHUNK_COLUMNS * bits * PLN_LINE_BYTES;
        FOR_MICROTILE(e) {
            words quad = unpack_quad(&open->format, chunk, first + v,
                                     x->outlier_column / 4 % PLN_CHUNK_QUADS, bits, table);
            p.sums[r][v] = add_outlier(open, e.range, x, quad, first + v, p.sums[r][v]);
        }
        store_microtile(&p, e, sums, 0);
    }
}

APART void stream_span(const pln_encoding *encoding, const open_span *open, const pln_int8_span *x,
                       float *sums) {
#define STREAM(constant_bits) stream_as(open, x, sums, constant_bits, NO_TABLE)
    if (table_use_of(encoding) == EXPANDED) {
        stream_as(open, x, sums, 4, EXPANDED);
    } else if (table_use_of(encoding) == TABLE) {
        stream_as(open, x, sums, 4, TABLE);
    } else {
        PLN_FOR_BITS(encoding->bits, STREAM)
    }
}

#if DOT_PAIRS_ROWS
#include "backends/cpu/inner/paired_rows.h"
#else

PLN_INLINE void dot_half_chunk(microtile *p, extent e, const unpacked_span *span,
                               const pln_int8_span *x, int chunk, int half) {
    PLN_UNROLL
    for (int quad = half * HALF_QUADS; quad < (half + 1) * HALF_QUADS; quad++) {
        const words *codes = span->quads[chunk * PLN_CHUNK_QUADS + quad] + e.first_vector;
        FOR_MICROTILE(e) {
            p->partials[r][v] = dot(e.range, p->partials[r][v], codes[v],
                                    x[r].codes + chunk * PLN_CHUNK_COLUMNS, quad);
        }
    }
}

PLN_INLINE void transpose_pairs(microtile *p, extent e) {
    (void)p;
    (void)e;
}

#endif

PLN_INLINE void multiply_unpacked(extent e, const open_span *open, const unpacked_span *span,
                                  const pln_int8_span *x, float *sums, int64_t stride) {
    microtile p;
    step_bases bases[INT8_ROWS];
    begin_microtile(&p, e, open, x, bases);
    for (int i = 0; i < open->span.chunks; i++) {
        PLN_UNROLL
        for (int half = 0; half < 2; half++) {
            if (half == 0 || e.has_half_steps) {
                begin_step(&p, e, x, i);
                transpose_pairs(&p, e);
            }
            dot_half_chunk(&p, e, span, x, i, half);
            if (half == 1 || e.has_half_steps) {
                transpose_pairs(&p, e);
                end_step(&p, e, open, x, bases, i, half);
            }
        }
    }
    end_microtile(&p, e, open, x, sums, stride);
    FOR_MICROTILE(e) {
        int vector = e.first_vector + v;
        p.sums[r][v] =
            add_outlier(open, e.range, &x[r], span->quads[x[r].outlier_column / 4][vector], vector,
                        p.sums[r][v]);
    }
    store_microtile(&p, e, sums, stride);
}

/* Takes rows from `row` on, `rows` at a time, and returns the first that is left over. */
PLN_INLINE int64_t share_among(code_range range, const open_span *open, const unpacked_span *span,
                               const pln_int8_span *x, const pln_block *sums, int64_t row,
                               int rows) {
    for (; row + rows <= sums->rows; row += rows) {
        for (int vector = 0; vector < TILE_VECTORS; vector += 2) {
            float *target = sums->values + row * sums->stride;
            if (has_half_steps(open))
                multiply_unpacked((extent){rows, 2, vector, range, true}, open, span, x + row,
                                  target, sums->stride);
            else
                multiply_unpacked((extent){rows, 2, vector, range, false}, open, span, x + row,
                                  target, sums->stride);
        }
    }
    return row;
}

PLN_INLINE int64_t share_as(code_range range, const open_span *open, const unpacked_span *span,
                            const pln_int8_span *x, const pln_block *sums) {
    int64_t row = share_among(range, open, span, x, sums, 0, INT8_ROWS);
    return INT8_ROWS > 2 ? share_among(range, open, span, x, sums, row, 2) : row;
}

/* Returns how many rows it took. */
APART int64_t share_span(const pln_encoding *encoding, const open_span *open,
                         const pln_int8_span *x, const pln_block *sums) {
    unpacked_span span;
    unpack_chunks(encoding, &open->format, open->codes, open->span.chunks, span.quads);
#if DOT_PAIRS_ROWS
    make_octets(&span, open->span.chunks);
#endif
    code_range range = DOT_HAS_RANGES ? range_of(encoding->bits, table_use_of(encoding)) : WIDE;
    if (range == NARROW)
        return share_as(NARROW, open, &span, x, sums);
    if (range == MEDIUM)
        return share_as(MEDIUM, open, &span, x, sums);
    return share_as(WIDE, open, &span, x, sums);
}

static void multiply_span(const pln_encoding *encoding, open_span *open, const uint8_t *data,
                          const pln_int8_span *x, const pln_block *sums) {
    prefetch_ahead(&open->format, data, open->span.codes);
    load_factors(encoding, &open->span, data, &open->factors);
    open->codes = open_chunks(encoding, &open->span, data, 0, open->span.chunks, &open->room);
    int64_t row = sums->rows > MOST_STREAMED_ROWS ? share_span(encoding, open, x, sums) : 0;
    for (; row < sums->rows; row++)
        stream_span(encoding, open, x + row, sums->values + row * sums->stride);
}

static void multiply_int8(const pln_tile_product *product, const pln_int8_span *x, int64_t stride) {
    const pln_encoding *encoding = &product->weight->encoding;
    int64_t columns = product->weight->columns;
    pln_span_layout whole = pln_span_of(encoding, PLN_SPAN_COLUMNS);
    pln_span_layout rest = pln_span_of(encoding, columns % PLN_SPAN_COLUMNS);
    open_span open;
    open.format = format_of(encoding, SIGNED_BYTES);
    open.format.bypasses_cache = product->bypasses_cache;
    open.group_shift = __builtin_ctz((unsigned)encoding->group);
    open.has_bias = pln_has_offsets(encoding);
    if (!open.has_bias)
        memset(open.factors.biases, 0, (size_t)whole.groups * sizeof *open.factors.biases);
    int64_t first = product->first / PLN_SPAN_COLUMNS, tile_bytes = pln_tile_bytes(product->weight);
    pln_block sums = product->sums;
    for (int64_t tile = 0; tile < sums.columns / PLN_TILE_ROWS; tile++) {
        for (int64_t i = first; i * PLN_SPAN_COLUMNS < product->end; i++) {
            open.span = (i + 1) * PLN_SPAN_COLUMNS <= columns ? whole : rest;
            multiply_span(encoding, &open, product->tiles + tile * tile_bytes + i * whole.bytes,
                          x + i * stride, &sums);
        }
        sums.values += PLN_TILE_ROWS;
    }
}

#endif
