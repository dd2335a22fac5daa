/* Products of bf16 inputs and bf16 tiles, with the instruction that takes two columns at once. */
#include "backends/cpu/inner/bf16_pairs.h"

enum { MOST_ROWS = 8, MOST_STREAMED_ROWS = 2 };

/* One span of a tile, and the same columns of the input. */
typedef struct paired_span {
    column_pair pairs[SPAN_PAIRS];
    int64_t chunks;
    const uint16_t *x;
    int64_t stride;
} paired_span;

PLN_INLINE void multiply_rows(const paired_span *span, const pln_block *block, int64_t row,
                              int rows) {
    float *target = block->values + row * block->stride;
    __m512 sums[MOST_ROWS][TILE_VECTORS];
    PLN_UNROLL
    for (int i = 0; i < rows * TILE_VECTORS; i++)
        sums[i / TILE_VECTORS][i % TILE_VECTORS] =
            load(target + i / TILE_VECTORS * block->stride + i % TILE_VECTORS * LANES);
    for (int64_t chunk = 0; chunk < span->chunks; chunk++) {
        const uint16_t *x = span->x + chunk * span->stride + row * PLN_CHUNK_COLUMNS;
        for (int pair = 0; pair < CHUNK_PAIRS; pair++) {
            const words *weights = span->pairs[chunk * CHUNK_PAIRS + pair].vectors;
            /* The next microtile's rows of this chunk follow these. */
            __builtin_prefetch(x + (rows + pair / 2) * PLN_CHUNK_COLUMNS);
            PLN_UNROLL
            for (int i = 0; i < rows * TILE_VECTORS; i++) {
                words two = splat_word(x + i / TILE_VECTORS * PLN_CHUNK_COLUMNS + pair * 2);
                sums[i / TILE_VECTORS][i % TILE_VECTORS] =
                    _mm512_dpbf16_ps(sums[i / TILE_VECTORS][i % TILE_VECTORS],
                                     (__m512bh)weights[i % TILE_VECTORS], (__m512bh)two);
            }
        }
    }
    PLN_UNROLL
    for (int i = 0; i < rows * TILE_VECTORS; i++)
        store(target + i / TILE_VECTORS * block->stride + i % TILE_VECTORS * LANES,
              sums[i / TILE_VECTORS][i % TILE_VECTORS]);
}

static void multiply_span(const paired_span *span, const pln_block *sums) {
    int64_t row = 0;
    for (; row + MOST_ROWS <= sums->rows; row += MOST_ROWS)
        multiply_rows(span, sums, row, MOST_ROWS);
    for (; row + 3 <= sums->rows; row += 3)
        multiply_rows(span, sums, row, 3);
    for (; row < sums->rows; row++)
        multiply_rows(span, sums, row, 1);
}

/* A row or two are bound by memory, so the weight goes straight through registers. This takes the
 * whole chunks, and returns the column after them. */
PLN_INLINE int64_t stream_as(const pln_tile_product *product, const uint8_t *tile,
                             const uint16_t *x, int64_t stride, const pln_block *block, int rows,
                             bool bypasses_cache) {
    __m512 sums[MOST_STREAMED_ROWS][TILE_VECTORS];
    PLN_UNROLL
    for (int i = 0; i < rows * TILE_VECTORS; i++)
        sums[i / TILE_VECTORS][i % TILE_VECTORS] =
            load(block->values + i / TILE_VECTORS * block->stride + i % TILE_VECTORS * LANES);
    int64_t column = product->first;
    for (; column + PLN_CHUNK_COLUMNS <= product->end; column += PLN_CHUNK_COLUMNS) {
        const uint16_t *chunk = x + column / PLN_CHUNK_COLUMNS * stride;
        PLN_UNROLL
        for (int pair = 0; pair < CHUNK_PAIRS; pair++) {
            column_pair weights = load_pair(tile + column * PLN_TILE_ROWS * 2, pair,
                                            PLN_CHUNK_COLUMNS, bypasses_cache);
            PLN_UNROLL
            for (int i = 0; i < rows * TILE_VECTORS; i++) {
                words two = splat_word(chunk + i / TILE_VECTORS * PLN_CHUNK_COLUMNS + pair * 2);
                sums[i / TILE_VECTORS][i % TILE_VECTORS] =
                    _mm512_dpbf16_ps(sums[i / TILE_VECTORS][i % TILE_VECTORS],
                                     (__m512bh)weights.vectors[i % TILE_VECTORS], (__m512bh)two);
            }
        }
    }
    PLN_UNROLL
    for (int i = 0; i < rows * TILE_VECTORS; i++)
        store(block->values + i / TILE_VECTORS * block->stride + i % TILE_VECTORS * LANES,
              sums[i / TILE_VECTORS][i % TILE_VECTORS]);
    return column;
}

static int64_t stream_tile(const pln_tile_product *product, const uint8_t *tile, const uint16_t *x,
                           int64_t stride, const pln_block *sums) {
    if (sums->rows == 2)
        return stream_as(product, tile, x, stride, sums, 2, false);
    return product->bypasses_cache ? stream_as(product, tile, x, stride, sums, 1, true)
                                   : stream_as(product, tile, x, stride, sums, 1, false);
}

void pln_multiply_bf16_avx512(const pln_tile_product *product, const uint16_t *x, int64_t stride) {
    paired_span span;
    span.stride = stride;
    pln_block sums = product->sums;
    for (int64_t i = 0; i < sums.columns / PLN_TILE_ROWS; i++, sums.values += PLN_TILE_ROWS) {
        const uint8_t *tile = product->tiles + i * pln_tile_bytes(product->weight);
        int64_t first = sums.rows <= MOST_STREAMED_ROWS
                            ? stream_tile(product, tile, x, stride, &sums)
                            : product->first;
        for (; first < product->end; first += PLN_SPAN_COLUMNS) {
            span.chunks = pair_chunks(product, tile, first, PLN_SPAN_CHUNKS, span.pairs);
            span.x = x + first / PLN_CHUNK_COLUMNS * stride;
            multiply_span(&span, &sums);
        }
    }
}
