/* The exponential, and the activations built on it. */
#ifndef PLANISH_CPU_INNER_ACTIVATIONS_H
#define PLANISH_CPU_INNER_ACTIVATIONS_H

#include "backends/cpu/inner/vector.h"

/* e^x as 2^n * e^r with |r| <= ln(2) / 2, to about one unit in the last place. It is quicker if
 * the caller knows that the result is a normal float, or NaN. */
PLN_INLINE floats exponential_as(floats x, bool is_normal) {
    x = is_normal ? x : clamp(x, -104, 89);
    floats shifted = multiply_add(x, splat(1.44269504f), splat(ROUNDER)), n = shifted - ROUNDER;
    floats r = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
    /* The terms go in pairs, for a shorter chain of dependent steps. */
    floats square = r * r, series = multiply_add(r, splat(1.0f / 5040), splat(1.0f / 720));
    series = multiply_add(series, square, multiply_add(r, splat(1.0f / 120), splat(1.0f / 24)));
    series = multiply_add(series, square, multiply_add(r, splat(1.0f / 6), splat(0.5f)));
    series = multiply_add(series, square, r) + 1.0f;
#if defined(__AVX512F__)
    return _mm512_scalef_ps(series, n);
#else
    if (is_normal)
        return series * (floats)(((words)shifted + 127) << 23);
    /* 2^n comes in two factors, so that the result can overflow or be subnormal. */
    words whole = (words)shifted - ROUNDER_BITS, half = (words)((ints)whole >> 1);
    return series * (floats)((half + 127) << 23) * (floats)((whole - half + 127) << 23);
#endif
}

PLN_INLINE floats exponential(floats x) {
    return exponential_as(x, false);
}

PLN_INLINE floats minus_magnitude(floats x) {
    return (floats)((words)x | 0x80000000);
}

PLN_INLINE floats sigmoid(floats x) {
    floats small = exponential(minus_magnitude(x));
    return choose(x < 0.0f, small, splat(1)) / (1.0f + small);
}

/* Below -88 the exponential overflows, and a result under 1e-36 becomes zero. */
PLN_INLINE floats silu(floats x) {
    return x / (1.0f + exponential(-x));
}

/* The normal distribution's tail is e^(-x^2 / 2) times a slowly changing factor. These are a
 * least-squares fit to that factor, within 5e-7 of it. */
PLN_INLINE floats gelu(floats x) {
    static const float terms[] = {0.0358182643f, -0.157799029f, 0.207361181f, -0.0545748333f,
                                  0.1290015f,    0.0997943277f, 0.120769987f, 0.119628496f};
    floats t = 1.0f / multiply_add(minus_magnitude(x), splat(-0.3f), splat(1)), factor = {0};
    PLN_UNROLL
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++)
        factor = multiply_add(factor, t, splat(terms[i]));
    floats tail = factor * t * exponential(-0.5f * x * x);
    return x * choose(x < 0.0f, tail, 1.0f - tail);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
PLN_INLINE floats gelu_tanh(floats x) {
    return x * sigmoid(1.5957691216f * multiply_add(0.044715f * x * x, x, x));
}

/* Near zero the exponentials would cancel, so the Taylor series takes over. */
PLN_INLINE floats hyperbolic_tangent(floats x) {
    floats square = x * x, small = exponential(2.0f * minus_magnitude(x));
    floats series = multiply_add(square, splat(62.0f / 2835), splat(-17.0f / 315));
    series = multiply_add(multiply_add(series, square, splat(2.0f / 15)), square, splat(-1.0f / 3));
    floats far = (floats)((words)((1.0f - small) / (1.0f + small)) | ((words)x & 0x80000000));
    return choose(square < 0.0625f, x * multiply_add(series, square, splat(1)), far);
}

#endif
