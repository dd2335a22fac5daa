/* Transposes, a square of one vector's width at a time. */
#ifndef PLANISH_CPU_INNER_TRANSPOSE_H
#define PLANISH_CPU_INNER_TRANSPOSE_H

#include "backends/cpu/inner/vector.h"

/* Hides the sum from the compiler, which would otherwise keep every line's address on the stack. */
PLN_INLINE char *next_line(const char *line, int64_t stride) {
    uintptr_t address = (uintptr_t)line + (uintptr_t)stride;
    __asm__("" : "+r"(address));
    return (char *)address;
}

/* The stride counts bytes. */
PLN_INLINE void store_transposed(words lines[LANES], char *target, int64_t stride) {
    words next[LANES];
    PLN_UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        PLN_UNROLL
        for (int i = 0; i < LANES; i++)
            next[i] = zip(lines[i / 2], lines[LANES / 2 + i / 2], i % 2);
        PLN_UNROLL
        for (int i = 0; i < LANES; i++)
            lines[i] = next[i];
    }
    PLN_UNROLL
    for (int i = 0; i < LANES; i++, target = next_line(target, stride))
        store(target, (floats)lines[i]);
}

/* A square one vector wide. Halves of two rows pair up, as words for the even columns and the odd.
 */
PLN_INLINE void transpose_square(const char *source, int64_t stride, char *target,
                                 int64_t target_stride, bool has_halves) {
    words lines[LANES], odd[LANES];
    PLN_UNROLL
    for (int i = 0; i < LANES; i++) {
        lines[i] = load_words(source);
        source = next_line(source, stride);
        if (has_halves) {
            words lower = load_words(source);
            source = next_line(source, stride);
            odd[i] = lines[i] >> 16 | (lower & 0xffff0000);
            lines[i] = (lines[i] & 0xffff) | lower << 16;
        }
    }
    store_transposed(lines, target, target_stride << has_halves);
    if (has_halves)
        store_transposed(odd, target + target_stride, 2 * target_stride);
}

/* A walk over the next tile of rows, one row after another, as memory gives them soonest. */
typedef struct lookahead {
    const char *start;
    intptr_t row, at;
    int64_t row_bytes, stride;
} lookahead;

PLN_INLINE void prefetch_more(lookahead *next, int64_t bytes) {
    for (; bytes > 0; bytes -= 64) {
        pln_prefetch(next->start, next->row + next->at, false);
        next->at += 64;
        if (next->at >= next->row_bytes)
            next->at = 0, next->row += next->stride;
    }
}

static void transpose(const pln_rows_in *restrict source, int64_t rows, int64_t columns,
                      char *target, int64_t stride) {
    int64_t size = pln_element_bytes(source->dtype), side = LANES * 4 / size;
    for (int64_t row = 0; row < rows; row += side) {
        /* Each tile of rows prefetches the next, and the last what a later call will start with. */
        bool goes_down = row + side < rows || columns == source->stride;
        lookahead next = {source->start,
                          size * (goes_down ? (row + side) * source->stride : columns), 0,
                          size * columns, size * source->stride};
        for (int64_t column = 0; column < columns; column += side) {
            const char *from = source->start + (row * source->stride + column) * size;
            char *to = target + (column * stride + row) * size;
            prefetch_more(&next, side * LANES * 4);
            if (size == 2)
                transpose_square(from, source->stride * 2, to, stride * 2, true);
            else
                transpose_square(from, source->stride * 4, to, stride * 4, false);
        }
    }
}

#endif
