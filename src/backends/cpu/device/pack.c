/* Repacks rows from the public encoding into the tiles of layout.h. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/device/device.h"
#include "core/encoding.h"
#include "core/threads.h"

/* What one task asks of the source at once. */
enum { BATCH_BYTES = 256 << 10 };

typedef struct packing {
    const pln_weight *weight;
    pln_row_bytes row_bytes;
    uint8_t *tiles;
    int64_t batch_rows;
    char *staging; /* a batch for each worker */
    size_t staging_bytes;
    pln_row_source source;
    void *user;
} packing;

size_t pln_cpu_weight_bytes(const pln_device *device, const pln_weight *weight) {
    (void)device;
    return (size_t)pln_ceil_div(weight->rows, PLN_TILE_ROWS) * (size_t)pln_tile_bytes(weight);
}

/* Copies `count` elements of a row into that row's lane of a [count, PLN_TILE_ROWS] array. */
static void interleave(uint8_t *array, int lane, const uint8_t *row, int64_t count, size_t size) {
    array += lane * size;
    for (int64_t i = 0; i < count; i++, array += PLN_TILE_ROWS * size, row += size) {
        if (size == 2)
            memcpy(array, row, 2);
        else if (size == 4)
            memcpy(array, row, 4);
        else
            *array = *row;
    }
}

/* Eight codes of `bits` bits, as one in each byte. */
PLN_INLINE uint64_t spread_codes(const uint8_t *codes, int bits) {
    uint64_t word = 0;
    memcpy(&word, codes, (size_t)bits);
    uint64_t four = (1ULL << 4 * bits) - 1;
    uint64_t two = ((1ULL << 2 * bits) - 1) * 0x0000000100000001;
    uint64_t one = ((1ULL << bits) - 1) * 0x0001000100010001;
    word = (word & four) | (word >> 4 * bits) << 32;
    word = (word & two) | (word >> 2 * bits & two) << 16;
    return (word & one) | (word >> bits & one) << 8;
}

PLN_INLINE void add_to_plane(uint32_t *plane, int bits, int quad, uint32_t codes) {
    plane[quad * bits / 8] |= (codes & ((1U << bits) - 1) * 0x01010101) << (quad * bits % 8);
}

PLN_INLINE void pack_chunk(uint8_t *lane, const uint8_t *codes, int columns, int bits) {
    int low = pln_low_plane_bits(bits);
    uint32_t words[8] = {0};
    PLN_UNROLL
    for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++) {
        uint64_t eight = quad * 4 < columns ? spread_codes(codes + quad / 2 * bits, bits) : 0;
        uint32_t four = (uint32_t)(eight >> quad % 2 * 32);
        add_to_plane(words, low, quad, four);
        if (bits > low)
            add_to_plane(words + low, bits - low, quad, four >> low);
    }
    PLN_UNROLL
    for (int line = 0; line < bits; line++)
        memcpy(lane + line * PLN_LINE_BYTES, &words[line], 4);
}

PLN_INLINE void pack_chunks(uint8_t *lane, const uint8_t *codes, int columns, int bits) {
    for (; columns > 0; columns -= PLN_CHUNK_COLUMNS) {
        pack_chunk(lane, codes, columns, bits);
        lane += bits * PLN_LINE_BYTES;
        codes += bits * PLN_CHUNK_COLUMNS / 8;
    }
}

static void pack_codes(uint8_t *lane, const uint8_t *codes, int columns, int bits) {
#define PACK(constant_bits) pack_chunks(lane, codes, columns, constant_bits)
    PLN_FOR_BITS(bits, PACK)
#undef PACK
}

static uint32_t codebooks[PLN_CODEBOOKS][1 << PLN_INDEX_FIELD_BITS];

static void reorder_codebooks(void) {
    for (int book = 0; book < PLN_CODEBOOKS; book++) {
        pln_code code = (pln_code)(PLN_CODE_IQ1 + book);
        const pln_codebook *shape = pln_codebook_of(code);
        for (uint32_t i = 0; i < 1U << shape->index_bits; i++) {
            uint32_t digits = pln_expand_run(code, i);
            for (int column = 0; column < PLN_RUN_COLUMNS / shape->indices; column++)
                codebooks[book][i] |= (digits >> 4 * column & 15) << pln_sign_bit(0, column);
        }
    }
}

const uint32_t *pln_cpu_codebook(pln_code code) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, reorder_codebooks);
    return codebooks[code - PLN_CODE_IQ1];
}

/* A run's signs, where the first run of a chunk has them. */
static uint32_t spread_signs(uint32_t signs) {
    const uint32_t to_bytes = 0x00204081, each_byte = 0x01010101;
    return (signs % 16 * to_bytes & each_byte) | (signs / 16 * to_bytes & each_byte) << 4;
}

static void pack_runs(uint8_t *lane, const uint8_t *codes, const pln_codebook *book) {
    uint32_t runs[PLN_SPAN_RUNS];
    memcpy(runs, codes, sizeof runs);
    for (int which = 0; which < book->indices; which++) {
        uint64_t pending = 0;
        for (int run = 0, bits = 0; run < PLN_SPAN_RUNS; run++) {
            pending |= (uint64_t)pln_run_index(book, runs[run], which) << bits;
            bits += book->index_bits;
            if (bits >= 32) {
                memcpy(lane, &pending, 4);
                lane += PLN_LINE_BYTES, pending >>= 32, bits -= 32;
            }
        }
    }
    for (int chunk = 0; book->has_signs && chunk < PLN_SPAN_CHUNKS; chunk++) {
        uint32_t signs = 0;
        for (int run = 0; run < 4; run++)
            signs |= spread_signs(runs[4 * chunk + run] >> PLN_SIGNS_SHIFT) << run;
        memcpy(lane + chunk * PLN_LINE_BYTES, &signs, 4);
    }
}

