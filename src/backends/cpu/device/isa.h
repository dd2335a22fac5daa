/* The inner kernels: all that is compiled once for each instruction set.
 *
 * Arrays of floats here are padded to a multiple of PLN_PADDING, and a kernel may read and write
 * the padding. No element's bits depend on its place in the array. */
#ifndef PLANISH_CPU_ISA_H
#define PLANISH_CPU_ISA_H

#include "backends/cpu/device/layout.h"
#include "core/kernel.h"

/* For loops whose bounds are constants once inlined, so that their arrays live in registers. */
#define PLN_ALWAYS_INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define PLN_ALWAYS_UNROLL _Pragma("clang loop unroll(full)")
#else
#define PLN_ALWAYS_UNROLL _Pragma("GCC unroll 16")
#endif

/* With a sanitizer's checks in every copy, all of them would take minutes to compile. Only the loop
 * in which the tests spend their time keeps the forms above. */
#if defined(PLN_SANITIZED)
#define PLN_INLINE static inline
#define PLN_UNROLL
#else
#define PLN_INLINE PLN_ALWAYS_INLINE
#define PLN_UNROLL PLN_ALWAYS_UNROLL
#endif

/* Expands CALL once for each bit width, with the width as a constant. */
#define PLN_FOR_BITS(bits, CALL)                                                                   \
    if ((bits) == 4)                                                                               \
        CALL(4);                                                                                   \
    else if ((bits) == 8)                                                                          \
        CALL(8);                                                                                   \
    else if ((bits) == 6)                                                                          \
        CALL(6);                                                                                   \
    else if ((bits) == 5)                                                                          \
        CALL(5);                                                                                   \
    else if ((bits) == 3)                                                                          \
        CALL(3);                                                                                   \
    else                                                                                           \
        CALL(2);

enum {
    PLN_PADDING = 16,
    PLN_STATE_COLUMNS = 64,  /* of a panel of the delta rule's state */
    PLN_PANEL_COLUMNS = 128, /* the columns of a tile that are held as floats at once */
    /* Nearer than this, prefetching only gets in the way of the hardware's own. */
    PLN_PREFETCH_BYTES = 12288,
    PLN_SQUARE = 32,         /* a transpose's sides are multiples of this */
    PLN_CHAIN_COLUMNS = 128, /* a chain's rows are a multiple of this long */
    PLN_MOST_LINKS = PLN_MAX_STEPS + 2,
    PLN_BF16_ROWS = 32, /* a bf16 product may run on to a multiple of this many rows */
};

static inline int64_t pln_padded(int64_t count) {
    return pln_round_up(count, PLN_PADDING);
}

/* Into the second-level cache, which can have more reads in flight than the first; or as data that
 * is not worth keeping. A prefetch never faults, so the address may lie outside any object. */
PLN_ALWAYS_INLINE void pln_prefetch(const void *base, intptr_t offset, bool bypasses_cache) {
    const void *address = (const void *)((uintptr_t)base + (uintptr_t)offset);
    if (bypasses_cache)
        __builtin_prefetch(address, 0, 0);
    else
        __builtin_prefetch(address, 0, 2);
}

static inline void pln_prefetch_bytes(const void *base, intptr_t offset, int64_t size) {
    for (int64_t byte = 0; byte < size; byte += 64)
        pln_prefetch(base, offset + byte, false);
}

/* A matrix of floats being worked on. */
typedef struct pln_block {
    float *values;
    int64_t rows, columns;
    int64_t stride; /* padded */
} pln_block;

/* Rows in memory. The stride counts elements, and each read prefetches `ahead` bytes further on. */
typedef struct pln_rows_in {
    pln_dtype dtype;
    const char *start;
    int64_t stride;
    intptr_t ahead;
} pln_rows_in;

/* As a link's op: adds the operand times the factor. */
#define PLN_ADD_SCALED PLN_OP_RESIZE_BILINEAR

/* A cast, scale, add, multiply or SiLU gate of a running value, which is then rounded to `dtype`.
 */
typedef struct pln_link {
    pln_op op;
    pln_dtype dtype;
    float factor;
    const float *row_factors; /* if not NULL, in place of `factor` */
    pln_rows_in operand;
} pln_link;

