/* The least, the greatest and rounding up, for both libraries and the command. */
#ifndef PLANISH_COMMON_ARITHMETIC_H
#define PLANISH_COMMON_ARITHMETIC_H

#include <stdint.h>

/* Each has a signed and an unsigned form, so that neither -1 nor SIZE_MAX changes its meaning. */
#define PLN_DEFINE_ARITHMETIC(type, suffix)                                                        \
    static inline type pln_min_##suffix(type a, type b) {                                          \
        return a < b ? a : b;                                                                      \
    }                                                                                              \
    static inline type pln_max_##suffix(type a, type b) {                                          \
        return a > b ? a : b;                                                                      \
    }                                                                                              \
    static inline type pln_ceil_div_##suffix(type count, type unit) {                              \
        return (count + unit - 1) / unit;                                                          \
    }                                                                                              \
    static inline type pln_round_up_##suffix(type count, type unit) {                              \
        return (count + unit - 1) / unit * unit;                                                   \
    }
PLN_DEFINE_ARITHMETIC(int64_t, signed)
PLN_DEFINE_ARITHMETIC(uint64_t, unsigned)

// clang-format off
#define PLN_BY_SIGN(name, a, b)                                                                    \
    _Generic((a) | (b), unsigned long: name##_unsigned, unsigned long long: name##_unsigned,       \
             default: name##_signed)(a, b)
// clang-format on

/* For integers: a float does not compile. Each argument is evaluated once. */
#define pln_min(a, b) PLN_BY_SIGN(pln_min, a, b)
#define pln_max(a, b) PLN_BY_SIGN(pln_max, a, b)
#define pln_ceil_div(count, unit) PLN_BY_SIGN(pln_ceil_div, count, unit)
#define pln_round_up(count, unit) PLN_BY_SIGN(pln_round_up, count, unit)

#endif
