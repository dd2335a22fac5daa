/* Kernels for data that is only passing through: chains of elementwise ops, and transposes. */
#ifndef PLANISH_CPU_INNER_CHAIN_H
#define PLANISH_CPU_INNER_CHAIN_H

#include "backends/cpu/inner/elements.h"

enum { GROUP_VECTORS = LANES < 8 ? 4 : PLN_CHAIN_COLUMNS / LANES, GROUP = GROUP_VECTORS * LANES };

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

PLN_INLINE void apply_link(const pln_link *link, int64_t row, int64_t column, floats *group) {
    if (link->op == PLN_OP_SCALE) {
        float factor = link->row_factors ? link->row_factors[row] : link->factor;
        FOR_GROUP group[v] *= factor;
    } else if (link->op != PLN_OP_CAST) {
        floats operand[GROUP_VECTORS];
        load_group(&link->operand, row, column, operand);
        if (link->op == PLN_OP_ADD)
            FOR_GROUP group[v] += operand[v];
        else if (link->op == PLN_OP_MUL)
            FOR_GROUP group[v] *= operand[v];
        else
            FOR_GROUP group[v] = silu(group[v]) * operand[v];
    }
    if (link->dtype == PLN_BF16)
        FOR_GROUP group[v] = round_to_bf16(group[v]);
    else if (link->dtype == PLN_F16)
        FOR_GROUP group[v] = round_to_f16(group[v]);
}

PLN_INLINE void put(void *target, words v, bool is_streamed) {
    if (is_streamed)
        store_streaming(target, v);
    else
        store(target, (floats)v);
}

PLN_INLINE void store_group(pln_dtype dtype, char *start, int64_t at, bool is_streamed,
                            const floats *group) {
    if (dtype == PLN_F32) {
        FOR_GROUP put(start + (at + v * LANES) * 4, (words)group[v], is_streamed);
    } else if (dtype == PLN_F16) {
        FOR_GROUP store_f16(start + (at + v * LANES) * 2, group[v]);
    } else {
        FOR_GROUP if (v % 2 == 0) put(
            start + (at + v * LANES) * 2,
            high_halves(bf16_in_high_half(group[v]), bf16_in_high_half(group[v + 1])), is_streamed);
    }
}

static void run_chain(const pln_chain *restrict chain) {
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

PLN_INLINE void transpose_square(const char *source, int64_t stride, intptr_t ahead, char *target,
                                 int64_t target_stride, int size) {
    words lines[LANES], next[LANES];
    PLN_UNROLL
    for (int i = 0; i < LANES; i++, source += stride * size) {
        pln_prefetch(source, ahead, false);
        lines[i] = size == 2 ? load_halves(source) : load_words(source);
    }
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
    for (int i = 0; i < LANES; i++, target += target_stride * size) {
        if (size == 2)
            store_halves(target, lines[i]);
        else
            store(target, (floats)lines[i]);
    }
}

static void transpose(const pln_rows_in *source, int64_t rows, int64_t columns, char *target,
                      int64_t stride) {
    int64_t size = pln_element_bytes(source->dtype);
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            const char *from = source->start + (row * source->stride + column) * size;
            char *to = target + (column * stride + row) * size;
            if (size == 2)
                transpose_square(from, source->stride, source->ahead, to, stride, 2);
            else
                transpose_square(from, source->stride, source->ahead, to, stride, 4);
        }
    }
}

#endif
