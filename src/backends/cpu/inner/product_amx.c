/* Products in bf16 on AMX's tile registers. Each sum takes the chunks in order, one instruction for
 * each, so a row has the same bits however many others there are. A few rows multiply each chunk as
 * it is read. Many share a span, with two by two tiles of sums from two of each operand. */
#include "backends/cpu/inner/rounded_pairs.h"
#include "backends/cpu/inner/tiles.h"

/* One span of a tile, and the same columns of the input. */
typedef struct paired_run {
    column_pair pairs[SPAN_PAIRS];
    int64_t chunks;
    const uint16_t *x;
    int64_t stride;
    /* The tiles of a product take turns at prefetching the next K-block, `ahead` bytes on. */
    int64_t turn, turns;
    intptr_t ahead;
} paired_run;

/* One register's rows of the input, or two. */
PLN_INLINE void multiply_rows(const paired_run *run, const pln_block *block, int64_t row,
                              bool has_two) {
    float *sums = block->values + row * block->stride,
          *lower = sums + REGISTER_ROWS * block->stride;
    int64_t stride = block->stride * 4;
    _tile_loadd(SUMS_0, sums, stride);
    _tile_loadd(SUMS_1, sums + LANES, stride);
    if (has_two) {
        _tile_loadd(SUMS_2, lower, stride);
        _tile_loadd(SUMS_3, lower + LANES, stride);
    }
    for (int64_t chunk = 0; chunk < run->chunks; chunk++) {
        const uint16_t *x = run->x + chunk * run->stride + row * PLN_CHUNK_COLUMNS;
        const words *weights = run->pairs[chunk * CHUNK_PAIRS].vectors;
        _tile_stream_loadd(INPUT_0, x, REGISTER_BYTES);
        _tile_loadd(WEIGHT_0, weights, sizeof(column_pair));
        _tile_dpbf16ps(SUMS_0, INPUT_0, WEIGHT_0);
        _tile_loadd(WEIGHT_1, weights + 1, sizeof(column_pair));
        _tile_dpbf16ps(SUMS_1, INPUT_0, WEIGHT_1);
        if (has_two) {
            _tile_stream_loadd(INPUT_1, x + REGISTER_ROWS * PLN_CHUNK_COLUMNS, REGISTER_BYTES);
            _tile_dpbf16ps(SUMS_2, INPUT_1, WEIGHT_0);
            _tile_dpbf16ps(SUMS_3, INPUT_1, WEIGHT_1);
        }
        for (int64_t line = run->turn; run->ahead && line < 2 * REGISTER_ROWS; line += run->turns)
            pln_prefetch(x, run->ahead + line * REGISTER_BYTES, false);
    }
    _tile_stored(SUMS_0, sums, stride);
    _tile_stored(SUMS_1, sums + LANES, stride);
    if (has_two) {
        _tile_stored(SUMS_2, lower, stride);
        _tile_stored(SUMS_3, lower + LANES, stride);
    }
}

static void share_tile(tile_reader *reader, paired_run *run, const uint16_t *x,
                       const pln_block *sums) {
    int64_t end = reader->product->end;
    for (int64_t first = reader->product->first; first < end; first += PLN_SPAN_COLUMNS) {
        run->chunks = pln_min(pln_ceil_div(end - first, PLN_CHUNK_COLUMNS), PLN_SPAN_CHUNKS);
        run->x = x + first / PLN_CHUNK_COLUMNS * run->stride;
        for (int64_t i = 0; i < run->chunks; i++)
            read_chunk(reader, first + i * PLN_CHUNK_COLUMNS, run->pairs + i * CHUNK_PAIRS);
        order_memory(run->pairs);
        for (int64_t row = 0; row < sums->rows; row += 2 * REGISTER_ROWS) {
            if (sums->rows - row > REGISTER_ROWS)
                multiply_rows(run, sums, row, true);
            else
                multiply_rows(run, sums, row, false);
        }
        order_memory(run->pairs);
    }
}

/* A tile load waits for the stores that it reads to reach the cache, so the products run a little
 * behind the reading. */
static void stream_tile(tile_reader *reader, paired_run *run, const uint16_t *x,
                        const pln_block *sums) {
    enum { RING = PLN_SPAN_CHUNKS, LAG = 3 };
    int64_t first = reader->product->first / PLN_CHUNK_COLUMNS;
    int64_t end = pln_ceil_div(reader->product->end, PLN_CHUNK_COLUMNS);
    _tile_loadd(SUMS_0, sums->values, sums->stride * 4);
    _tile_loadd(SUMS_1, sums->values + LANES, sums->stride * 4);
    for (int64_t chunk = first; chunk < end + LAG; chunk++) {
        if (chunk - LAG >= first) {
            const words *weights = run->pairs[(chunk - LAG) % RING * CHUNK_PAIRS].vectors;
            _tile_loadd(INPUT_0, x + (chunk - LAG) * run->stride, REGISTER_BYTES);
            _tile_loadd(WEIGHT_0, weights, sizeof(column_pair));
            _tile_dpbf16ps(SUMS_0, INPUT_0, WEIGHT_0);
            _tile_loadd(WEIGHT_1, weights + 1, sizeof(column_pair));
            _tile_dpbf16ps(SUMS_1, INPUT_0, WEIGHT_1);
        }
        order_memory(run->pairs);
        if (chunk < end)
            read_chunk(reader, chunk * PLN_CHUNK_COLUMNS, run->pairs + chunk % RING * CHUNK_PAIRS);
        order_memory(run->pairs);
    }
    _tile_stored(SUMS_0, sums->values, sums->stride * 4);
    _tile_stored(SUMS_1, sums->values + LANES, sums->stride * 4);
}

void pln_multiply_bf16_amx(const pln_tile_product *product, const uint16_t *x, int64_t stride) {
    const pln_weight *weight = product->weight;
    pln_block sums = product->sums;
    tile_reader reader;
    begin_reading(&reader, product);
    paired_run run;
    run.stride = stride;
    run.turns = sums.columns / PLN_TILE_ROWS;
    run.ahead = product->end < weight->columns
                    ? (product->end - product->first) / PLN_CHUNK_COLUMNS * stride * 2
                    : 0;
    shape_registers(pln_min(sums.rows, REGISTER_ROWS), PLN_CHUNK_COLUMNS);
    for (run.turn = 0; run.turn < run.turns; run.turn++, sums.values += PLN_TILE_ROWS) {
        reader.tile = product->tiles + run.turn * pln_tile_bytes(weight);
        if (sums.rows <= REGISTER_ROWS)
            stream_tile(&reader, &run, x, &sums);
        else
            share_tile(&reader, &run, x, &sums);
    }
    _tile_release();
}
