/* Looking up a span's codebook indices, which leaves the chunks of a table's 4-bit codes. */
#ifndef PLANISH_CPU_INNER_CODEBOOK_H
#define PLANISH_CPU_INNER_CODEBOOK_H

#include "backends/cpu/inner/vector.h"

enum { CHUNK_RUNS = PLN_CHUNK_COLUMNS / PLN_RUN_COLUMNS };

/* A run is one line. */
typedef struct expanded_span {
    _Alignas(64) uint8_t lines[PLN_SPAN_RUNS * PLN_LINE_BYTES];
} expanded_span;

/* The bits of each row's string from bit `first` on, of which `count` are wanted. */
PLN_INLINE words load_bits(const uint8_t *string, int first, int count) {
    const uint8_t *line = string + first / 32 * PLN_LINE_BYTES;
    words bits = load_words(line) >> first % 32;
    if (first % 32 + count > 32)
        bits |= load_words(line + PLN_LINE_BYTES) << (32 - first % 32);
    return bits;
}

PLN_INLINE words look_up_run(const uint32_t *entries, const uint8_t *lanes, int run, int bits,
                             int indices) {
    uint32_t mask = ((1U << bits) - 1) % PLN_MOST_ENTRIES;
    words index = load_bits(lanes, run * bits, bits), digits = gather(entries, index & mask);
    if (bits > PLN_SHIFT_BIT)
        digits |= (words)((ints)(index << (31 - PLN_SHIFT_BIT)) >> 31) & 0x44444444;
    if (indices == 2) {
        index = load_bits(lanes + bits * PLN_LINE_BYTES, run * bits, bits);
        digits |= gather(entries, index & mask) << 4;
    }
    return digits;
}

PLN_INLINE void expand_as(const uint32_t *entries, const uint8_t *codes, int first_chunk, int end,
                          uint8_t *lines, int indices, bool has_signs, int bits) {
    const uint8_t *signs = codes + indices * bits * PLN_LINE_BYTES;
    for (int chunk = first_chunk; chunk < end; chunk++) {
        for (int lane = 0; lane < PLN_LINE_BYTES; lane += LANES * 4) {
            PLN_UNROLL
            for (int i = 0; i < CHUNK_RUNS; i++) {
                int run = chunk * CHUNK_RUNS + i;
                words line = look_up_run(entries, codes + lane, run, bits, indices);
                if (has_signs)
                    line |=
                        load_words(signs + chunk * PLN_LINE_BYTES + lane) << (3 - i) & 0x88888888;
                store(lines + run * PLN_LINE_BYTES + lane, (floats)line);
            }
        }
    }
}

/* Fills in `chunks` chunks from `first_chunk`. */
static __attribute__((noinline)) void
expand_span(pln_code code, const uint8_t *codes, int first_chunk, int chunks, expanded_span *span) {
    const pln_codebook *book = pln_codebook_of(code);
    const uint32_t *entries = pln_cpu_codebook(code);
    int end = first_chunk + chunks;
    if (book->indices == 2)
        expand_as(entries, codes, first_chunk, end, span->lines, 2, book->has_signs,
                  book->index_bits);
    else if (book->has_signs)
        expand_as(entries, codes, first_chunk, end, span->lines, 1, true, book->index_bits);
    else
        expand_as(entries, codes, first_chunk, end, span->lines, 1, false, PLN_SHIFT_BIT + 1);
}

#endif
