/* Conversions, elementwise ops and reductions. */
#ifndef PLANISH_CPU_INNER_ELEMENTS_H
#define PLANISH_CPU_INNER_ELEMENTS_H

#include <math.h>

#include "backends/cpu/inner/vector.h"
#include "core/half.h"
#include "ops/table.h"

#define FOR_DTYPE(dtype, CALL)                                                                     \
    if ((dtype) == PLN_F32)                                                                        \
        CALL(PLN_F32);                                                                             \
    else if ((dtype) == PLN_F16)                                                                   \
        CALL(PLN_F16);                                                                             \
    else                                                                                           \
        CALL(PLN_BF16);

PLN_INLINE void widen_row(pln_dtype dtype, float *values, const char *source, int64_t count,
                          int64_t padded) {
    int64_t size = pln_element_bytes(dtype), i = 0;
    for (; i + LANES <= count; i += LANES)
        store(values + i, load_as(dtype, source + i * size));
    for (int64_t rest = i; rest < padded; rest += LANES)
        store(values + rest, (floats){0});
    for (; i < count; i++)
        values[i] = pln_load(dtype, source, i);
}

static void widen(const pln_block *block, pln_dtype dtype, const void *source, int64_t stride) {
    pln_block b = *block;
    for (int64_t row = 0; row < b.rows; row++) {
        const char *from = (const char *)source + row * stride * pln_element_bytes(dtype);
#define WIDEN(constant) widen_row(constant, b.values + row * b.stride, from, b.columns, b.stride)
        FOR_DTYPE(dtype, WIDEN)
    }
}

PLN_INLINE void narrow_row(pln_dtype dtype, char *target, const float *values, int64_t count) {
    int64_t size = pln_element_bytes(dtype), i = 0;
    for (; i + LANES <= count; i += LANES)
        store_as(dtype, target + i * size, load(values + i));
    for (; i < count; i++)
        pln_store(dtype, target, i, values[i]);
}

static void narrow(const pln_block *block, pln_dtype dtype, void *target, int64_t stride) {
    pln_block b = *block;
    for (int64_t row = 0; row < b.rows; row++) {
        char *to = (char *)target + row * stride * pln_element_bytes(dtype);
#define NARROW_ROW(constant) narrow_row(constant, to, b.values + row * b.stride, b.columns)
        FOR_DTYPE(dtype, NARROW_ROW)
    }
}

static void round_values(pln_dtype dtype, float *values, int64_t count) {
    for (int64_t i = 0; dtype == PLN_BF16 && i < count; i += LANES)
        store(values + i, round_to_bf16(load(values + i)));
    for (int64_t i = 0; dtype == PLN_F16 && i < count; i += LANES)
        store(values + i, round_to_f16(load(values + i)));
}

/* e^x as 2^n * e^r with |r| <= ln(2) / 2, to about one unit in the last place. */
PLN_INLINE floats exponential(floats x) {
    x = clamp(x, -104, 89);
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
    /* 2^n comes in two factors, so that the result can overflow or be subnormal. */
    words whole = (words)shifted - ROUNDER_BITS, half = (words)((ints)whole >> 1);
    return series * (floats)((half + 127) << 23) * (floats)((whole - half + 127) << 23);
#endif
}

PLN_INLINE floats minus_magnitude(floats x) {
    return (floats)((words)x | 0x80000000);
}

PLN_INLINE floats sigmoid(floats x) {
    floats small = exponential(minus_magnitude(x));
    return choose(x < 0.0f, small, splat(1)) / (1.0f + small);
}

