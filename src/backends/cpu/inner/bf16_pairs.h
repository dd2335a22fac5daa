/* x86's bf16 instructions take two columns of a weight at once, side by side in each lane. */
#ifndef PLANISH_CPU_INNER_BF16_PAIRS_H
#define PLANISH_CPU_INNER_BF16_PAIRS_H

#include <immintrin.h>

#include "backends/cpu/isa.h"

enum { PAIR_LANES = 16, PAIR_STRIPS = PLN_TILE_ROWS / PAIR_LANES, PAIRED_COLUMNS = 256 };

typedef struct column_pair {
    __m512i strips[PAIR_STRIPS];
} column_pair;

PLN_INLINE __m512i load_column(const uint16_t *strip) {
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)strip));
}

/* Pairs a dense tile's columns from `first`. */
static inline void pair_columns(const void *tile, int64_t first, int64_t columns,
                                column_pair *pairs) {
    for (int64_t column = 0; column < columns; column += 2) {
        for (int strip = 0; strip < PAIR_STRIPS; strip++) {
            const uint16_t *even =
                (const uint16_t *)tile + (first + column) * PLN_TILE_ROWS + strip * PAIR_LANES;
            pln_prefetch(even, strip * 32 + PLN_PREFETCH_BYTES, false);
            __m512i odd =
                column + 1 < columns ? load_column(even + PLN_TILE_ROWS) : _mm512_setzero_si512();
            pairs[column / 2].strips[strip] = load_column(even) | _mm512_slli_epi32(odd, 16);
        }
    }
}

#endif
