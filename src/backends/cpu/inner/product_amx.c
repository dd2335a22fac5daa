/* Products in bf16 on AMX's tile registers: two by two tiles of sums, from two of each operand.
 * A quantised weight is rounded to bf16 a span at a time. */
#include "backends/cpu/inner/bf16_pairs.h"

enum { REGISTER_ROWS = 16, REGISTER_BYTES = 64 };

/* The intrinsics paste these into assembly, so they have to be macros. */
#define SUMS_00 0
#define SUMS_01 1
#define SUMS_10 2
#define SUMS_11 3
#define INPUT_0 4
#define INPUT_1 5
#define WEIGHT_0 6
#define WEIGHT_1 7

typedef struct tile_config {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} tile_config;

#define EIGHT(value) value, value, value, value, value, value, value, value
static const tile_config config = {
    .palette = 1, .bytes = {EIGHT(REGISTER_BYTES)}, .rows = {EIGHT(REGISTER_ROWS)}};

/* GCC does not know that the tile loads read memory. */
PLN_INLINE void finish_stores(const void *memory) {
    __asm__ volatile("" : : "r"(memory) : "memory");
}

/* One span of a tile, and the same columns of the input. */
typedef struct paired_run {
    column_pair pairs[SPAN_PAIRS];
    int64_t chunks;
    const uint16_t *x;
    int64_t stride;
    /* The tiles of a product take turns at prefetching the next slab, which is `ahead` bytes on. */
    int64_t turn, turns;
    intptr_t ahead;
} paired_run;

/* One register's rows of the input, or two. */
PLN_INLINE void multiply_rows(const paired_run *run, const pln_block *block, int64_t row,
                              bool has_two) {
    float *sums = block->values + row * block->stride,
          *lower = sums + REGISTER_ROWS * block->stride;
    int64_t stride = block->stride * 4;
    _tile_loadd(SUMS_00, sums, stride);
    _tile_loadd(SUMS_01, sums + LANES, stride);
    if (has_two) {
        _tile_loadd(SUMS_10, lower, stride);
        _tile_loadd(SUMS_11, lower + LANES, stride);
    }
    for (int64_t chunk = 0; chunk < run->chunks; chunk++) {
        const uint16_t *x = run->x + chunk * run->stride + row * PLN_CHUNK_COLUMNS;
        const words *weights = run->pairs[chunk * CHUNK_PAIRS].vectors;
        _tile_stream_loadd(INPUT_0, x, REGISTER_BYTES);
        _tile_loadd(WEIGHT_0, weights, sizeof(column_pair));
        _tile_dpbf16ps(SUMS_00, INPUT_0, WEIGHT_0);
        _tile_loadd(WEIGHT_1, weights + 1, sizeof(column_pair));
        _tile_dpbf16ps(SUMS_01, INPUT_0, WEIGHT_1);
        if (has_two) {
            _tile_stream_loadd(INPUT_1, x + REGISTER_ROWS * PLN_CHUNK_COLUMNS, REGISTER_BYTES);
            _tile_dpbf16ps(SUMS_10, INPUT_1, WEIGHT_0);
            _tile_dpbf16ps(SUMS_11, INPUT_1, WEIGHT_1);
        }
        for (int64_t line = run->turn; run->ahead && line < 2 * REGISTER_ROWS; line += run->turns)
            pln_prefetch(x, run->ahead + line * REGISTER_BYTES, false);
    }
    _tile_stored(SUMS_00, sums, stride);
    _tile_stored(SUMS_01, sums + LANES, stride);
    if (has_two) {
        _tile_stored(SUMS_10, lower, stride);
        _tile_stored(SUMS_11, lower + LANES, stride);
    }
}

/* Byte `i` of each word plus 2^15, as a float: it goes straight into the mantissa. */
PLN_INLINE floats raised_byte(words quad, int i) {
    words places = (lane_numbers() % 4 * 4 + (uint32_t)i) << 8;
    return (floats)_mm512_mask_shuffle_epi8((__m512i)splat(0x1p15f), 0x2222222222222222,
                                            (__m512i)quad, (__m512i)places);
}

/* Rounds ties away from zero, which is quicker than to even. */
PLN_INLINE words pair_up(floats even, floats odd) {
    words places = lane_numbers() % 4 * 0x404 + 0x302;
    return (words)_mm512_mask_shuffle_epi8((__m512i)((words)odd + 0x8000), 0x3333333333333333,
                                           (__m512i)((words)even + 0x8000), (__m512i)places);
}

