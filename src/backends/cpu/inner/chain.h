/* Kernels for data that is only passing through: chains of elementwise ops, and transposes. */
#ifndef PLANISH_CPU_INNER_CHAIN_H
#define PLANISH_CPU_INNER_CHAIN_H

#include "backends/cpu/inner/elements.h"

enum { GROUP_VECTORS = LANES < 16 ? 4 : PLN_CHAIN_COLUMNS / LANES, GROUP = GROUP_VECTORS * LANES };

#define FOR_GROUP PLN_UNROLL for (int v = 0; v < GROUP_VECTORS; v++)

PLN_INLINE void load_group_as(pln_dtype dtype, const char *start, intptr_t ahead, floats *group) {
    FOR_GROUP {
        int64_t offset = v * LANES * pln_element_bytes(dtype);
        if (offset % 64 == 0)
            pln_prefetch(start + offset, ahead, false);
        group[v] = load_as(dtype, start + offset);
    }
}

PLN_INLINE void load_group(const pln_rows_in *rows, int64_t row, int64_t column, floats *group) {
    int64_t at = row * rows->stride + column;
#define LOAD_GROUP(constant)                                                                       \
    load_group_as(constant, rows->start + at * pln_element_bytes(constant), rows->ahead, group)
    FOR_DTYPE(rows->dtype, LOAD_GROUP)
}

/* Leaves each value's nearest bf16 in its high half. One test finds the rare NaN in any. */
PLN_INLINE void carry_to_bf16(floats *group) {
    floats total = group[0] + group[1];
    FOR_GROUP if (v > 0 && v % 2 == 0) total += group[v] + group[v + 1];
    if (__builtin_expect(has_nan(total), 0))
        FOR_GROUP group[v] = (floats)bf16_in_high_half(group[v]);
    else
        FOR_GROUP group[v] = (floats)carry_into_high_half((words)group[v]);
}

PLN_INLINE void apply_link(const pln_link *link, int64_t row, int64_t column, floats *group) {
    if (link->op == PLN_OP_SCALE) {
        float factor = link->row_factors ? link->row_factors[row] : link->factor;
        FOR_GROUP group[v] *= factor;
    } else if (link->op != PLN_OP_CAST) {
        floats operand[GROUP_VECTORS];
        load_group(&link->operand, row, column, operand);
        if (link->op == PLN_OP_ADD)
            FOR_GROUP group[v] += operand[v];
        else if (link->op == PLN_ADD_SCALED)
            FOR_GROUP group[v] = multiply_add(operand[v], splat(link->factor), group[v]);
        else if (link->op == PLN_OP_MUL)
            FOR_GROUP group[v] *= operand[v];
        else
            FOR_GROUP group[v] = silu(group[v]) * operand[v];
    }
    if (link->dtype == PLN_BF16) {
        carry_to_bf16(group);
        FOR_GROUP group[v] = (floats)((words)group[v] & 0xffff0000);
    } else if (link->dtype == PLN_F16) {
        FOR_GROUP group[v] = round_to_f16(group[v]);
    }
}

PLN_INLINE void put(void *target, words v, bool is_streamed) {
    if (is_streamed)
        store_streaming(target, v);
    else
        store(target, (floats)v);
}

PLN_INLINE void store_group(pln_dtype dtype, char *start, int64_t at, bool is_streamed,
                            floats *group) {
    if (dtype == PLN_F32) {
        FOR_GROUP put(start + (at + v * LANES) * 4, (words)group[v], is_streamed);
    } else if (dtype == PLN_F16) {
        FOR_GROUP store_f16(start + (at + v * LANES) * 2, group[v]);
    } else {
        carry_to_bf16(group);
        FOR_GROUP if (v % 2 == 0)
            put(start + (at + v * LANES) * 2, high_halves((words)group[v], (words)group[v + 1]),
                is_streamed);
    }
}

static void copy_rows(const pln_chain *restrict chain) {
    int64_t size = pln_element_bytes(chain->dtype);
    for (int64_t row = 0; row < chain->rows; row++) {
        const char *from = chain->source.start + row * chain->source.stride * size;
        char *to = chain->target + row * chain->stride * size;
        for (int64_t at = 0; at < chain->columns * size; at += LANES * 4) {
            pln_prefetch(from + at, chain->source.ahead, false);
            put(to + at, load_words(from + at), chain->is_streamed);
        }
    }
}

static void run_chain(const pln_chain *restrict chain) {
    if (chain->count == 0 && chain->source.dtype == chain->dtype) {
        copy_rows(chain);
        return;
    }
    for (int64_t row = 0; row < chain->rows; row++) {
        for (int64_t column = 0; column < chain->columns; column += GROUP) {
            floats group[GROUP_VECTORS];
            load_group(&chain->source, row, column, group);
            for (int i = 0; i < chain->count; i++)
                apply_link(&chain->links[i], row, column, group);
            store_group(chain->dtype, chain->target, row * chain->stride + column,
                        chain->is_streamed, group);
        }
    }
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
