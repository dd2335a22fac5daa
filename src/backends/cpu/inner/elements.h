/* Conversions, elementwise ops and reductions. */
#ifndef PLANISH_CPU_INNER_ELEMENTS_H
#define PLANISH_CPU_INNER_ELEMENTS_H

#include <math.h>

#include "backends/cpu/inner/activations.h"
#include "core/half.h"
#include "ops/table.h"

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

PLN_INLINE floats one_if(ints mask) {
    return choose(mask, splat(1), splat(0));
}

PLN_INLINE floats square_root(floats x) {
    floats root = x;
    for (int lane = 0; lane < LANES; lane++)
        root[lane] = sqrtf(x[lane]);
    return root;
}

PLN_INLINE floats clamped_swiglu(floats gate, floats up, float limit) {
    gate = choose(gate > limit, splat(limit), gate);
    up = choose(up > limit, splat(limit), choose(up < -limit, splat(-limit), up));
    return gate * sigmoid(1.702f * gate) * (up + 1.0f);
}

static void apply(pln_op op, float *result, const float *first, const float *second, float scalar,
                  int64_t count) {
#define EACH(expression)                                                                           \
    for (int64_t i = 0; i < count; i += LANES) {                                                   \
        floats x = load(first + i);                                                                \
        store(result + i, expression);                                                             \
    }                                                                                              \
    return
#define Y load(second + i)
    switch (op) {
    case PLN_OP_ADD:
        EACH(x + Y);
    case PLN_OP_MUL:
        EACH(x * Y);
    case PLN_OP_SILU_MUL:
        EACH(silu(x) * Y);
    case PLN_OP_SIGMOID_MUL:
        EACH(sigmoid(x) * Y);
    case PLN_OP_GELU_MUL:
        EACH(gelu(x) * Y);
    case PLN_OP_GELU_TANH_MUL:
        EACH(gelu_tanh(x) * Y);
    case PLN_OP_CLAMPED_SWIGLU:
        EACH(clamped_swiglu(x, Y, scalar));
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
    case PLN_OP_TANH:
        EACH(hyperbolic_tangent(x));
    case PLN_OP_EXP:
        EACH(exponential(x));
    case PLN_OP_SOFT_CAP:
        EACH(scalar * hyperbolic_tangent(x / scalar));
    case PLN_OP_SUBTRACT:
        EACH(x - Y);
    case PLN_OP_DIVIDE:
        EACH(x / Y);
    case PLN_OP_MINIMUM:
        EACH(if_nan(x, x, choose(x < Y, x, Y)));
    case PLN_OP_MAXIMUM:
        EACH(if_nan(x, x, choose(x > Y, x, Y)));
    case PLN_OP_SQRT:
        EACH(square_root(x));
    case PLN_OP_RELU:
        EACH(choose(x < 0.0f, splat(0), x));
    case PLN_OP_CLAMP_MIN:
        EACH(choose(x < scalar, splat(scalar), x));
    case PLN_OP_CLAMP_MAX:
        EACH(choose(x > scalar, splat(scalar), x));
    case PLN_OP_LESS:
        EACH(one_if(x < Y));
    case PLN_OP_LESS_EQUAL:
        EACH(one_if(x <= Y));
    case PLN_OP_GREATER:
        EACH(one_if(x > Y));
    case PLN_OP_GREATER_EQUAL:
        EACH(one_if(x >= Y));
    case PLN_OP_EQUAL:
        EACH(one_if(x == Y));
    case PLN_OP_NOT_EQUAL:
        EACH(one_if(x != Y));
    case PLN_OP_WHERE_TRUE:
        EACH(choose(Y != 0.0f, x, splat(-0.0f)));
    case PLN_OP_WHERE_FALSE:
        EACH(choose(Y != 0.0f, splat(-0.0f), x));
    default:
        for (int64_t i = 0; i < count; i++)
            result[i] = pln_reference_element(op, first[i], second ? second[i] : 0, scalar);
    }
#undef Y
#undef EACH
}

