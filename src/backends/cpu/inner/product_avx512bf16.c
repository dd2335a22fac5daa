/* Products of bf16 inputs and bf16 tiles, with the instruction that takes two columns at once. */
#include <immintrin.h>
#include <string.h>

#include "backends/cpu/inner/bf16_pairs.h"

enum { LANES = PAIR_LANES, STRIPS = PAIR_STRIPS, MOST_ROWS = 8 };

PLN_INLINE void multiply_rows(const pln_bf16_product *p, const uint16_t *a,
                              const column_pair *pairs, int64_t count, float *target, int rows) {
    __m512 sums[MOST_ROWS][STRIPS];
    PLN_UNROLL
    for (int i = 0; i < rows * STRIPS; i++)
        sums[i / STRIPS][i % STRIPS] =
            _mm512_loadu_ps(target + i / STRIPS * p->sums.stride + i % STRIPS * LANES);
    for (int64_t pair = 0; pair < count; pair++) {
        PLN_UNROLL
        for (int r = 0; r < rows; r++) {
            int32_t two;
            memcpy(&two, a + r * p->x_stride + pair * 2, sizeof two);
            __m512bh x = (__m512bh)_mm512_set1_epi32(two);
            sums[r][0] = _mm512_dpbf16_ps(sums[r][0], (__m512bh)pairs[pair].strips[0], x);
            sums[r][1] = _mm512_dpbf16_ps(sums[r][1], (__m512bh)pairs[pair].strips[1], x);
        }
    }
    PLN_UNROLL
    for (int i = 0; i < rows * STRIPS; i++)
        _mm512_storeu_ps(target + i / STRIPS * p->sums.stride + i % STRIPS * LANES,
                         sums[i / STRIPS][i % STRIPS]);
}

void pln_multiply_bf16_avx512(const pln_bf16_product *product) {
    const pln_block *sums = &product->sums;
    column_pair pairs[PAIRED_COLUMNS / 2];
    for (int64_t column = 0; column < product->weight->columns; column += PAIRED_COLUMNS) {
        int64_t columns = pln_least(product->weight->columns - column, PAIRED_COLUMNS);
        int64_t count = pln_pieces(columns, 2);
        pair_columns(product->tile, column, columns, pairs);
        for (int64_t row = 0, rows; row < sums->rows; row += rows) {
            const uint16_t *a = product->x + row * product->x_stride + column;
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