PLN_INLINE floats silu(floats x) {
    return x * sigmoid(x);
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

static void apply(pln_op op, float *result, const float *first, const float *second, float scalar,
                  int64_t count) {
#define EACH(expression)                                                                           \
    for (int64_t i = 0; i < count; i += LANES) {                                                   \
        floats x = load(first + i);                                                                \
        store(result + i, expression);                                                             \
    }                                                                                              \
    return
    switch (op) {
    case PLN_OP_ADD:
        EACH(x + load(second + i));
    case PLN_OP_MUL:
        EACH(x * load(second + i));
    case PLN_OP_SILU_MUL:
        EACH(silu(x) * load(second + i));
    case PLN_OP_SIGMOID_MUL:
        EACH(sigmoid(x) * load(second + i));
    case PLN_OP_GELU_MUL:
        EACH(gelu(x) * load(second + i));
    case PLN_OP_GELU_TANH_MUL:
        EACH(gelu_tanh(x) * load(second + i));
    case PLN_OP_SCALE:
        EACH(x * scalar);
    case PLN_OP_CAST:
        EACH(x);
    case PLN_OP_SILU:
        EACH(silu(x));
    case PLN_OP_SIGMOID:
        EACH(sigmoid(x));
    case PLN_OP_GELU:
        EACH(gelu(x));
    case PLN_OP_GELU_TANH:
        EACH(gelu_tanh(x));
    case PLN_OP_EXP:
        EACH(exponential(x));
    case PLN_OP_SOFT_CAP:
        EACH(scalar * hyperbolic_tangent(x / scalar));
    default:
        for (int64_t i = 0; i < count; i++)
            result[i] = pln_reference_element(op, first[i], second ? second[i] : 0, scalar);
    }
}

static void rescale(float *values, int64_t count, float shift, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        store(values + i, (load(values + i) + shift) * factor);
}

/* Short runs are summed in floats and those sums in a double, so long rows lose no accuracy. */
PLN_INLINE float sum_powers(pln_dtype dtype, const char *values, int64_t count, bool is_squared) {
    enum { CHAINS = 4, RUN = 32 * CHAINS * LANES };
    double total = 0;
    for (int64_t start = 0; start < count; start += RUN) {
        floats sums[CHAINS] = {0};
        for (int64_t i = start; i < pln_least(count, start + RUN); i += CHAINS * LANES) {
            PLN_UNROLL
            for (int j = 0; j < CHAINS; j++) {
                int64_t at = i + j * LANES;
                floats x =
                    at < count ? load_as(dtype, values + at * pln_element_bytes(dtype)) : splat(0);
                sums[j] = is_squared ? multiply_add(x, x, sums[j]) : sums[j] + x;
            }
        }
        total += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return (float)total;
}

static float sum(const float *values, int64_t count) {
    return sum_powers(PLN_F32, (const char *)values, count, false);
}

static float sum_squares(pln_dtype dtype, const void *values, int64_t count){
#define SUM_SQUARES(constant) return sum_powers(constant, values, count, true)
    FOR_DTYPE(dtype, SUM_SQUARES)}

/* Integers that order as the floats do, with NaN above everything. */
PLN_INLINE ints rank_of(floats x) {
    ints magnitude = (ints)x & 0x7fffffff;
    return magnitude ^ ((ints)x >> 31 & (magnitude <= 0x7f800000));
}

PLN_INLINE float highest_ranked(ints ranks) {
    int32_t rank = largest_lane(ranks);
    return pln_f32_from_bits((uint32_t)(rank < 0 ? rank ^ 0x7fffffff : rank));
}

static float largest(const float *values, int64_t count) {
    ints ranks = rank_of(splat(-INFINITY));
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        ranks = larger_ints(ranks, rank_of(load(values + i)));
    for (; i < count; i++)
        ranks = larger_ints(ranks, rank_of(splat(values[i])));
    return highest_ranked(ranks);
}

static void rotate(float *first, float *second, const float *cosines, const float *sines,
                   int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats a = load(first + i), b = load(second + i);
        store(first + i, a * load(cosines + i) - b * load(sines + i));
        store(second + i, b * load(cosines + i) + a * load(sines + i));
    }
    for (; i < count; i++) {
        float a = first[i], b = second[i];
        first[i] = a * cosines[i] - b * sines[i];
        second[i] = b * cosines[i] + a * sines[i];
    }
}

/* Weights too small to matter become zero, because subnormals are slow to multiply. */
PLN_INLINE floats weight_of(floats score, float peak) {
    ints is_negligible = score - peak < -64.0f;
    return choose(is_negligible, splat(0),
                  exponential(choose(is_negligible, splat(0), score - peak)));
}

static float weigh(float *scores, uint64_t visible, float scale, pln_softmax_state *state) {
    static const uint32_t lane_bits[16] = {1,   2,   4,    8,    16,   32,   64,    128,
                                           256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    ints ranks = rank_of(splat(state->peak));
    for (int i = 0; i < PLN_PAGE_TOKENS; i += LANES) {
        ints is_hidden = (load_words(lane_bits) & (uint32_t)(visible >> i)) == 0;
        floats score = choose(is_hidden, splat(-INFINITY), load(scores + i) * scale);
        store(scores + i, score);
        ranks = larger_ints(ranks, rank_of(score));
    }
    float peak = highest_ranked(ranks);
    floats total = {0};
    for (int i = 0; i < PLN_PAGE_TOKENS; i += LANES) {
        floats weight = weight_of(load(scores + i), peak);
        store(scores + i, weight);
        total += weight;
    }
    float factor = peak == state->peak ? 1 : weight_of(splat(state->peak), peak)[0];
    *state = (pln_softmax_state){peak, state->total * factor + sum_of_lanes(total)};
    return factor;
}

static int32_t read_streams(const char *data, int64_t size, int streams, int ahead,
                            bool bypasses_cache) {
    int64_t length = size / streams;
    words seen = {0};
    for (int64_t at = 0; at < length; at += 64) {
        for (int stream = 0; stream < streams; stream++) {
            const char *line = data + stream * length + at;
            if (ahead)
                pln_prefetch(line, ahead, bypasses_cache);
            PLN_UNROLL
            for (int i = 0; i < 64; i += LANES * 4)
                seen |= load_words(line + i);
        }
    }
    return largest_lane((ints)seen);
}

#endif
