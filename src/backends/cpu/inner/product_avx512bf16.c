/* Products of bf16 inputs and bf16 tiles, with the instruction that takes two columns at once. */
#include <immintrin.h>
#include <string.h>

#include "backends/cpu/isa.h"

enum { LANES = 16, STRIPS = PLN_TILE_ROWS / LANES, PAIRS = 128, MOST_ROWS = 8 };

static __m512i load_column(const uint16_t *strip) {
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)strip));
}

/* Puts each row's neighbouring columns side by side. */
static void pair_columns(const uint16_t *tile, int64_t columns, __m512i (*pairs)[STRIPS]) {
    for (int64_t column = 0; column < columns; column += 2) {
        for (int strip = 0; strip < STRIPS; strip++) {
            const uint16_t *even = tile + column * PLN_TILE_ROWS + strip * LANES;
            __builtin_prefetch((const void *)((uintptr_t)even + strip * 32 + PLN_PREFETCH_BYTES), 0,
                               2);
            __m512i odd =
                column + 1 < columns ? load_column(even + PLN_TILE_ROWS) : _mm512_setzero_si512();
            pairs[column / 2][strip] = load_column(even) | _mm512_slli_epi32(odd, 16);
        }
    }
}

PLN_INLINE void multiply_rows(const pln_float_product *p, const uint16_t *a,
                              __m512i (*pairs)[STRIPS], int64_t count, float *target, int rows) {
    __m512 sums[MOST_ROWS][STRIPS];
    PLN_UNROLL
    for (int i = 0; i < rows * STRIPS; i++)
        sums[i / STRIPS][i % STRIPS] =
            _mm512_loadu_ps(target + i / STRIPS * p->sums.stride + i % STRIPS * LANES);
    for (int64_t pair = 0; pair < count; pair++) {
        PLN_UNROLL
        for (int r = 0; r < rows; r++) {
            int32_t two;
            memcpy(&two, a + r * p->a_stride + pair * 2, sizeof two);
            __m512bh x = (__m512bh)_mm512_set1_epi32(two);
            sums[r][0] = _mm512_dpbf16_ps(sums[r][0], (__m512bh)pairs[pair][0], x);
            sums[r][1] = _mm512_dpbf16_ps(sums[r][1], (__m512bh)pairs[pair][1], x);
        }
    }
    PLN_UNROLL
    for (int i = 0; i < rows * STRIPS; i++)
        _mm512_storeu_ps(target + i / STRIPS * p->sums.stride + i % STRIPS * LANES,
                         sums[i / STRIPS][i % STRIPS]);
}

void pln_multiply_bf16_avx512(const pln_float_product *product) {
    const pln_block *sums = &product->sums;
    __m512i pairs[PAIRS][STRIPS];
    for (int64_t column = 0; column < product->depth; column += 2 * PAIRS) {
        int64_t columns = pln_least(product->depth - column, 2 * PAIRS);
        int64_t count = pln_pieces(columns, 2);
        pair_columns((const uint16_t *)product->b + column * PLN_TILE_ROWS, columns, pairs);
        for (int64_t row = 0, rows; row < sums->rows; row += rows) {
            const uint16_t *a = (const uint16_t *)product->a + row * product->a_stride + column;
            float *target = sums->values + row * sums->stride;
            rows = sums->rows - row >= MOST_ROWS ? MOST_ROWS : sums->rows - row >= 3 ? 3 : 1;
            if (rows == MOST_ROWS)
                multiply_rows(product, a, pairs, count, target, MOST_ROWS);
            else if (rows == 3)
                multiply_rows(product, a, pairs, count, target, 3);
            else
                multiply_rows(product, a, pairs, count, target, 1);
        }
    }
}
