/* The elementwise ops, one a line: a number, the names of the op and of its builder, its form, and
 * its definition in double, of operands x and y and a scalar. The enum, the op table, the builders
 * and the references all come from this list. It is C, C++ and GLSL, which has no enums to count
 * with, so a new op goes at the end with the next number.
 *
 *   UNARY    x; the result is like it
 *   BINARY   a and b, which broadcast
 *   GATE     gate and up, of one shape
 *   OWN      ops/elementwise.c has its row and its builder */
#ifndef PLANISH_CORE_ELEMENTWISE_OPS_H
#define PLANISH_CORE_ELEMENTWISE_OPS_H

// clang-format off
#define PLN_ELEMENTWISE_OPS(X) \
    X( 1, CAST,          cast,          OWN,    x) \
    X( 2, SCALE,         scale,         OWN,    x * scalar) \
    X( 3, ADD,           add,           BINARY, x + y) \
    X( 4, MUL,           mul,           BINARY, x * y) \
    X( 5, SILU,          silu,          UNARY,  x * sigmoid(x)) \
    X( 6, SIGMOID,       sigmoid,       UNARY,  sigmoid(x)) \
    X( 7, GELU,          gelu,          UNARY,  gelu(x)) \
    X( 8, GELU_TANH,     gelu_tanh,     UNARY,  gelu_tanh(x)) \
    X( 9, SILU_MUL,      silu_mul,      GATE,   x * sigmoid(x) * y) \
    X(10, SIGMOID_MUL,   sigmoid_mul,   GATE,   sigmoid(x) * y) \
    X(11, GELU_MUL,      gelu_mul,      GATE,   gelu(x) * y) \
    X(12, GELU_TANH_MUL, gelu_tanh_mul, GATE,   gelu_tanh(x) * y) \
    X(13, SOFTPLUS,      softplus,      UNARY,  (x > 0 ? x : 0) + log1p(exp(-fabs(x)))) \
    X(14, EXP,           exp,           UNARY,  exp(x)) \
    X(15, LOG,           log,           UNARY,  log(x)) \
    X(16, SOFT_CAP,      soft_cap,      OWN,    scalar * tanh(x / scalar)) \
    X(17, TANH,          tanh,          UNARY,  tanh(x)) \
    X(18, SUBTRACT,      subtract,      BINARY, x - y) \
    X(19, DIVIDE,        divide,        BINARY, x / y) \
    X(20, MINIMUM,       minimum,       BINARY, x < y || isnan(x) ? x : y) \
    X(21, MAXIMUM,       maximum,       BINARY, x > y || isnan(x) ? x : y) \
    X(22, SQRT,          sqrt,          UNARY,  sqrt(x)) \
    X(23, RELU,          relu,          UNARY,  x < 0 ? 0 : x) \
    X(24, CLAMP_MIN,     clamp_min,     OWN,    x < scalar ? scalar : x) \
    X(25, CLAMP_MAX,     clamp_max,     OWN,    x > scalar ? scalar : x) \
    X(26, LESS,          less,          BINARY, x < y) \
    X(27, LESS_EQUAL,    less_equal,    BINARY, x <= y) \
    X(28, GREATER,       greater,       BINARY, x > y) \
    X(29, GREATER_EQUAL, greater_equal, BINARY, x >= y) \
    X(30, EQUAL,         equal,         BINARY, x == y) \
    X(31, NOT_EQUAL,     not_equal,     BINARY, x != y) \
    X(32, WHERE_TRUE,    where_true,    OWN,    y != 0 ? x : -0.0) \
    X(33, WHERE_FALSE,   where_false,   OWN,    y != 0 ? -0.0 : x) \
    X(34, CLAMPED_SWIGLU, clamped_swiglu, OWN,  clamped_swiglu(x, y, scalar))
// clang-format on

#endif
