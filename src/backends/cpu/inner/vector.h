/* Vectors of LANES elements, on which C's operators work lane by lane. Each kernels_*.c defines
 * these, includes this file, fills in the primitives that it declares, and includes kernels.h:
 *
 *   LANES          floats a vector
 *   FLOAT_ROWS     rows of two vectors that a float product keeps in registers
 *   INT8_ROWS      the same for an int8 product
 *   SIGNED_BYTES   1 if dot() takes WIDE codes as signed bytes, 0 if as unsigned
 *   DOT_HAS_RANGES 1 if dot() is quicker for some ranges than for WIDE */
#ifndef PLANISH_CPU_INNER_VECTOR_H
#define PLANISH_CPU_INNER_VECTOR_H

#include <string.h>

#include "backends/cpu/isa.h"

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));

/* Codes of up to 4 bits, of up to 6, and whole bytes. Smaller codes allow narrower sums. */
typedef enum code_range { NARROW, MEDIUM, WIDE } code_range;

/* The first may round the product. The second never does. */
PLN_INLINE floats multiply_add(floats a, floats b, floats c);
PLN_INLINE floats fused_multiply_add(floats a, floats b, floats c);
PLN_INLINE ints larger_ints(ints a, ints b);
PLN_INLINE float sum_of_lanes(floats v);
PLN_INLINE int32_t largest_lane(ints v);
PLN_INLINE floats load_f16(const void *source);
PLN_INLINE void store_f16(void *target, floats v);
/* The loads extend with zeros. The stores take values that fit: unsigned halves, signed bytes. */
PLN_INLINE words load_halves(const void *source);
PLN_INLINE words load_bytes(const void *source);
PLN_INLINE void store_halves(void *target, words v);
PLN_INLINE void store_bytes(void *target, ints v);
PLN_INLINE ints load_signed_bytes(const void *source);
/* Each byte of `codes`, which is below 16, replaced by its entry of the table. */
PLN_INLINE words look_up(const uint8_t table[16], words codes);
/* Adds to each lane the four products of its bytes of `codes` and the signed bytes of `x`. After at
 * most PLN_CHUNK_QUADS of those from zero, dot_total gives the sums as integers. */
PLN_INLINE ints dot(code_range range, ints partial, words codes, words x);
PLN_INLINE ints dot_total(code_range range, ints partial);

PLN_INLINE floats splat(float value) {
    return value - (floats){0};
}

PLN_INLINE floats to_floats(ints v) {
    return __builtin_convertvector(v, floats);
}

PLN_INLINE floats choose(ints mask, floats yes, floats no) {
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

PLN_INLINE words load_words(const void *source) {
    words v;
    memcpy(&v, source, sizeof v);
    return v;
}

PLN_INLINE words splat_word(const void *source) {
    uint32_t word;
    memcpy(&word, source, sizeof word);
    return word + (words){0};
}

PLN_INLINE floats load(const void *source) {
    return (floats)load_words(source);
}

PLN_INLINE void store(void *target, floats v) {
    memcpy(target, &v, sizeof v);
}

PLN_INLINE floats load_as(pln_dtype dtype, const void *source) {
    if (dtype == PLN_F32)
        return load(source);
    return dtype == PLN_F16 ? load_f16(source) : (floats)(load_halves(source) << 16);
}

PLN_INLINE words bf16_bits(floats v) {
    words bits = (words)v;
    ints is_nan = (ints)(bits & 0x7fffffff) > 0x7f800000;
    words rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (words)choose(is_nan, (floats)(bits | 0x400000), (floats)rounded) >> 16;
}

PLN_INLINE void store_as(pln_dtype dtype, void *target, floats v) {
    if (dtype == PLN_F32)
        store(target, v);
    else if (dtype == PLN_F16)
        store_f16(target, v);
    else
        store_halves(target, bf16_bits(v));
}

/* Into the second-level cache, which can have more reads in flight than the first. A prefetch
 * never faults, so the address may lie outside any object. */
PLN_INLINE void prefetch(const void *base, intptr_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset), 0, 2);
}

/* Adding this to a small float leaves the nearest integer in the low bits. */
#define ROUNDER 0x1.8p23f
#define ROUNDER_BITS 0x4b400000

#endif
