/* Looking up a span's codebook indices, which leaves the chunks of a table's 4-bit codes. */
#ifndef PLANISH_CPU_INNER_CODEBOOK_H
#define PLANISH_CPU_INNER_CODEBOOK_H

#include "backends/cpu/inner/vector.h"

enum {
    CHUNK_RUNS = PLN_CHUNK_COLUMNS / PLN_RUN_COLUMNS,
    TILE_VECTORS = PLN_TILE_ROWS / LANES,
};

/* A run is one line. */
typedef struct expanded_span {
    _Alignas(64) uint32_t lines[PLN_SPAN_RUNS][PLN_TILE_ROWS];
} expanded_span;

/* Of each row's string, `count` bits from bit `first`. */
PLN_INLINE words load_bits(const uint8_t *string, int vector, unsigned first, unsigned count) {
    const uint8_t *line = string + first / 32 * PLN_LINE_BYTES + vector * LANES * 4;
    words bits = load_words(line) >> first % 32;
    if (first % 32 + count > 32)
        bits |= load_words(line + PLN_LINE_BYTES) << (32 - first % 32);
    return bits & ((1U << count) - 1);
}

/* A run's first index, and then its second. */
typedef uint16_t run_indices[PLN_TILE_ROWS][2];

PLN_INLINE void spread_indices(const uint8_t *codes, unsigned bits, int indices, unsigned run,
                               run_indices spread) {
    PLN_UNROLL
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        words both = load_bits(codes, vector, run * bits, bits);
        if (indices == 2)
            both |= load_bits(codes + bits * PLN_LINE_BYTES, vector, run * bits, bits) << 16;
        store(spread + vector * LANES, (floats)both);
    }
}

PLN_INLINE void look_up_run(const uint32_t *entries, const uint8_t *signs, int indices,
                            bool has_signs, unsigned run, run_indices spread, uint32_t *line) {
    PLN_UNROLL
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        words found = gather(entries, spread[vector * LANES], 2);
        if (indices == 2)
            found |= gather(entries, spread[vector * LANES] + 1, 2) << 4;
        if (has_signs)
            found |= load_words(signs + vector * LANES * 4) << (3 - run % CHUNK_RUNS) & 0x88888888;
        store(line + vector * LANES, (floats)found);
    }
}

/* The indices go through memory, where scalar loads reach them most cheaply. */
PLN_INLINE void expand_as(const uint32_t *entries, const uint8_t *codes, unsigned first,
                          unsigned end, expanded_span *span, int indices, bool has_signs,
                          unsigned bits) {
    _Alignas(64) run_indices spread[PLN_SPAN_RUNS];
    const uint8_t *signs = codes + indices * bits * PLN_LINE_BYTES;
    for (unsigned run = first; run < end; run++)
        spread_indices(codes, bits, indices, run, spread[run]);
    for (unsigned run = first; run < end; run++) {
        unsigned share =
            (indices * bits + has_signs * PLN_RUN_COLUMNS) * PLN_LINE_BYTES / PLN_SPAN_RUNS;
        pln_prefetch(codes, PLN_PREFETCH_BYTES + run * share, false);
        if (share > 64)
            pln_prefetch(codes, PLN_PREFETCH_BYTES + run * share + 64, false);
        look_up_run(entries, signs + run / CHUNK_RUNS * PLN_LINE_BYTES, indices, has_signs, run,
                    spread[run], span->lines[run]);
    }
}

/* Fills in `chunks` chunks from `first_chunk`. */
static __attribute__((noinline)) void
expand_span(pln_code code, const uint8_t *codes, int first_chunk, int chunks, expanded_span *span) {
    const uint32_t *entries = pln_cpu_codebook(code);
    unsigned first = (unsigned)first_chunk * CHUNK_RUNS,
             end = first + (unsigned)chunks * CHUNK_RUNS;
#define EXPAND(name, bits, indices, has_signs)                                                     \
    if (code == PLN_CODE_##name)                                                                   \
        expand_as(entries, codes, first, end, span, indices, has_signs, bits);
    PLN_CODEBOOK_SHAPES(EXPAND)
#undef EXPAND
}

#endif