/* Half a chunk of one vector. Taking the 2^15 out in the bias errs by at most 1/512 of a code. */
PLN_INLINE void pair_group(words (*quads)[TILE_VECTORS], int vector, floats scale, floats bias,
                           column_pair *pairs) {
    PLN_UNROLL
    for (int pair = 0; pair < PLN_SMALLEST_GROUP / 2; pair++) {
        words quad = quads[pair / 2][vector];
        pairs[pair].vectors[vector] =
            pair_up(multiply_add(raised_byte(quad, pair % 2 * 2), scale, bias),
                    multiply_add(raised_byte(quad, pair % 2 * 2 + 1), scale, bias));
    }
}

/* Rounds the span of a quantised tile that starts at column `first`, and pairs its columns. */
static void pair_quantised(const pln_weight *weight, const uint8_t *tile, int64_t first,
                           column_pair *pairs) {
    const pln_encoding *encoding = &weight->encoding;
    const uint8_t *data =
        tile + first / PLN_SPAN_COLUMNS * pln_span_of(encoding, PLN_SPAN_COLUMNS).bytes;
    pln_span_layout span = pln_span_of(encoding, weight->columns - first);
    code_format format = format_of(encoding, false);
    span_factors factors;
    prefetch_ahead(&format, data, span.codes);
    load_factors(encoding, &span, data, &factors);
    expanded_span room;
    const uint8_t *codes = open_chunks(encoding, &format, &span, data, 0, span.chunks, &room);
    int shift = __builtin_ctz((unsigned)encoding->group);
    for (int chunk = 0; chunk < span.chunks; chunk++) {
        words quads[PLN_CHUNK_QUADS][TILE_VECTORS];
        unpack_chunks(encoding, &format, codes + chunk * encoding->bits * PLN_LINE_BYTES, 1, quads);
        for (int half = 0; half < 2; half++) {
            int column = chunk * PLN_CHUNK_COLUMNS + half * PLN_SMALLEST_GROUP;
            PLN_UNROLL
            for (int vector = 0; vector < TILE_VECTORS; vector++) {
                floats scale = factors.scales[column >> shift][vector];
                floats bias =
                    pln_has_offsets(encoding) ? factors.biases[column >> shift][vector] : splat(0);
                pair_group(quads + half * PLN_CHUNK_QUADS / 2, vector, scale,
                           multiply_add(scale, splat(format.offset - 0x1p15f), bias),
                           pairs + column / 2);
            }
        }
    }
}

static void multiply_run(const paired_run *run, const pln_block *sums) {
    finish_stores(run->pairs);
    for (int64_t row = 0; row < sums->rows; row += 2 * REGISTER_ROWS) {
        if (sums->rows - row > REGISTER_ROWS)
            multiply_rows(run, sums, row, true);
        else
            multiply_rows(run, sums, row, false);
    }
}

void pln_multiply_bf16_amx(const pln_tile_product *product, const uint16_t *x, int64_t stride) {
    const pln_weight *weight = product->weight;
    pln_block sums = product->sums;
    paired_run run;
    run.stride = stride;
    run.turns = sums.columns / PLN_TILE_ROWS;
    run.ahead = product->end < weight->columns
                    ? (product->end - product->first) / PLN_CHUNK_COLUMNS * stride * 2
                    : 0;
    _tile_loadconfig(&config);
    for (run.turn = 0; run.turn < run.turns; run.turn++, sums.values += PLN_TILE_ROWS) {
        const uint8_t *tile = product->tiles + run.turn * pln_tile_bytes(weight);
        for (int64_t first = product->first; first < product->end; first += PLN_SPAN_COLUMNS) {
            int64_t columns = pln_min(product->end - first, PLN_SPAN_COLUMNS);
            if (weight->encoding.dense)
                pair_chunks(product, tile, first, PLN_SPAN_CHUNKS, run.pairs);
            else
                pair_quantised(weight, tile, first, run.pairs);
            run.chunks = pln_ceil_div(columns, PLN_CHUNK_COLUMNS);
            run.x = x + first / PLN_CHUNK_COLUMNS * stride;
            multiply_run(&run, &sums);
        }
    }
    _tile_release();
}
