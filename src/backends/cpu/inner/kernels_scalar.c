/* The portable kernels: no intrinsics, only what the compiler makes of four-lane vectors. */
#define LANES 4
#define FLOAT_ROWS 4
#define INT8_ROWS 2
#define SIGNED_BYTES 1
#define DOT_HAS_RANGES 0
#define DOT_PAIRS_ROWS 0

#include "backends/cpu/inner/kernels.h"

typedef double doubles __attribute__((vector_size(LANES * 8)));
typedef int16_t shorts __attribute__((vector_size(LANES * 4)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(LANES * 4)));
typedef uint16_t lane_halves __attribute__((vector_size(LANES * 2)));
typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));

/* Not fused: without the instruction, that would be done in software. */
PLN_INLINE floats multiply_add(floats a, floats b, floats c) {
    return a * b + c;
}

PLN_INLINE floats fused_multiply_add(floats a, floats b, floats c) {
    doubles product = __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles);
    return __builtin_convertvector(product + __builtin_convertvector(c, doubles), floats);
}

PLN_INLINE bool has_nan(floats v) {
    return largest_lane((ints)v & 0x7fffffff) > 0x7f800000;
}

PLN_INLINE floats if_nan(floats v, floats yes, floats no) {
    return choose(((ints)v & 0x7fffffff) > 0x7f800000, yes, no);
}

PLN_INLINE floats clamp(floats v, float lowest, float highest) {
    return choose(v > highest, splat(highest), choose(v < lowest, splat(lowest), v));
}

PLN_INLINE ints larger_ints(ints a, ints b) {
    return (ints)choose(a > b, (floats)a, (floats)b);
}

PLN_INLINE float sum_of_lanes(floats v) {
    return (v[0] + v[2]) + (v[1] + v[3]);
}

PLN_INLINE int32_t largest_lane(ints v) {
    return (int32_t)pln_max(pln_max(v[0], v[1]), pln_max(v[2], v[3]));
}

PLN_INLINE floats load_f16(const void *source) {
    words halves = load_halves(source);
    ints rest = (ints)(halves & 0x7fff);
    ints normal = (rest << 13) + ((127 - 15) << 23);
    normal |= ((rest >= 0x7c00) & 0x7f800000) | ((rest > 0x7c00) & 0x400000);
    floats magnitude = choose(rest < 0x400, to_floats(rest) * 0x1p-24f, (floats)normal);
    return (floats)((words)magnitude | (halves & 0x8000) << 16);
}

PLN_INLINE void store_f16(void *target, floats v) {
    for (int i = 0; i < LANES; i++)
        pln_store(PLN_F16, target, i, v[i]);
}

PLN_INLINE words load_halves(const void *source) {
    lane_halves halves;
    memcpy(&halves, source, sizeof halves);
    return __builtin_convertvector(halves, words);
}

PLN_INLINE words load_bytes(const void *source) {
    lane_bytes bytes;
    memcpy(&bytes, source, sizeof bytes);
    return __builtin_convertvector(bytes, words);
}

PLN_INLINE void store_halves(void *target, words v) {
    lane_halves halves = __builtin_convertvector(v, lane_halves);
    memcpy(target, &halves, sizeof halves);
}

PLN_INLINE void store_bytes(void *target, ints v) {
    lane_bytes bytes = __builtin_convertvector(v, lane_bytes);
    memcpy(target, &bytes, sizeof bytes);
}

PLN_INLINE ints load_signed_bytes(const void *source) {
    return (ints)(load_bytes(source) << 24) >> 24;
}

PLN_INLINE void store_streaming(void *target, words v) {
    store(target, (floats)v);
}

PLN_INLINE words high_halves(words a, words b) {
    uint16_t halves[2 * LANES];
    store_halves(halves, a >> 16);
    store_halves(halves + LANES, b >> 16);
    return load_words(halves);
}

PLN_INLINE words zip(words a, words b, int half) {
    return (words){a[2 * half], b[2 * half], a[2 * half + 1], b[2 * half + 1]};
}

PLN_INLINE words gather(const uint32_t *table, const uint16_t *indices, int step) {
    return (words){table[indices[0]], table[indices[step]], table[indices[2 * step]],
                   table[indices[3 * step]]};
}

PLN_INLINE words look_up(const uint8_t table[16], words codes) {
    uint8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = table[bytes[i]];
    return load_words(bytes);
}

PLN_INLINE shorts even_bytes(words v) {
    return (shorts)((unsigned_shorts)v << 8) >> 8;
}

/* Two products of signed bytes fit in 16 bits, because x is never -128. */
PLN_INLINE ints dot(code_range range, ints partial, words codes, const int8_t *x, int quad) {
    (void)range;
    words four = splat_word(x + quad * 4);
    shorts pairs =
        even_bytes(codes) * even_bytes(four) + ((shorts)codes >> 8) * ((shorts)four >> 8);
    return partial + ((ints)((words)pairs << 16) >> 16) + ((ints)pairs >> 16);
}

const pln_isa pln_isa_scalar = KERNELS_NAMED("portable");
