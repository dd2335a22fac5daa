/* Vectors of LANES elements, on which C's operators work lane by lane. Each kernels_*.c defines
 * these, includes this file, fills in the primitives that it declares, and includes kernels.h:
 *
 *   LANES          floats a vector
 *   FLOAT_ROWS     rows of two vectors that a float product keeps in registers
 *   INT8_ROWS      the same for an int8 product
 *   SIGNED_BYTES   1 if dot() takes WIDE codes as signed bytes, 0 if as unsigned
 *   DOT_HAS_RANGES 1 if dot() is quicker for some ranges than for WIDE
 *   DOT_PAIRS_ROWS 1 to multiply many rows as paired_rows.h does */
#ifndef PLANISH_CPU_INNER_VECTOR_H
#define PLANISH_CPU_INNER_VECTOR_H

#include <string.h>

#include "backends/cpu/device/isa.h"

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));

/* Codes of up to 4 bits, of up to 7, and whole bytes. Smaller codes allow narrower sums. */
typedef enum code_range { NARROW, MEDIUM, WIDE } code_range;

/* The first may round the product. The second never does. */
PLN_ALWAYS_INLINE floats multiply_add(floats a, floats b, floats c);
PLN_INLINE floats fused_multiply_add(floats a, floats b, floats c);
PLN_INLINE bool has_nan(floats v);
PLN_INLINE floats if_nan(floats v, floats yes, floats no);
/* `v` brought within the limits. NaN stays. */
PLN_INLINE floats clamp(floats v, float lowest, float highest);
PLN_INLINE ints larger_ints(ints a, ints b);
PLN_INLINE float sum_of_lanes(floats v);
PLN_INLINE int32_t largest_lane(ints v);
PLN_ALWAYS_INLINE floats load_f16(const void *source);
PLN_INLINE void store_f16(void *target, floats v);
/* The loads extend with zeros. The stores take values that fit: unsigned halves, signed bytes. */
PLN_ALWAYS_INLINE words load_halves(const void *source);
PLN_INLINE words load_bytes(const void *source);
PLN_INLINE void store_halves(void *target, words v);
PLN_INLINE void store_bytes(void *target, ints v);
PLN_ALWAYS_INLINE ints load_signed_bytes(const void *source);
/* To an aligned address, past the caches if that can be done. */
PLN_INLINE void store_streaming(void *target, words v);
/* The high 16 bits of each lane of `a`, and then of `b`. */
PLN_INLINE words high_halves(words a, words b);
/* The lanes of the first (0) or second (1) halves of `a` and `b`, in turn. */
PLN_INLINE words zip(words a, words b, int half);
/* Each byte of `codes`, which is below 16, replaced by its entry of the table. */
PLN_INLINE words look_up(const uint8_t table[16], words codes);
/* The entries that every `step`th of the indices names, one for each lane. */
PLN_INLINE words gather(const uint32_t *table, const uint16_t *indices, int step);
/* Adds to each lane the four products of its bytes of `codes` and quad `quad` of the signed bytes
 * `x`, which are a multiple of 16. After at most PLN_CHUNK_QUADS of those from dot_start, dot_total
 * gives `start` plus the sums. */
PLN_INLINE ints dot(code_range range, ints partial, words codes, const int8_t *x, int quad);

#if DOT_HAS_RANGES
PLN_INLINE ints dot_start(code_range range, ints start);
PLN_INLINE ints dot_total(code_range range, ints partial, ints start);
#else
PLN_INLINE ints dot_start(code_range range, ints start) {
    (void)range;
    return start;
}

PLN_INLINE ints dot_total(code_range range, ints partial, ints start) {
    (void)range;
    (void)start;
    return partial;
}
#endif

PLN_ALWAYS_INLINE floats splat(float value) {
    return value - (floats){0};
}

PLN_ALWAYS_INLINE floats to_floats(ints v) {
    return __builtin_convertvector(v, floats);
}

PLN_INLINE floats choose(ints mask, floats yes, floats no) {
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

PLN_ALWAYS_INLINE words load_words(const void *source) {
    words v;
    memcpy(&v, source, sizeof v);
    return v;
}

PLN_INLINE words lane_numbers(void) {
    static const uint32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_words(numbers);
}

PLN_INLINE words splat_word(const void *source) {
    uint32_t word;
    memcpy(&word, source, sizeof word);
    return word + (words){0};
}

PLN_ALWAYS_INLINE floats load(const void *source) {
    return (floats)load_words(source);
}

PLN_ALWAYS_INLINE void store(void *target, floats v) {
    memcpy(target, &v, sizeof v);
}

#define FOR_DTYPE(dtype, CALL)                                                                     \
    if ((dtype) == PLN_F32)                                                                        \
        CALL(PLN_F32);                                                                             \
    else if ((dtype) == PLN_F16)                                                                   \
        CALL(PLN_F16);                                                                             \
    else                                                                                           \
        CALL(PLN_BF16);

PLN_ALWAYS_INLINE floats load_as(pln_dtype dtype, const void *source) {
    if (dtype == PLN_F32)
        return load(source);
    return dtype == PLN_F16 ? load_f16(source) : (floats)(load_halves(source) << 16);
}

/* Rounds to nearest even. The low half is left with whatever that makes of it. */
PLN_INLINE words carry_into_high_half(words bits) {
    return bits + 0x7fff + (bits >> 16 & 1);
}

PLN_INLINE words bf16_in_high_half(floats v) {
    return (words)if_nan(v, (floats)((words)v | 0x400000), (floats)carry_into_high_half((words)v));
}

PLN_INLINE floats round_to_bf16(floats v) {
    return (floats)(bf16_in_high_half(v) & 0xffff0000);
}

PLN_INLINE floats round_to_f16(floats v) {
    uint16_t halves[LANES];
    store_f16(halves, v);
    return load_f16(halves);
}

PLN_INLINE void store_as(pln_dtype dtype, void *target, floats v) {
    if (dtype == PLN_F32)
        store(target, v);
    else if (dtype == PLN_F16)
        store_f16(target, v);
    else
        store_halves(target, bf16_in_high_half(v) >> 16);
}

/* Adding this to a small float leaves the nearest integer in the low bits. */
#define ROUNDER 0x1.8p23f
#define ROUNDER_BITS 0x4b400000

#endif