static void rescale(float *values, int64_t count, float shift, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        store(values + i, (load(values + i) + shift) * factor);
}

enum { SUM_CHAINS = 4, SUM_STEP = SUM_CHAINS * LANES, SUM_RUN = 32 * SUM_STEP };

PLN_INLINE floats add_power(floats sums, pln_dtype dtype, const char *values, int64_t at,
                            bool is_squared) {
    floats x = load_as(dtype, values + at * pln_element_bytes(dtype));
    return is_squared ? multiply_add(x, x, sums) : sums + x;
}

PLN_INLINE float sum_run(pln_dtype dtype, const char *values, int64_t count, bool is_squared) {
    floats sums[SUM_CHAINS] = {0};
    int64_t at = 0;
    for (; at + SUM_STEP <= count; at += SUM_STEP) {
        PLN_UNROLL
        for (int i = 0; i < SUM_CHAINS; i++)
            sums[i] = add_power(sums[i], dtype, values, at + i * LANES, is_squared);
    }
    PLN_UNROLL
    for (int i = 0; i < SUM_CHAINS; i++) {
        if (at + i * LANES < count)
            sums[i] = add_power(sums[i], dtype, values, at + i * LANES, is_squared);
    }
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* Short runs are summed in floats and those sums in a double, so long rows lose no accuracy. */
PLN_INLINE float sum_powers(pln_dtype dtype, const char *values, int64_t count, bool is_squared) {
    if (count <= SUM_RUN)
        return sum_run(dtype, values, count, is_squared);
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_RUN)
        total += sum_run(dtype, values + start * pln_element_bytes(dtype),
                         pln_min(SUM_RUN, count - start), is_squared);
    return (float)total;
}

static float sum(const float *values, int64_t count) {
    return sum_powers(PLN_F32, (const char *)values, count, false);
}

PLN_INLINE void sum_squares_as(pln_dtype dtype, const char *values, int64_t rows, int64_t count,
                               float *sums) {
    for (int64_t row = 0; row < rows; row++)
        sums[row] = sum_powers(dtype, values + row * count * pln_element_bytes(dtype), count, true);
}

static void norm_factors(const pln_rows_in *source, int64_t rows, float divisor, float eps,
                         float *factors) {
#define SUM_SQUARES(constant) sum_squares_as(constant, source->start, rows, source->stride, factors)
    FOR_DTYPE(source->dtype, SUM_SQUARES)
    for (int64_t row = 0; row < rows; row++)
        factors[row] = 1 / sqrtf(factors[row] / divisor + eps);
}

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
    floats exponent = (floats)((ints)(score - peak) & ~is_negligible);
    return (floats)((ints)exponential_as(exponent, true) & ~is_negligible);
}

static float weigh(float *scores, uint64_t visible, float scale, pln_softmax_state *state) {
    static const uint32_t lane_bits[16] = {1,   2,   4,    8,    16,   32,   64,    128,
                                           256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    ints ranks = rank_of(splat(state->peak));
    PLN_UNROLL
    for (int i = 0; i < PLN_PAGE_TOKENS; i += LANES) {
        floats score = load(scores + i) * scale;
        if (visible != UINT64_MAX) {
            ints is_hidden = (load_words(lane_bits) & (uint32_t)(visible >> i)) == 0;
            score = choose(is_hidden, splat(-INFINITY), score);
        }
        store(scores + i, score);
        ranks = larger_ints(ranks, rank_of(score));
    }
    float peak = highest_ranked(ranks);
    /* With no branch, since whether the peak rises is anybody's guess. */
    floats before = splat(state->peak);
    float factor = choose(before == peak, splat(1), weight_of(before, peak))[0];
    floats total = {0};
    PLN_UNROLL
    for (int i = 0; i < PLN_PAGE_TOKENS; i += LANES) {
        floats weight = weight_of(load(scores + i), peak);
        store(scores + i, weight);
        total += weight;
    }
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
