/* Products of bf16 inputs and bf16 tiles, with the instruction that takes two columns at once. */
#include "backends/cpu/inner/bf16_pairs.h"

enum { MOST_ROWS = 8, MOST_STREAMED_ROWS = 4 };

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
    __m512 sums[MOST_ROWS][STRIPS];
    PLN_UNROLL
    for (int i = 0; i < rows * STRIPS; i++)
        sums[i / STRIPS][i % STRIPS] =
            load(target + i / STRIPS * block->stride + i % STRIPS * LANES);
    for (int64_t chunk = 0; chunk < span->chunks; chunk++) {
        const uint16_t *x = span->x + chunk * span->stride + row * PLN_CHUNK_COLUMNS;
        for (int pair = 0; pair < CHUNK_PAIRS; pair++) {
            const words *weights = span->pairs[chunk * CHUNK_PAIRS + pair].strips;
            /* The next patch's rows of this chunk follow these. */
            __builtin_prefetch(x + (rows + pair / 2) * PLN_CHUNK_COLUMNS);
            PLN_UNROLL
            for (int i = 0; i < rows * STRIPS; i++) {
                words two = splat_word(x + i / STRIPS * PLN_CHUNK_COLUMNS + pair * 2);
                sums[i / STRIPS][i % STRIPS] = _mm512_dpbf16_ps(
                    sums[i / STRIPS][i % STRIPS], (__m512bh)weights[i % STRIPS], (__m512bh)two);
            }
        }
    }
    PLN_UNROLL
    for (int i = 0; i < rows * STRIPS; i++)
        store(target + i / STRIPS * block->stride + i % STRIPS * LANES,
              sums[i / STRIPS][i % STRIPS]);
}

static void multiply_span(const paired_span *span, const pln_block *sums) {
    int64_t row = 0;
    for (; row + MOST_ROWS <= sums->rows; row += MOST_ROWS)
        multiply_rows(span, sums, row, MOST_ROWS);
    for (; row + 3 <= sums->rows; row += 3)
        multiply_rows(span, sums, row, 3);
    if (sums->rows - row == 2)
        multiply_rows(span, sums, row, 2);
    else if (row < sums->rows)
        multiply_rows(span, sums, row, 1);
}

void pln_multiply_bf16_avx512(const pln_tile_product *product, const uint16_t *x, int64_t stride) {
    paired_span span;
    span.stride = stride;
    pln_block sums = product->sums;
    /* Few rows are bound by memory, so they take a chunk at a time, and reading never pauses. */
    int64_t most = sums.rows <= MOST_STREAMED_ROWS ? 1 : PLN_SPAN_CHUNKS;
    for (int64_t i = 0; i < sums.columns / PLN_TILE_ROWS; i++, sums.values += PLN_TILE_ROWS) {
        const uint8_t *tile = product->tiles + i * pln_tile_bytes(product->weight);
        for (int64_t first = product->first; first < product->end;
             first += most * PLN_CHUNK_COLUMNS) {
            span.chunks = pair_chunks(product, tile, first, most, span.pairs);
            span.x = x + first / PLN_CHUNK_COLUMNS * stride;
            multiply_span(&span, &sums);
        }
    }
}
