/* The sums of int8_product.h for many rows, with its dot products on AMX.
 *
 * A step's sum is an integer below 2^24 times a power of two, so it is exact in any order. The bf16
 * instruction is used, and not the int8 one, because it delivers that sum as the very float that
 * the fold wants: the vector unit is left one multiply-add a step, in place of three operations.
 * All that rounds is then done as int8_product.h does it, and in its order. */
#include "backends/cpu/inner/paired_codes.h"
#include "backends/cpu/inner/tiles.h"

/* The rows whose totals fit in the vector registers, beside the scales. */
enum { HELD_ROWS = 14 };

typedef floats row_totals[TILE_VECTORS];
typedef floats step_sums[TILE_VECTORS][REGISTER_ROWS];

/* One span of a tile, and the same columns of the input. */
typedef struct span_product {
    paired_span weights;
    step_sums stored[2];
    const pln_int8_span *x;
    const uint16_t *codes;
    int64_t stride; /* between chunks of `codes` */
    pln_block sums;
    /* The tiles take turns at prefetching the next K-block, which is so many bytes on. */
    int64_t turn, turns;
    intptr_t x_ahead, codes_ahead;
} span_product;

PLN_INLINE int steps_of(int groups) {
    return groups > PLN_SPAN_CHUNKS ? groups : PLN_SPAN_CHUNKS;
}

#define MULTIPLY(sums, input, weight, pairs)                                                       \
    _tile_loadd(weight, pairs, REGISTER_BYTES);                                                    \
    _tile_zero(sums);                                                                              \
    _tile_dpbf16ps(sums, input, weight)

/* Even and odd steps have registers of their own, so that one runs while the other is stored. */
PLN_INLINE void start_step(const span_product *p, int64_t row, int step, int groups) {
    int column = step * PLN_SPAN_COLUMNS / steps_of(groups);
    const uint16_t *codes = p->codes + column / PLN_CHUNK_COLUMNS * p->stride +
                            row * PLN_CHUNK_COLUMNS + column % PLN_CHUNK_COLUMNS;
    const words *left = &p->weights.pairs[0][column / 2], *right = &p->weights.pairs[1][column / 2];
    if (step % 2 == 0) {
        _tile_loadd(INPUT_0, codes, REGISTER_BYTES);
        MULTIPLY(SUMS_0, INPUT_0, WEIGHT_0, left);
        MULTIPLY(SUMS_1, INPUT_0, WEIGHT_1, right);
    } else {
        _tile_loadd(INPUT_1, codes, REGISTER_BYTES);
        MULTIPLY(SUMS_2, INPUT_1, WEIGHT_0, left);
        MULTIPLY(SUMS_3, INPUT_1, WEIGHT_1, right);
    }
}

PLN_INLINE void store_step(span_product *p, int step) {
    if (step % 2 == 0) {
        _tile_stored(SUMS_0, p->stored[0][0], REGISTER_BYTES);
        _tile_stored(SUMS_1, p->stored[0][1], REGISTER_BYTES);
    } else {
        _tile_stored(SUMS_2, p->stored[1][0], REGISTER_BYTES);
        _tile_stored(SUMS_3, p->stored[1][1], REGISTER_BYTES);
    }
}

PLN_INLINE void fold_step(const span_product *p, int step, int groups, row_totals held[HELD_ROWS],
                          row_totals totals[REGISTER_ROWS]) {
    PLN_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
        floats scale = p->weights.factors.scales[step * groups / steps_of(groups)][v];
        const floats *sums = p->stored[step % 2][v];
        PLN_UNROLL
        for (int r = 0; r < HELD_ROWS; r++) {
            held[r][v] = multiply_add(sums[r], scale, held[r][v]);
            __asm__ volatile("" : "+v"(held[r][v])); /* or GCC puts it off, and spills */
        }
        PLN_UNROLL
        for (int r = HELD_ROWS; r < REGISTER_ROWS; r++)
            totals[r][v] = multiply_add(sums[r], scale, step ? totals[r][v] : (floats){0});
    }
    order_memory(totals);
}

PLN_INLINE void add_biases(const row_totals *biases, int groups, const pln_int8_span *x,
                           row_totals totals) {
    row_totals sums = {0};
    PLN_UNROLL
    for (int group = 0; group < groups; group++) {
        floats codes = splat(x->sums[pln_sum_index(groups, group)]);
        PLN_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[v] = multiply_add(biases[group][v], codes, sums[v]);
    }
    PLN_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        totals[v] += sums[v];
}

/* Brings a row's totals out of the span's unit, and adds them and its outlier's terms to `sums`. */
PLN_INLINE void end_row(const paired_span *weights, int groups, const pln_int8_span *x,
                        const row_totals totals, float *sums) {
    size_t column = x->outlier_column, group = column / (size_t)(PLN_SPAN_COLUMNS / groups);
    __m512i shift = (__m512i)splat_word(&x->outlier_shift);
    floats unit = splat(x->unit), outlier = splat(x->outlier);
    PLN_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++, sums += LANES) {
        words code =
            (words)_mm512_sllv_epi32((__m512i)weights->pairs[v][column / 2], shift) & 0xffff0000;
        floats weight = multiply_add((floats)code, weights->factors.scales[group][v],
                                     weights->factors.biases[group][v]);
        store(sums, multiply_add(weight, outlier, multiply_add(totals[v], unit, load(sums))));
    }
}

