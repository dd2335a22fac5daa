// The elementwise functions. Vulkan promises little of exp and log, and nothing of tanh or of the
// sine of a large angle, so those are built here from parts that it does promise.

#include "core/elementwise_ops.h"

#define NAME_OP(number, op, name, form, definition) const int PLN_OP_##op = number;
PLN_ELEMENTWISE_OPS(NAME_OP)

const float LN2_HIGH = 0.693359375, LN2_LOW = -2.12194440e-4, LOG2_E = 1.44269504;

// Taking whole powers of two off first keeps a large argument from losing its low bits.
vec4 exponential(vec4 x) {
    vec4 bounded = clamp(x, -104.0, 89.0);
    precise vec4 whole = roundEven(bounded * LOG2_E);
    precise vec4 rest = (bounded - whole * LN2_HIGH) - whole * LN2_LOW;
    ivec4 first = ivec4(whole) >> 1, second = ivec4(whole) - first;
    precise vec4 result = exp2(rest * LOG2_E) * intBitsToFloat(first + 127 << 23) *
                          intBitsToFloat(second + 127 << 23);
    return mix(result, x, isnan(x));
}

// log((1 + s) / (1 - s)), for |s| up to a third.
vec4 log_ratio(vec4 s) {
    precise vec4 square = s * s, series = vec4(2.0 / 15);
    [[unroll]] for (int power = 13; power > 0; power -= 2)
        series = fma(series, square, vec4(2.0 / power));
    precise vec4 result = s * series;
    return result;
}

vec4 logarithm(vec4 x) {
    ivec4 exponent = floatBitsToInt(x) - floatBitsToInt(0.70710678) >> 23;
    vec4 fraction = intBitsToFloat(floatBitsToInt(x) - (exponent << 23)), whole = vec4(exponent);
    precise vec4 result =
        (log_ratio((fraction - 1) / (fraction + 1)) + whole * LN2_LOW) + whole * LN2_HIGH;
    result = mix(result, x, isinf(x));
    result = mix(result, vec4(-INFINITY), equal(x, vec4(0)));
    return mix(vec4(NAN), result, greaterThanEqual(x, vec4(0)));
}

vec4 sigmoid(vec4 x) {
    precise vec4 result = 1 / (1 + exp2(x * -LOG2_E));
    return result;
}