/* target = links(source), with no intermediate leaving the registers. */
typedef struct pln_chain {
    int64_t rows, columns;
    pln_rows_in source;
    int count;
    pln_link links[PLN_MOST_LINKS];
    pln_dtype dtype;
    char *target;
    int64_t stride;
    bool is_streamed; /* the target's rows are whole cache lines, to be written without reading */
} pln_chain;

/* PLN_SPAN_COLUMNS of a linear's input. A huge activation would cost its neighbours most of
 * their bits, so the largest stays a float. Any other is code * 2^-k * unit, with a k for each
 * chunk.
 */
typedef struct pln_int8_span {
    _Alignas(64) int8_t codes[PLN_SPAN_COLUMNS];
    float sums[2 * PLN_SPAN_GROUPS]; /* of code * 2^-k, over groups of each size */
    float zeros[PLN_SPAN_CHUNKS];    /* 1.5 * 2^(23 - k) */
    float unit;
    float outlier;
    uint32_t outlier_column;
    uint32_t outlier_shift; /* brings that column to the top of a pair of 16-bit ones */
    int8_t pick[16];        /* a 1 at its place in its quad */
} pln_int8_span;

/* Where a group's sum is, if a whole span is `groups` groups. Halves of chunks go first halves
 * first, so that they line up with `zeros`. */
static inline int pln_sum_index(int groups, int group) {
    return groups + (groups > PLN_SPAN_CHUNKS ? group % 2 * PLN_SPAN_CHUNKS + group / 2 : group);
}

/* sums += x times neighbouring tiles, over the columns from `first`, where a span starts, to `end`.
 */
typedef struct pln_tile_product {
    const pln_weight *weight;
    const uint8_t *tiles;
    int64_t first, end;
    pln_block sums;
    bool bypasses_cache;
} pln_tile_product;

/* As a float product's `b_dtype`: the int8 codes of a quantised cache. */
#define PLN_SIGNED_BYTES PLN_PACKED

static inline int64_t pln_operand_bytes(pln_dtype dtype) {
    return dtype == PLN_SIGNED_BYTES ? 1 : pln_element_bytes(dtype);
}

/* sums += a times b, adding the terms of each sum one by one, in order. `sums.columns` is padded,
 * and strides count elements. */
typedef struct pln_float_product {
    const float *a; /* [sums.rows, depth] */
    int64_t a_stride;
    const void *b; /* [depth, sums.columns] */
    int64_t b_stride;
    pln_dtype b_dtype;
    int64_t depth;
    intptr_t ahead; /* reading b prefetches as many bytes, from this far past its start */
    bool bypasses_cache;
    pln_block sums;
} pln_float_product;

/* One query's running softmax: its largest score so far, and its weights' sum relative to that. */
typedef struct pln_softmax_state {
    float peak, total;
} pln_softmax_state;

/* One head of one row, for the delta rule. */
typedef struct pln_delta_token {
    _Alignas(64) float q[PLN_MAX_STATE_SIZE];
    float k[PLN_MAX_STATE_SIZE], v[PLN_MAX_STATE_SIZE];
    float decay, beta;
} pln_delta_token;

