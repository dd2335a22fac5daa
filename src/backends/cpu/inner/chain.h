/* Chains of elementwise ops, whose values stay in registers from the load to the store. */
#ifndef PLANISH_CPU_INNER_CHAIN_H
#define PLANISH_CPU_INNER_CHAIN_H

#include "backends/cpu/inner/activations.h"

enum { GROUP_VECTORS = LANES < 16 ? 4 : PLN_CHAIN_COLUMNS / LANES, GROUP = GROUP_VECTORS * LANES };

#define FOR_GROUP PLN_UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
#define FOR_PAIRS PLN_UNROLL for (int v = 0; v < GROUP_VECTORS; v += 2)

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

#if defined(__AVX512BF16__)
/* Each value's nearest bf16, two vectors' in one. The instruction takes subnormals for zero. */
PLN_INLINE void pack_bf16(const floats *group, words *pairs) {
    enum { SUBNORMAL = 0x20 };
    __mmask16 subnormals = 0;
    FOR_GROUP subnormals = _kor_mask16(subnormals, _mm512_fpclass_ps_mask(group[v], SUBNORMAL));
    if (__builtin_expect(subnormals != 0, 0))
        FOR_PAIRS pairs[v / 2] =
            high_halves(bf16_in_high_half(group[v]), bf16_in_high_half(group[v + 1]));
    else
        FOR_PAIRS pairs[v / 2] = (words)_mm512_cvtne2ps_pbh(group[v + 1], group[v]);
}

PLN_INLINE void unpack_bf16(const words *pairs, floats *group) {
    FOR_GROUP group[v] = (floats)_mm512_maskz_permutexvar_epi16(
        0xaaaaaaaa, (__m512i)((lane_numbers() + v % 2 * LANES) << 16), (__m512i)pairs[v / 2]);
}

PLN_INLINE void round_group_to_bf16(floats *group) {
    words pairs[GROUP_VECTORS / 2];
    pack_bf16(group, pairs);
    unpack_bf16(pairs, group);
}
#else
/* Leaves each value's nearest bf16 in its high half. One test finds the rare NaN in any. */
PLN_INLINE void carry_to_bf16(floats *group) {
    floats total = group[0] + group[1];
    FOR_GROUP if (v > 0 && v % 2 == 0) total += group[v] + group[v + 1];
    if (__builtin_expect(has_nan(total), 0))
        FOR_GROUP group[v] = (floats)bf16_in_high_half(group[v]);
    else
        FOR_GROUP group[v] = (floats)carry_into_high_half((words)group[v]);
}

PLN_INLINE void pack_bf16(floats *group, words *pairs) {
    carry_to_bf16(group);
    FOR_PAIRS pairs[v / 2] = high_halves((words)group[v], (words)group[v + 1]);
}

PLN_INLINE void round_group_to_bf16(floats *group) {
    carry_to_bf16(group);
    FOR_GROUP group[v] = (floats)((words)group[v] & 0xffff0000);
}
#endif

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
    if (link->dtype == PLN_BF16)
        round_group_to_bf16(group);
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
                            floats *group) {
    if (dtype == PLN_F32) {
        FOR_GROUP put(start + (at + v * LANES) * 4, (words)group[v], is_streamed);
    } else if (dtype == PLN_F16) {
        FOR_GROUP store_f16(start + (at + v * LANES) * 2, group[v]);
    } else {
        words pairs[GROUP_VECTORS / 2];
        pack_bf16(group, pairs);
        FOR_PAIRS put(start + (at + v * LANES) * 2, pairs[v / 2], is_streamed);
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

#endif
