/* Products in bf16 on AMX's tile registers: two by two tiles of sums, from two of each operand.
 * A quantised weight is rounded to bf16 a few panels at a time. */
#include <immintrin.h>
#include <string.h>

#include "backends/cpu/inner/bf16_pairs.h"

enum { REGISTER_ROWS = 16, REGISTER_BYTES = 64, STEP_COLUMNS = 32 };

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

/* One register's rows of `a`, or two. */
PLN_INLINE void multiply_rows(const uint16_t *a, int64_t a_stride, const column_pair *pairs,
                              int64_t columns, float *sums, int64_t stride, bool has_two) {
    float *lower = sums + REGISTER_ROWS * stride;
    _tile_loadd(SUMS_00, sums, stride * 4);
    _tile_loadd(SUMS_01, sums + PAIR_LANES, stride * 4);
    if (has_two) {
        _tile_loadd(SUMS_10, lower, stride * 4);
        _tile_loadd(SUMS_11, lower + PAIR_LANES, stride * 4);
    }
    for (int64_t column = 0; column < columns; column += STEP_COLUMNS) {
        _tile_stream_loadd(INPUT_0, a + column, a_stride * 2);
        _tile_loadd(WEIGHT_0, &pairs[column / 2].strips[0], sizeof *pairs);
        _tile_dpbf16ps(SUMS_00, INPUT_0, WEIGHT_0);
        _tile_loadd(WEIGHT_1, &pairs[column / 2].strips[1], sizeof *pairs);
        _tile_dpbf16ps(SUMS_01, INPUT_0, WEIGHT_1);
        if (has_two) {
            _tile_stream_loadd(INPUT_1, a + REGISTER_ROWS * a_stride + column, a_stride * 2);
            _tile_dpbf16ps(SUMS_10, INPUT_1, WEIGHT_0);
            _tile_dpbf16ps(SUMS_11, INPUT_1, WEIGHT_1);
        }
    }
    _tile_stored(SUMS_00, sums, stride * 4);
    _tile_stored(SUMS_01, sums + PAIR_LANES, stride * 4);
    if (has_two) {
        _tile_stored(SUMS_10, lower, stride * 4);
        _tile_stored(SUMS_11, lower + PAIR_LANES, stride * 4);
    }
}

/* Rounds a quantised tile's columns from `first`, and pairs them. */
static void pair_quantised(const pln_bf16_product *p, int64_t first, int64_t columns,
                           column_pair *pairs) {
    _Alignas(64) float panel[PLN_PANEL_COLUMNS][PLN_TILE_ROWS];
    __m512i halves = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    __m512i alternate = halves | _mm512_slli_epi32(halves, 16) | _mm512_set1_epi32(16 << 16);
    for (int64_t column = 0; column < columns; column += 2) {
        int64_t inside = column % PLN_PANEL_COLUMNS;
        if (inside == 0)
            pln_isa_avx512.dequantize(p->weight, p->tile, first + column, panel[0]);
        PLN_UNROLL
        for (int strip = 0; strip < PAIR_STRIPS; strip++) {
            __m512bh both =
                _mm512_cvtne2ps_pbh(_mm512_load_ps(panel[inside + 1] + strip * PAIR_LANES),
                                    _mm512_load_ps(panel[inside] + strip * PAIR_LANES));
            pairs[column / 2].strips[strip] = _mm512_permutexvar_epi16(alternate, (__m512i)both);
        }
    }
}

void pln_multiply_bf16_amx(const pln_bf16_product *product) {
    const pln_block *sums = &product->sums;
    int64_t depth = product->weight->columns;
    column_pair pairs[PAIRED_COLUMNS / 2];
    _tile_loadconfig(&config);
    for (int64_t column = 0; column < depth; column += PAIRED_COLUMNS) {
        int64_t columns = pln_least(depth - column, PAIRED_COLUMNS), used = pln_pieces(columns, 2);
        if (product->weight->encoding.dense)
            pair_columns(product->tile, column, columns, pairs);
        else
            pair_quantised(product, column, columns, pairs);
        memset(pairs + used, 0, (size_t)(pln_pad(used, STEP_COLUMNS / 2) - used) * sizeof *pairs);
        finish_stores(pairs);
        for (int64_t row = 0; row < sums->rows; row += 2 * REGISTER_ROWS) {
            const uint16_t *a = product->x + row * product->x_stride + column;
            float *target = sums->values + row * sums->stride;
            if (sums->rows - row > REGISTER_ROWS)
                multiply_rows(a, product->x_stride, pairs, columns, target, sums->stride, true);
            else
                multiply_rows(a, product->x_stride, pairs, columns, target, sums->stride, false);
        }
    }
    _tile_release();
}