static void pack_factors(const packing *p, const pln_weight_rows *rows, int64_t row, int64_t column,
                         const pln_span_layout *span, uint8_t *target) {
    const pln_encoding *encoding = &p->weight->encoding;
    int lane = (int)(row % PLN_TILE_ROWS);
    int groups = (int)pln_min(p->weight->columns - column, PLN_SPAN_COLUMNS) / encoding->group;
    int64_t group = (row * p->weight->columns + column) / encoding->group;
    int64_t block = (row * p->weight->columns + column) / PLN_BLOCK_COLUMNS;
    size_t size = pln_scale_bytes(encoding->scale_type);
    const uint8_t *scales = (const uint8_t *)rows->scales + group * size;
    if (encoding->scale_type == PLN_SCALE_ODD) {
        for (int i = 0; i < groups; i++)
            target[span->scales + i / 2 * PLN_TILE_ROWS + lane] |= scales[i] % 16 << i % 2 * 4;
    } else {
        interleave(target + span->scales, lane, scales, groups, size);
    }
    if (rows->biases)
        interleave(target + span->biases, lane, (const uint8_t *)rows->biases + group * size,
                   groups, size);
    if (rows->zero_points)
        interleave(target + span->biases, lane, rows->zero_points + group, groups, 1);
    if (rows->block_scales)
        memcpy(target + lane * 2, &rows->block_scales[block], 2);
    if (rows->block_biases)
        memcpy(target + span->block_biases + lane * 2, &rows->block_biases[block], 2);
    if (rows->row_scales)
        memcpy(target + lane * 4, &rows->row_scales[row], 4);
}

/* One span of row `row` of the staged rows. */
static void pack_span(const packing *p, const pln_weight_rows *rows, int64_t row, int64_t column,
                      const pln_span_layout *span, uint8_t *target) {
    const pln_encoding *encoding = &p->weight->encoding;
    pack_factors(p, rows, row, column, span, target);
    uint8_t *lane = target + span->codes + row % PLN_TILE_ROWS * 4;
    const uint8_t *codes =
        (const uint8_t *)rows->codes + row * p->row_bytes.codes + column / 8 * encoding->bits;
    if (pln_is_codebook(encoding->code))
        pack_runs(lane, codes, pln_codebook_of(encoding->code));
    else
        pack_codes(lane, codes, (int)pln_min(p->weight->columns - column, PLN_SPAN_COLUMNS),
                   encoding->bits);
}

/* Staged rows `first` to `end`, a span at a time so that the scattered writes stay in cache. */
static void pack_tile(const packing *p, const pln_weight_rows *rows, int64_t first, int64_t end,
                      uint8_t *target) {
    const pln_weight *weight = p->weight;
    for (int64_t column = 0; column < weight->columns; column += PLN_SPAN_COLUMNS) {
        if (weight->encoding.dense) {
            size_t size = pln_dtype_size(weight->encoding.dense);
            int64_t columns = pln_min(weight->columns - column, PLN_SPAN_COLUMNS);
            const uint8_t *elements = (const uint8_t *)rows->codes + column * size;
            if (end - first < PLN_TILE_ROWS)
                memset(target, 0, columns * PLN_TILE_ROWS * size);
            for (int64_t row = first; row < end; row++) {
                interleave(target, (int)(row - first), elements + row * p->row_bytes.codes, columns,
                           size);
            }
            target += columns * PLN_TILE_ROWS * size;
        } else {
            pln_span_layout span = pln_span_of(&weight->encoding, weight->columns - column);
            memset(target, 0, (size_t)span.bytes);
            for (int64_t row = first; row < end; row++)
                pack_span(p, rows, row, column, &span, target);
            target += span.bytes;
        }
    }
}

static pln_status pack_batch(void *user, int worker, int64_t batch) {
    const packing *p = user;
    int64_t first = batch * p->batch_rows;
    int64_t count = pln_min(p->batch_rows, p->weight->rows - first);
    pln_weight_rows rows =
        pln_weight_rows_at(p->weight, count, p->staging + worker * p->staging_bytes);
    pln_status status = p->source(p->user, first, count, &rows);
    for (int64_t row = 0; status == PLN_OK && row < count; row += PLN_TILE_ROWS) {
        uint8_t *tile = p->tiles + (first + row) / PLN_TILE_ROWS * pln_tile_bytes(p->weight);
        pack_tile(p, &rows, row, pln_min(row + PLN_TILE_ROWS, count), tile);
    }
    return status;
}

pln_status pln_cpu_pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                        pln_row_source source, void *user) {
    packing p = {.weight = weight,
                 .row_bytes = pln_weight_row_bytes(weight),
                 .tiles = (uint8_t *)pln_pointer(memory->address),
                 .batch_rows = pln_ceil_div(BATCH_BYTES, pln_tile_bytes(weight)) * PLN_TILE_ROWS,
                 .source = source,
                 .user = user};
    int64_t batches = pln_ceil_div(weight->rows, p.batch_rows);
    int threads = (int)pln_min(device->threads, batches);
    size_t batch_bytes = pln_weight_rows_size(weight, pln_min(p.batch_rows, weight->rows));
    p.staging_bytes = (size_t)pln_round_up((int64_t)batch_bytes, 64);
    p.staging = aligned_alloc(64, threads * p.staging_bytes);
    if (!p.staging)
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory while packing a weight");
    pln_status status = pln_run_jobs(threads, batches, pack_batch, &p);
    free(p.staging);
    return status;
}