PLN_INLINE void end_rows(const span_product *p, int64_t row, int groups,
                         row_totals totals[REGISTER_ROWS]) {
    row_totals biases[PLN_SPAN_GROUPS]; /* a copy, which can stay in registers */
    PLN_UNROLL
    for (int i = 0; i < groups * TILE_VECTORS; i++)
        biases[i / TILE_VECTORS][i % TILE_VECTORS] =
            p->weights.factors.biases[i / TILE_VECTORS][i % TILE_VECTORS];
    int64_t rows = pln_min(p->sums.rows - row, REGISTER_ROWS), stride = p->sums.stride;
    bool has_bias = p->weights.has_bias;
    const pln_int8_span *x = p->x + row;
    float *sums = p->sums.values + row * stride;
    for (int64_t r = 0; r < rows; r++, x++, sums += stride) {
        row_totals total = {totals[r][0], totals[r][1]};
        if (has_bias)
            add_biases(groups > PLN_SPAN_CHUNKS ? p->weights.factors.biases
                                                : (const row_totals *)biases,
                       groups, x, total);
        end_row(&p->weights, groups, x, total, sums);
    }
}

PLN_INLINE void prefetch_rows(const span_product *p, int64_t row) {
    for (int64_t r = row + p->turn; p->x_ahead && r < row + REGISTER_ROWS; r += p->turns) {
        PLN_UNROLL
        for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++)
            pln_prefetch(p->codes, p->codes_ahead + (chunk * p->stride + r * PLN_CHUNK_COLUMNS) * 2,
                         false);
        pln_prefetch_bytes(p->x, p->x_ahead + r * (int64_t)sizeof *p->x + PLN_SPAN_COLUMNS,
                           sizeof *p->x - PLN_SPAN_COLUMNS);
    }
}

/* While a step is folded, the next is stored and the one after it multiplied. That runs on from one
 * register's rows to the next's. */
PLN_INLINE void multiply_span_as(span_product *p, int groups) {
    int steps = steps_of(groups);
    start_step(p, 0, 0, groups);
    start_step(p, 0, 1, groups);
    store_step(p, 0);
    for (int64_t row = 0; row < p->sums.rows; row += REGISTER_ROWS) {
        int64_t next = row + REGISTER_ROWS < p->sums.rows ? row + REGISTER_ROWS : row;
        row_totals held[HELD_ROWS] = {0}, totals[REGISTER_ROWS];
        prefetch_rows(p, row);
        PLN_UNROLL
        for (int step = 0; step < steps; step++) {
            start_step(p, step + 2 < steps ? row : next, (step + 2) % steps, groups);
            store_step(p, step + 1);
            fold_step(p, step, groups, held, totals);
        }
        PLN_UNROLL
        for (int r = 0; r < HELD_ROWS; r++)
            totals[r][0] = held[r][0], totals[r][1] = held[r][1];
        end_rows(p, row, groups, totals);
    }
}

static __attribute__((noinline)) void multiply_span(span_product *p) {
    order_memory(p);
    if (p->weights.layout.groups == 16)
        multiply_span_as(p, 16);
    else if (p->weights.layout.groups == 8)
        multiply_span_as(p, 8);
    else if (p->weights.layout.groups == 4)
        multiply_span_as(p, 4);
    else
        multiply_span_as(p, 2);
}

static __attribute__((noinline)) void multiply_whole_spans(const pln_tile_product *product,
                                                           const pln_int8_span *x, int64_t stride,
                                                           const uint16_t *codes,
                                                           int64_t codes_stride) {
    const pln_weight *weight = product->weight;
    int64_t first = product->first / PLN_SPAN_COLUMNS, end = product->end / PLN_SPAN_COLUMNS;
    int64_t ahead = product->end < weight->columns ? end - first : 0;
    span_product p;
    begin_pairing(&p.weights, &weight->encoding);
    p.stride = codes_stride;
    p.sums = product->sums;
    p.turns = p.sums.columns / PLN_TILE_ROWS;
    p.x_ahead = ahead * stride * (int64_t)sizeof *x;
    p.codes_ahead = ahead * PLN_SPAN_CHUNKS * codes_stride * 2;
    shape_registers(REGISTER_ROWS, PLN_SPAN_COLUMNS / steps_of(p.weights.layout.groups));
    for (p.turn = 0; p.turn < p.turns; p.turn++, p.sums.values += PLN_TILE_ROWS) {
        const uint8_t *tile = product->tiles + p.turn * pln_tile_bytes(weight);
        for (int64_t i = first; i < end; i++) {
            p.x = x + i * stride;
            p.codes = codes + i * PLN_SPAN_CHUNKS * codes_stride;
            pair_span(&p.weights, &weight->encoding, tile + i * p.weights.layout.bytes);
            multiply_span(&p);
        }
    }
    _tile_release();
}

void pln_multiply_codes_amx(const pln_tile_product *product, const pln_int8_span *x, int64_t stride,
                            const uint16_t *codes, int64_t codes_stride) {
    multiply_whole_spans(product, x, stride, codes, codes_stride);
    pln_tile_product rest = *product;
    rest.first = product->end / PLN_SPAN_COLUMNS * PLN_SPAN_COLUMNS;
    if (rest.first < rest.end)
        pln_isa_avx512.multiply_int8(&rest, x, stride);
}

void pln_widen_codes_amx(const pln_int8_span *span, uint16_t *codes, int64_t stride) {
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++)
        store(codes + chunk * stride, (floats)widen_chunk(span, chunk));
}