vec4 silu(vec4 x) {
    precise vec4 result = x * sigmoid(x);
    return result;
}

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun.
vec4 gelu(vec4 x) {
    precise vec4 z = abs(x) * 0.70710678, t = 1 / (1 + 0.3275911 * z);
    precise vec4 tail = fma(t, vec4(1.061405429), vec4(-1.453152027));
    tail = fma(fma(fma(tail, t, vec4(1.421413741)), t, vec4(-0.284496736)), t, vec4(0.254829592));
    tail = 0.5 * tail * t * exp2(z * z * -LOG2_E);
    precise vec4 result = x * mix(1 - tail, tail, lessThan(x, vec4(0)));
    return result;
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
vec4 gelu_tanh(vec4 x) {
    precise vec4 twice_u = 1.59576912 * x * (1 + 0.044715 * x * x), result = x * sigmoid(twice_u);
    return result;
}

vec4 softplus(vec4 x) {
    precise vec4 small = exponential(-abs(x)), result = max(x, 0) + log_ratio(small / (2 + small));
    return result;
}

vec4 soft_cap(vec4 x, float cap) {
    precise vec4 u = x / cap, square = u * u;
    precise vec4 near = u + u * square * (square * (2.0 / 15 - square * (17.0 / 315)) - 1.0 / 3);
    precise vec4 far = 1 - 2 * sigmoid(-2 * u);
    precise vec4 result = cap * mix(far, near, lessThan(square, vec4(0.04)));
    return result;
}

// Vulkan leaves a negative number's root undefined, and may take one as 1 / inversesqrt(x).
vec4 square_root(vec4 x) {
    vec4 root = mix(mix(sqrt(x), x, isinf(x)), x, equal(x, vec4(0)));
    return mix(vec4(NAN), root, greaterThanEqual(x, vec4(0)));
}

vec4 clamped_swiglu(vec4 gate, vec4 up, vec4 limit) {
    gate = mix(gate, limit, greaterThan(gate, limit));
    up = mix(mix(up, -limit, lessThan(up, -limit)), limit, greaterThan(up, limit));
    precise vec4 result = gate * sigmoid(1.702 * gate) * (up + 1);
    return result;
}

#define MINUS_ZERO uintBitsToFloat(uvec4(0x80000000u))

// A gate shares its activation's code, since a general pipeline holds all of this for every step.
vec4 apply_op(int op, vec4 x, vec4 y, float scalar) {
    precise vec4 result = x;
    switch (op) {
    case PLN_OP_SCALE: result = x * scalar; break;
    case PLN_OP_ADD: result = x + y; break;
    case PLN_OP_MUL: result = x * y; break;
    case PLN_OP_SILU:
    case PLN_OP_SILU_MUL: result = silu(x); break;
    case PLN_OP_SIGMOID:
    case PLN_OP_SIGMOID_MUL: result = sigmoid(x); break;
    case PLN_OP_GELU:
    case PLN_OP_GELU_MUL: result = gelu(x); break;
    case PLN_OP_GELU_TANH:
    case PLN_OP_GELU_TANH_MUL: result = gelu_tanh(x); break;
    case PLN_OP_CLAMPED_SWIGLU: result = clamped_swiglu(x, y, vec4(scalar)); break;
    case PLN_OP_SOFTPLUS: result = softplus(x); break;
    case PLN_OP_EXP: result = exponential(x); break;
    case PLN_OP_LOG: result = logarithm(x); break;
    case PLN_OP_TANH:
    case PLN_OP_SOFT_CAP: result = soft_cap(x, op == PLN_OP_TANH ? 1 : scalar); break;
    case PLN_OP_SUBTRACT: result = x - y; break;
    case PLN_OP_DIVIDE: result = x / y; break;
    case PLN_OP_MINIMUM: result = mix(mix(y, x, lessThan(x, y)), x, isnan(x)); break;
    case PLN_OP_MAXIMUM: result = mix(mix(y, x, greaterThan(x, y)), x, isnan(x)); break;
    case PLN_OP_SQRT: result = square_root(x); break;
    case PLN_OP_RELU: result = mix(x, vec4(0), lessThan(x, vec4(0))); break;
    case PLN_OP_CLAMP_MIN: result = mix(x, vec4(scalar), lessThan(x, vec4(scalar))); break;
    case PLN_OP_CLAMP_MAX: result = mix(x, vec4(scalar), greaterThan(x, vec4(scalar))); break;
    case PLN_OP_LESS: result = vec4(lessThan(x, y)); break;
    case PLN_OP_LESS_EQUAL: result = vec4(lessThanEqual(x, y)); break;
    case PLN_OP_GREATER: result = vec4(greaterThan(x, y)); break;
    case PLN_OP_GREATER_EQUAL: result = vec4(greaterThanEqual(x, y)); break;
    case PLN_OP_EQUAL: result = vec4(equal(x, y)); break;
    case PLN_OP_NOT_EQUAL: result = vec4(not(equal(x, y))); break;
    case PLN_OP_WHERE_TRUE: result = mix(x, MINUS_ZERO, equal(y, vec4(0))); break;
    case PLN_OP_WHERE_FALSE: result = mix(MINUS_ZERO, x, equal(y, vec4(0))); break;
    }
    if (op == PLN_OP_SILU_MUL || op == PLN_OP_SIGMOID_MUL || op == PLN_OP_GELU_MUL ||
        op == PLN_OP_GELU_TANH_MUL)
        result *= y;
    return result;
}

// The angle becomes a 64-bit fraction of a turn by integer arithmetic, which drops whole turns
// without error.
vec2 cosine_and_sine(float angle) {
    const uint64_t TURNS_A_RADIAN = 0x28be60db9391054aul;
    uint bits = floatBitsToUint(angle);
    int exponent = clamp(int(bits >> 23 & 0xff) - 150, -63, 63);
    uint64_t step = exponent < 0 ? TURNS_A_RADIAN >> -exponent : TURNS_A_RADIAN << exponent;
    uint turns = uint(step * (bits & 0x7fffff | 0x800000) >> 32);
    turns = angle < 0 ? -turns : turns;

    uint quadrant = turns + (1u << 29) >> 30;
    precise float x = float(int(turns - (quadrant << 30))) * 1.46291808e-9, square = x * x;
    precise vec2 series = vec2(1.0 / 40320, 1.0 / 362880);
    series = fma(series, vec2(square), vec2(-1.0 / 720, -1.0 / 5040));
    series = fma(series, vec2(square), vec2(1.0 / 24, 1.0 / 120));
    series = fma(series, vec2(square), vec2(-1.0 / 2, -1.0 / 6));
    series = fma(series, vec2(square), vec2(1)) * vec2(1, x);
    series = (quadrant & 1) != 0 ? vec2(-series.y, series.x) : series;
    return isnan(angle) || isinf(angle) ? vec2(NAN) : quadrant >= 2 ? -series : series;
}
