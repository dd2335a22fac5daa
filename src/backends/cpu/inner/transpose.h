/* Transposes, a square of one vector's width at a time. */
#ifndef PLANISH_CPU_INNER_TRANSPOSE_H
#define PLANISH_CPU_INNER_TRANSPOSE_H

#include "backends/cpu/inner/vector.h"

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
    for (int i = 0; i < LANES; i++)
        store(target + i * stride, (floats)lines[i]);
}

PLN_INLINE words load_line(const char *line, intptr_t ahead) {
    pln_prefetch(line, ahead, false);
    return load_words(line);
}

/* A square one vector wide. Halves of two rows pair up, as words for the even columns and the odd.
 */
PLN_INLINE void transpose_square(const char *source, int64_t stride, intptr_t ahead, char *target,
                                 int64_t target_stride, bool has_halves) {
    words lines[LANES], odd[LANES];
    PLN_UNROLL
    for (int i = 0; i < LANES; i++) {
        lines[i] = load_line(source + (i << has_halves) * stride, ahead);
        if (has_halves) {
            words lower = load_line(source + (2 * i + 1) * stride, ahead);
            odd[i] = lines[i] >> 16 | (lower & 0xffff0000);
            lines[i] = (lines[i] & 0xffff) | lower << 16;
        }
    }
    store_transposed(lines, target, target_stride << has_halves);
    if (has_halves)
        store_transposed(odd, target + target_stride, 2 * target_stride);
}

static void transpose(const pln_rows_in *restrict source, int64_t rows, int64_t columns,
                      char *target, int64_t stride) {
    int64_t size = pln_element_bytes(source->dtype), side = LANES * 4 / size;
    for (int64_t row = 0; row < rows; row += side) {
        /* Each band of rows prefetches the next, and the last what a later call will start with. */
        bool goes_down = row + side < rows || columns == source->stride;
        intptr_t ahead =
            size * (goes_down ? side * source->stride : columns - row * source->stride);
        for (int64_t column = 0; column < columns; column += side) {
            const char *from = source->start + (row * source->stride + column) * size;
            char *to = target + (column * stride + row) * size;
            if (size == 2)
                transpose_square(from, source->stride * 2, ahead, to, stride * 2, true);
            else
                transpose_square(from, source->stride * 4, ahead, to, stride * 4, false);
        }
    }
}

#endif
