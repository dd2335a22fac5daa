#include "ops/define.h"

static pln_status infer_binary(pln_draft *draft) {
    const pln_buffer *a = draft->inputs[0], *b = draft->inputs[1];
    if (!pln_broadcast(&a->shape, &b->shape, &draft->outputs[0].shape))
        return PLN_REFUSE("b has shape %s, which does not broadcast with a's %s",
                          pln_shape_text(&b->shape).text, pln_shape_text(&a->shape).text);
    draft->outputs[0].dtype = a->dtype == b->dtype ? a->dtype : PLN_F32;
    return PLN_OK;
}

static pln_status infer_gated(pln_draft *draft) {
    pln_status status = pln_expect_shape("up", draft->inputs[1], draft->inputs[0]->shape);
    return status == PLN_OK ? infer_binary(draft) : status;
}

static pln_status infer_cast(pln_draft *draft) {
    pln_dtype from = draft->inputs[0]->dtype, to = draft->outputs[0].dtype;
    if (from != to && !pln_dtype_is_float(from))
        return PLN_REFUSE("x has dtype %s, expected f32, f16 or bf16", pln_dtype_name(from));
    if (from != to && !pln_dtype_is_float(to))
        return PLN_REFUSE("dtype is %s, expected f32, f16 or bf16", pln_dtype_name(to));
    draft->outputs[0].shape = draft->inputs[0]->shape;
    return PLN_OK;
}

static pln_status infer_soft_cap(pln_draft *draft) {
    if (draft->params.scalar <= 0)
        return PLN_REFUSE("cap is zero or negative, expected a positive number");
    pln_infer_same(draft);
    return pln_expect_finite("cap", draft->params.scalar);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double gelu(double x) {
    return 0.5 * x * erfc(-x * M_SQRT1_2);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the negative tail. */
static double gelu_tanh(double x) {
    return x * sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static double element(pln_op op, double x, double y, double scalar) {
    switch (op) {
    case PLN_OP_ADD:
        return x + y;
    case PLN_OP_MUL:
        return x * y;
    case PLN_OP_SILU_MUL:
        return x * sigmoid(x) * y;
    case PLN_OP_SIGMOID_MUL:
        return sigmoid(x) * y;
    case PLN_OP_GELU_MUL:
        return gelu(x) * y;
    case PLN_OP_GELU_TANH_MUL:
        return gelu_tanh(x) * y;
    case PLN_OP_SCALE:
        return x * scalar;
    case PLN_OP_SILU:
        return x * sigmoid(x);
    case PLN_OP_SIGMOID:
        return sigmoid(x);
    case PLN_OP_GELU:
        return gelu(x);
    case PLN_OP_GELU_TANH:
        return gelu_tanh(x);
    case PLN_OP_SOFTPLUS:
        return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
    case PLN_OP_EXP:
        return exp(x);
    case PLN_OP_LOG:
        return log(x);
    case PLN_OP_SOFT_CAP:
        return scalar * tanh(x / scalar);
    default:
        return x;
    }
}

float pln_reference_element(pln_op op, float first, float second, float scalar) {
    return (float)element(op, first, second, scalar);
}

static void map_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *a = call->inputs[0], *b = call->inputs[1] ? call->inputs[1] : a;
    const pln_buffer *out = call->outputs[0];
    int64_t columns = pln_shape_columns(&out->shape);
    if (call->op == PLN_OP_CAST && a->dtype == out->dtype) {
        pln_move(out, row * columns, a, row * columns, columns);
        return;
    }
    int64_t a_start = pln_broadcast_row(&out->shape, &a->shape, row);
    int64_t b_start = pln_broadcast_row(&out->shape, &b->shape, row);
    int64_t a_step = pln_shape_columns(&a->shape) > 1, b_step = pln_shape_columns(&b->shape) > 1;
    for (int64_t i = 0; i < columns; i++)
        pln_set(out, row * columns + i,
                element(call->op, pln_get(a, a_start + i * a_step),
                        pln_get(b, b_start + i * b_step), call->params.scalar));
}

#define MAP(op, name, infer, ...)                                                                  \
    { PLN_OP_##op, name, {__VA_ARGS__}, infer, pln_output_rows, map_row, NULL }
#define UNARY(op, name) MAP(op, name, pln_infer_same, PLN_FLOATS("x"))
#define GATED(op, name) MAP(op, name, infer_gated, PLN_FLOATS("gate"), PLN_FLOATS("up"))

const pln_op_info *pln_elementwise_op(pln_op op) {
    static const pln_op_info rows[] = {
        MAP(ADD, "add", infer_binary, PLN_FLOATS("a"), PLN_FLOATS("b")),
        MAP(MUL, "mul", infer_binary, PLN_FLOATS("a"), PLN_FLOATS("b")),
        GATED(SILU_MUL, "silu_mul"),
        GATED(SIGMOID_MUL, "sigmoid_mul"),
        GATED(GELU_MUL, "gelu_mul"),
        GATED(GELU_TANH_MUL, "gelu_tanh_mul"),
        UNARY(SCALE, "scale"),
        MAP(CAST, "cast", infer_cast, PLN_PLAIN("x")),
        UNARY(SILU, "silu"),
        UNARY(SIGMOID, "sigmoid"),
        UNARY(GELU, "gelu"),
        UNARY(GELU_TANH, "gelu_tanh"),
        UNARY(SOFTPLUS, "softplus"),
        UNARY(EXP, "exp"),
        UNARY(LOG, "log"),
        MAP(SOFT_CAP, "soft_cap", infer_soft_cap, PLN_FLOATS("x")),
    };
    return pln_find_op(rows, sizeof rows, op);
}
