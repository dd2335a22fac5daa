/* x86's bf16 instructions take two columns of a weight at once, side by side in each lane. */
#ifndef PLANISH_CPU_INNER_BF16_PAIRS_H
#define PLANISH_CPU_INNER_BF16_PAIRS_H

#include "backends/cpu/inner/avx512.h"

#include "backends/cpu/inner/unpack.h"

enum { CHUNK_PAIRS = PLN_CHUNK_COLUMNS / 2, SPAN_PAIRS = PLN_SPAN_COLUMNS / 2 };

typedef struct column_pair {
    words vectors[TILE_VECTORS];
} column_pair;

/* Pair `pair` of the chunk at `first`, which has `columns` and then zeros. */
PLN_INLINE column_pair load_pair(const uint8_t *first, int pair, int64_t columns,
                                 bool bypasses_cache) {
    column_pair paired;
    PLN_UNROLL
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        int at = (2 * pair * PLN_TILE_ROWS + vector * LANES) * 2;
        pln_prefetch(first, at + vector * 32 + PLN_PREFETCH_BYTES, bypasses_cache);
        words even = 2 * pair < columns ? load_halves(first + at) : (words){0};
        words odd =
            2 * pair + 1 < columns ? load_halves(first + at + PLN_TILE_ROWS * 2) : (words){0};
        paired.vectors[vector] = even | odd << 16;
    }
    return paired;
}

PLN_INLINE void pair_chunk_as(const uint8_t *first, int64_t columns, bool bypasses_cache,
                              column_pair pairs[CHUNK_PAIRS]) {
    PLN_UNROLL
    for (int pair = 0; pair < CHUNK_PAIRS; pair++)
        pairs[pair] = load_pair(first, pair, columns, bypasses_cache);
}

/* Pairs the chunk of a dense tile that starts at `column`, with zeros beyond the product's end. */
static inline void pair_chunk(const pln_tile_product *product, const uint8_t *tile, int64_t column,
                              column_pair pairs[CHUNK_PAIRS]) {
    const uint8_t *first = tile + column * PLN_TILE_ROWS * 2;
    if (product->end - column < PLN_CHUNK_COLUMNS)
        pair_chunk_as(first, product->end - column, false, pairs);
    else if (product->bypasses_cache)
        pair_chunk_as(first, PLN_CHUNK_COLUMNS, true, pairs);
    else
        pair_chunk_as(first, PLN_CHUNK_COLUMNS, false, pairs);
}

/* The same for up to `most` chunks. Returns how many there were. */
static inline int64_t pair_chunks(const pln_tile_product *product, const uint8_t *tile,
                                  int64_t column, int64_t most, column_pair *pairs) {
    int64_t chunks = pln_min(pln_ceil_div(product->end - column, PLN_CHUNK_COLUMNS), most);
    for (int64_t i = 0; i < chunks; i++)
        pair_chunk(product, tile, column + i * PLN_CHUNK_COLUMNS, pairs + i * CHUNK_PAIRS);
    return chunks;
}

#endif
