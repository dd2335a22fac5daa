/* x86's bf16 instructions take two columns of a weight at once, side by side in each lane. */
#ifndef PLANISH_CPU_INNER_BF16_PAIRS_H
#define PLANISH_CPU_INNER_BF16_PAIRS_H

#include "backends/cpu/inner/avx512.h"

#include "backends/cpu/inner/unpack.h"

enum { CHUNK_PAIRS = PLN_CHUNK_COLUMNS / 2, SPAN_PAIRS = PLN_SPAN_COLUMNS / 2 };

typedef struct column_pair {
    words strips[STRIPS];
} column_pair;

/* Pairs a dense tile's columns from `first`, with zeros to the end of the last chunk. */
static inline void pair_columns(const uint8_t *tile, int64_t first, int64_t columns,
                                column_pair *pairs) {
    for (int64_t column = 0; column < pln_round_up(columns, PLN_CHUNK_COLUMNS); column += 2) {
        for (int strip = 0; strip < STRIPS; strip++) {
            int64_t at = ((first + column) * PLN_TILE_ROWS + strip * LANES) * 2;
            pln_prefetch(tile, at + strip * 32 + PLN_PREFETCH_BYTES, false);
            words even = column < columns ? load_halves(tile + at) : (words){0};
            words odd =
                column + 1 < columns ? load_halves(tile + at + PLN_TILE_ROWS * 2) : (words){0};
            pairs[column / 2].strips[strip] = even | odd << 16;
        }
    }
}

#endif
