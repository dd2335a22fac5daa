/* The arithmetic of the elementwise ops. Maps and every epilogue call these same functions. */
#pragma once

#include "backends/cuda/device/common.cuh"

DEVICE float sigmoid(float x) {
    return __fdividef(1.0f, 1.0f + __expf(-x));
}

DEVICE float silu(float x) {
    return x * sigmoid(x);
}

DEVICE float gelu(float x) {
    return 0.5f * x * erfcf(-0.70710678f * x);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which neither cancels nor overflows into NaN. */
DEVICE float gelu_tanh_logit(float x) {
    return 1.59576912f * x * fmaf(0.044715f * x, x, 1.0f);
}

DEVICE float gelu_tanh(float x) {
    return x * sigmoid(gelu_tanh_logit(x));
}

/* The ops that are a sigmoid times other factors, as one formula without a branch. A factor of 1
 * changes no bits. */
struct SigmoidOp {
    bool is_gelu, is_bare, is_gate, exists;

    DEVICE explicit SigmoidOp(pln_op op)
        : is_gelu(op == PLN_OP_GELU_TANH || op == PLN_OP_GELU_TANH_MUL),
          is_bare(op == PLN_OP_SIGMOID || op == PLN_OP_SIGMOID_MUL),
          is_gate(op == PLN_OP_GELU_TANH_MUL || op == PLN_OP_SIGMOID_MUL),
          exists(is_gelu || is_bare || op == PLN_OP_SILU) {}

    DEVICE float operator()(float a, float b) const {
        return (is_bare ? 1.0f : a) * sigmoid(is_gelu ? gelu_tanh_logit(a) : a) *
               (is_gate ? b : 1.0f);
    }
};

DEVICE float soft_cap(float x, float cap) {
    return cap * tanhf(x / cap);
}

DEVICE float clamped_swiglu(float gate, float up, float limit) {
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return gate * sigmoid(1.702f * gate) * (up + 1.0f);
}

/* Out of line, so that each epilogue does not carry a copy of every transcendental function. */
static __device__ __noinline__ float apply_uncommon_op(pln_op op, float a, float b, float scalar) {
    switch (op) {
    case PLN_OP_SIGMOID_MUL:
        return sigmoid(a) * b;
    case PLN_OP_GELU_MUL:
        return gelu(a) * b;
    case PLN_OP_GELU_TANH_MUL:
        return gelu_tanh(a) * b;
    case PLN_OP_CLAMPED_SWIGLU:
        return clamped_swiglu(a, b, scalar);
    case PLN_OP_SILU:
        return silu(a);
    case PLN_OP_SIGMOID:
        return sigmoid(a);
    case PLN_OP_GELU:
        return gelu(a);
    case PLN_OP_GELU_TANH:
        return gelu_tanh(a);
    case PLN_OP_SOFTPLUS:
        return fmaxf(a, 0.0f) + log1pf(expf(-fabsf(a)));
    case PLN_OP_TANH:
        return tanhf(a);
    case PLN_OP_EXP:
        return expf(a);
    case PLN_OP_LOG:
        return logf(a);
    case PLN_OP_SUBTRACT:
        return a - b;
    case PLN_OP_DIVIDE:
        return a / b;
    case PLN_OP_MINIMUM:
        return a < b || isnan(a) ? a : b;
    case PLN_OP_MAXIMUM:
        return a > b || isnan(a) ? a : b;
    case PLN_OP_SQRT:
        return sqrtf(a);
    case PLN_OP_RELU:
        return a < 0.0f ? 0.0f : a;
    case PLN_OP_CLAMP_MIN:
        return a < scalar ? scalar : a;
    case PLN_OP_CLAMP_MAX:
        return a > scalar ? scalar : a;
    case PLN_OP_LESS:
        return a < b;
    case PLN_OP_LESS_EQUAL:
        return a <= b;
    case PLN_OP_GREATER:
        return a > b;
    case PLN_OP_GREATER_EQUAL:
        return a >= b;
    case PLN_OP_EQUAL:
        return a == b;
    case PLN_OP_NOT_EQUAL:
        return a != b;
    case PLN_OP_WHERE_TRUE:
        return b != 0.0f ? a : -0.0f;
    case PLN_OP_WHERE_FALSE:
        return b != 0.0f ? -0.0f : a;
    default:
        return soft_cap(a, scalar);
    }
}

/* a = op(a, b), rounded to `dtype`, choosing the op once for all N elements. A kernel with few
 * warps to hide a call's latency asks for SIGMOIDS_INLINE. */
template <int N, bool SIGMOIDS_INLINE = false>
DEVICE void apply_op(pln_op op, float (&a)[N], const float (&b)[N], float scalar, pln_dtype dtype) {
    auto each = [&](auto function) {
#pragma unroll
        for (int i = 0; i < N; i++)
            a[i] = function(a[i], b[i]);
    };
    if (op == PLN_OP_ADD)
        each([](float x, float y) { return x + y; });
    else if (op == PLN_OP_MUL)
        each([](float x, float y) { return x * y; });
    else if (op == PLN_OP_SILU_MUL)
        each([](float x, float y) { return silu(x) * y; });
    else if (op == PLN_OP_SCALE)
        each([&](float x, float) { return x * scalar; });
    else if (SIGMOIDS_INLINE && SigmoidOp(op).exists)
        each(SigmoidOp(op));
    else if (op != PLN_OP_CAST)
        each([&](float x, float y) { return apply_uncommon_op(op, x, y, scalar); });

    if (dtype == PLN_BF16)
        each([](float x, float) { return round_to(PLN_BF16, x); });
    else if (dtype == PLN_F16)
        each([](float x, float) { return round_to(PLN_F16, x); });
}

/* One step of an epilogue, given its operand's elements. */
template <int N, bool SIGMOIDS_INLINE = false>
DEVICE void apply_step(const pln_cuda_step &step, float (&x)[N], float (&operand)[N]) {
    if (step.operand_is_first) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            float first = operand[i];
            operand[i] = x[i];
            x[i] = first;
        }
    }
    apply_op<N, SIGMOIDS_INLINE>(step.op, x, operand, step.scalar, step.dtype);
}

DEVICE float apply_epilogue(const pln_cuda_epilogue &epilogue, float x, int64_t row,
                            int64_t column) {
    float value[1] = {x};
#pragma unroll 1
    for (int i = 0; i < epilogue.count; i++) {
        const pln_cuda_step &step = epilogue.steps[i];
        float operand[1] = {};
        if (step.operand.address)
            operand[0] = load(step.operand, row * step.row_stride + column * step.column_stride);
        apply_step(step, value, operand);
    }
    return value[0];
}

DEVICE Quad load_operand_quad(const pln_cuda_step &step, int64_t row, int64_t column,
                              int64_t count) {
    Quad quad = {};
    if (!step.operand.address)
        return quad;
    int64_t index = row * step.row_stride + column * step.column_stride;
    if (step.column_stride == 1)
        return load_quad(step.operand, index, count);
#pragma unroll
    for (int i = 0; i < 4; i++)
        quad.at[i] = i < count ? load(step.operand, index + i * step.column_stride) : 0.0f;
    return quad;
}

/* The epilogue on a quad from `column`, of which the first `count` elements exist. */
DEVICE void apply_epilogue(const pln_cuda_epilogue &epilogue, Quad &quad, int64_t row,
                           int64_t column, int64_t count) {
#pragma unroll 1
    for (int i = 0; i < epilogue.count; i++) {
        Quad operand = load_operand_quad(epilogue.steps[i], row, column, count);
        apply_step(epilogue.steps[i], quad.at, operand.at);
    }
}