typedef struct pln_isa {
    const char *name;
    /* Whether weights read once should pass the caches by. On AMD's CPUs that costs no
     * bandwidth, and leaves the second-level cache to everything else. */
    bool bypasses_cache;
    bool rounds_weights; /* quantised weights too go to multiply_bf16 */

    /* Between a block and rows of any float dtype. `widen` zeroes the padding. */
    void (*widen)(const pln_block *block, pln_dtype dtype, const void *source, int64_t stride);
    void (*narrow)(const pln_block *block, pln_dtype dtype, void *target, int64_t stride);
    void (*round)(pln_dtype dtype, float *values, int64_t count);

    /* Moves bits unchanged. The counts are the source's, and multiples of PLN_SQUARE. It
     * chooses what to prefetch itself. */
    void (*transpose)(const pln_rows_in *source, int64_t rows, int64_t columns, char *target,
                      int64_t stride);
    void (*run_chain)(const pln_chain *chain);

    /* Any elementwise op. `result` may be either operand. */
    void (*apply)(pln_op op, float *result, const float *first, const float *second, float scalar,
                  int64_t count);
    /* values = (values + shift) * factor */
    void (*rescale)(float *values, int64_t count, float shift, float factor);
    /* These two include the padding. A row's factor is 1 / sqrt(sum of squares / divisor + eps),
     * and the rows have no gaps between them. */
    float (*sum)(const float *values, int64_t count);
    void (*norm_factors)(const pln_rows_in *source, int64_t rows, float divisor, float eps,
                         float *factors);
    /* NaN if any is. It needs no padding. */
    float (*largest)(const float *values, int64_t count);
    /* Turns the pairs (first[i], second[i]). It needs no padding. */
    void (*rotate)(float *first, float *second, const float *cosines, const float *sines,
                   int64_t count);

    /* Replaces a page's scores by their weights, for the keys in the mask `visible`. Returns the
     * factor that brings earlier weights to the new peak. */
    float (*weigh)(float *scores, uint64_t visible, float scale, pln_softmax_state *state);

    /* These two are as in core/cache_codes.h. */
    void (*rotate_head)(float *head, int size);
    float (*quantize_head)(const float *head, int size, int bits, int8_t *codes);
    /* Makes each row of `bytes`, a multiple of 8, into its low nibbles and then its high ones, each
     * at the top of a byte. It prefetches `ahead` bytes further on. */
    void (*spread_nibbles)(const char *source, int64_t rows, int64_t bytes, intptr_t ahead,
                           char *target);

    /* Takes the panel of a state that starts at `column` through some tokens, and replaces those
     * columns of their values by the results. */
    void (*advance_state)(float *panel, int64_t key_size, int64_t column, pln_delta_token *tokens,
                          int64_t count);

    void (*multiply_floats)(const pln_float_product *product);
    /* Row r's chunk c starts at x[c * stride + r * PLN_CHUNK_COLUMNS], and is padded with zeros.
     * NULL without the hardware. */
    void (*multiply_bf16)(const pln_tile_product *product, const uint16_t *x, int64_t stride);
    /* It writes to `values`, but leaves them as they were. */
    void (*quantize)(float values[PLN_SPAN_COLUMNS], pln_int8_span *span);
    /* Row r's span s is x[s * stride + r]. */
    void (*multiply_int8)(const pln_tile_product *product, const pln_int8_span *x, int64_t stride);
    /* Writes a span's code * 2^-k in the form that multiply_bf16 reads. With those, multiply_codes
     * gives the bits of multiply_int8, sooner if there are many rows. NULL without the hardware. */
    void (*widen_codes)(const pln_int8_span *span, uint16_t *codes, int64_t stride);
    void (*multiply_codes)(const pln_tile_product *product, const pln_int8_span *x, int64_t stride,
                           const uint16_t *codes, int64_t codes_stride);
    /* A quantised tile's columns from a multiple of PLN_PANEL_COLUMNS, as a dense f32 tile. */
    void (*dequantize)(const pln_weight *weight, const uint8_t *tile, int64_t column, float *panel);
    /* sums = one row times a tile of e4m3 codes, with the bits that its panels would give. */
    void (*stream_e4m3)(const pln_weight *weight, const uint8_t *tile, const float *x,
                        bool bypasses_cache, float *sums);

    /* Reads memory as fast as it can, as streams side by side that prefetch `ahead` bytes. */
    int32_t (*read)(const char *data, int64_t size, int streams, int ahead, bool bypasses_cache);
} pln_isa;

/* The best kernels that this CPU runs, no better than `cap` if that is given. */
pln_status pln_isa_choose(const char *cap, pln_isa *isa);

extern const pln_isa pln_isa_scalar, pln_isa_avx2, pln_isa_avx512, pln_isa_neon;
void pln_run_chain_avx512bf16(const pln_chain *chain);
void pln_multiply_bf16_avx512(const pln_tile_product *product, const uint16_t *x, int64_t stride);
void pln_multiply_bf16_amx(const pln_tile_product *product, const uint16_t *x, int64_t stride);
void pln_widen_codes_amx(const pln_int8_span *span, uint16_t *codes, int64_t stride);
void pln_multiply_codes_amx(const pln_tile_product *product, const pln_int8_span *x, int64_t stride,
                            const uint16_t *codes, int64_t codes_stride);
void pln_multiply_int8_avxvnni(const pln_tile_product *product, const pln_int8_span *x,
                               int64_t stride);
void pln_multiply_int8_i8mm(const pln_tile_product *product, const pln_int8_span *x,
                            int64_t stride);

#endif
