/* The elementwise ops, which core/elementwise_ops.h lists. */
#include "ops/define.h"

static pln_status infer_binary(pln_draft *draft) {
    const pln_buffer *a = draft->inputs[0], *b = draft->inputs[1];
    if (!pln_broadcast_shapes(&a->shape, &b->shape, &draft->outputs[0].shape))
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

static pln_status infer_clamped_swiglu(pln_draft *draft) {
    if (!(draft->params.scalar > 0))
        return PLN_REFUSE("limit is zero, negative or NaN, expected a positive number");
    return infer_gated(draft);
}

/* Half of a `where`. Its condition has no say in the dtype. */
static pln_status infer_branch(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0], *condition = draft->inputs[1];
    if (!pln_broadcast_shapes(&x->shape, &condition->shape, &draft->outputs[0].shape))
        return PLN_REFUSE("condition has shape %s, which does not broadcast with %s",
                          pln_shape_text(&condition->shape).text, pln_shape_text(&x->shape).text);
    draft->outputs[0].dtype = x->dtype;
    return PLN_OK;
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

static double clamped_swiglu(double gate, double up, double limit) {
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return gate * sigmoid(1.702 * gate) * (up + 1);
}

#define DEFINITION(number, op, name, form, definition)                                             \
    case PLN_OP_##op:                                                                              \
        return definition;

static double element(pln_op op, double x, double y, double scalar) {
    switch (op) {
        PLN_ELEMENTWISE_OPS(DEFINITION)
    default:
        return NAN;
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

// clang-format off
#define MAP(op, name, check, ...) {PLN_OP_##op, name, .infer = (check), __VA_ARGS__, \
    .units = pln_output_rows, .reference = map_row, .kind = PLN_KERNEL_MAP}
#define OPERANDS(...) .operands = {__VA_ARGS__}

#define ROW(number, op, name, form, definition) form##_ROW(op, #name)
#define UNARY_ROW(op, name) MAP(op, name, pln_infer_same, OPERANDS(PLN_FLOATS("x"))),
#define BINARY_ROW(op, name) MAP(op, name, infer_binary, OPERANDS(PLN_FLOATS("a"), PLN_FLOATS("b"))),
#define GATE_ROW(op, name) \
    MAP(op, name, infer_gated, OPERANDS(PLN_FLOATS("gate"), PLN_FLOATS("up")), .is_gate = true),
#define OWN_ROW(op, name)

const pln_op_info pln_elementwise_ops[] = {
    PLN_ELEMENTWISE_OPS(ROW)
    MAP(CAST, "cast", infer_cast, OPERANDS(PLN_PLAIN("x"))),
    MAP(SCALE, "scale", pln_infer_same, OPERANDS(PLN_FLOATS("x"))),
    MAP(SOFT_CAP, "soft_cap", infer_soft_cap, OPERANDS(PLN_FLOATS("x"))),
    MAP(CLAMP_MIN, "clamp", pln_infer_same, OPERANDS(PLN_FLOATS("x"))),
    MAP(CLAMP_MAX, "clamp", pln_infer_same, OPERANDS(PLN_FLOATS("x"))),
    MAP(WHERE_TRUE, "where", infer_branch, OPERANDS(PLN_FLOATS("a"), PLN_FLOATS("condition"))),
    MAP(WHERE_FALSE, "where", infer_branch, OPERANDS(PLN_FLOATS("b"), PLN_FLOATS("condition"))),
    MAP(CLAMPED_SWIGLU, "clamped_swiglu", infer_clamped_swiglu,
        OPERANDS(PLN_FLOATS("gate"), PLN_FLOATS("up")), .is_gate = true),
    {0},
};

#define RECORD(op, ...) PLN_RECORD(g, pln_elementwise_ops, PLN_OP_##op, __VA_ARGS__)

#define BUILDER(number, op, name, form, definition) form##_BUILDER(op, pln_##name)
#define UNARY_BUILDER(op, function) \
    pln_value function(pln_graph *g, pln_value x) { return RECORD(op, .inputs = {x}); }
#define BINARY_BUILDER(op, function) \
    pln_value function(pln_graph *g, pln_value a, pln_value b) { return RECORD(op, .inputs = {a, b}); }
#define GATE_BUILDER(op, function) \
    pln_value function(pln_graph *g, pln_value gate, pln_value up) { \
        return RECORD(op, .inputs = {gate, up}); \
    }
#define OWN_BUILDER(op, function)
// clang-format on

PLN_ELEMENTWISE_OPS(BUILDER)

pln_value pln_scale(pln_graph *g, pln_value x, float factor) {
    return RECORD(SCALE, .inputs = {x}, .params.scalar = factor);
}

pln_value pln_cast(pln_graph *g, pln_value x, pln_dtype dtype) {
    return RECORD(CAST, .inputs = {x}, .output.dtype = dtype);
}

pln_value pln_soft_cap(pln_graph *g, pln_value x, float cap) {
    return RECORD(SOFT_CAP, .inputs = {x}, .params.scalar = cap);
}

pln_value pln_clamped_swiglu(pln_graph *g, pln_value gate, pln_value up, float limit) {
    return RECORD(CLAMPED_SWIGLU, .inputs = {gate, up}, .params.scalar = limit);
}

/* A step of an epilogue has one scalar, so each finite bound is an op. */
pln_value pln_clamp(pln_graph *g, pln_value x, float low, float high) {
    if (pln_graph_is_sound(g) && !(low <= high))
        return pln_graph_fail(g, "clamp", PLN_REFUSE("low is above high, or one of them is NaN"));
    if (low > -INFINITY)
        x = RECORD(CLAMP_MIN, .inputs = {x}, .params.scalar = low);
    if (high < INFINITY || low == -INFINITY)
        x = RECORD(CLAMP_MAX, .inputs = {x}, .params.scalar = high);
    return x;
}

/* A step has one operand too. Each branch gives minus zero where it is not taken, and adding that
 * changes no value, not even the sign of a zero. */
pln_value pln_where(pln_graph *g, pln_value condition, pln_value a, pln_value b) {
    pln_value otherwise = RECORD(WHERE_FALSE, .inputs = {b, condition});
    pln_value then = RECORD(WHERE_TRUE, .inputs = {a, condition});
    pln_op_info sum = *pln_find_op(pln_elementwise_ops, PLN_OP_ADD);
    sum.name = "where"; /* for a message that the branches do not broadcast */
    return pln_record(g, &sum, &(pln_op_request){.inputs = {then, otherwise}});
}
