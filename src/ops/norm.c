/* Norms and softmax. */
#include "ops/define.h"

enum { X, WEIGHT, BIAS, GATE };

static pln_status infer_norm(pln_draft *draft) {
    const pln_shape *shape = &draft->inputs[X]->shape;
    pln_shape row = PLN_SHAPE(pln_shape_columns(shape));
    if (pln_expect_shape("weight", draft->inputs[WEIGHT], row) ||
        pln_expect_shape("bias", draft->inputs[BIAS], row) ||
        pln_expect_shape("gate", draft->inputs[GATE], *shape) ||
        pln_expect_not_negative("eps", draft->params.scalar))
        return PLN_ERROR_ARGUMENT;
    if (!draft->inputs[WEIGHT])
        draft->params.one_plus_weight = false;
    return pln_infer_same(draft);
}

static void norm_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *const *in = call->inputs;
    int64_t columns = pln_shape_columns(&in[X]->shape), start = row * columns;

    double mean = 0, squares = 0;
    if (call->op == PLN_OP_LAYER_NORM) {
        for (int64_t i = 0; i < columns; i++)
            mean += pln_get(in[X], start + i);
        mean /= (double)columns;
    }
    for (int64_t i = 0; i < columns; i++) {
        double centred = pln_get(in[X], start + i) - mean;
        squares += centred * centred;
    }
    if (call->op != PLN_OP_L2_NORM)
        squares /= (double)columns;
    double factor = 1 / sqrt(squares + call->params.scalar);

    for (int64_t i = 0; i < columns; i++) {
        double value = (pln_get(in[X], start + i) - mean) * factor;
        if (in[WEIGHT])
            value *= pln_get(in[WEIGHT], i) + (call->params.one_plus_weight ? 1.0 : 0.0);
        if (in[BIAS])
            value += pln_get(in[BIAS], i);
        if (in[GATE])
            value *= pln_reference_element(PLN_OP_SILU, pln_get(in[GATE], start + i), 0, 0);
        pln_set(call->outputs[0], start + i, value);
    }
}

static pln_status infer_softmax(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0], *mask = draft->inputs[1];
    pln_shape joint;
    if (mask && (!pln_broadcast_shapes(&x->shape, &mask->shape, &joint) ||
                 !pln_shape_equal(&joint, &x->shape)))
        return PLN_REFUSE("mask has shape %s, which does not broadcast to x's %s",
                          pln_shape_text(&mask->shape).text, pln_shape_text(&x->shape).text);
    pln_infer_same(draft);
    return pln_expect_finite("scale", draft->params.scalar);
}

static size_t softmax_scratch(const pln_call *call) {
    return (size_t)pln_shape_columns(&call->inputs[0]->shape) * sizeof(double);
}

static void softmax_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0], *mask = call->inputs[1];
    int64_t columns = pln_shape_columns(&x->shape), start = row * columns;
    int64_t mask_start = mask ? pln_broadcast_row(&x->shape, &mask->shape, row) : 0;
    int64_t mask_step = mask && pln_shape_columns(&mask->shape) > 1;
    double *scores = workspace->scratch, largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < columns; i++) {
        scores[i] = (double)pln_get(x, start + i) * call->params.scalar;
        if (mask)
            scores[i] += pln_get(mask, mask_start + i * mask_step);
        largest = fmax(largest, scores[i]);
    }
    for (int64_t i = 0; i < columns; i++) {
        scores[i] -= largest == -INFINITY ? 0 : largest;
        total += exp(scores[i]);
    }
    if (total == 0)
        total = 1;
    for (int64_t i = 0; i < columns; i++)
        pln_set(call->outputs[0], start + i,
                call->op == PLN_OP_LOG_SOFTMAX ? scores[i] - log(total) : exp(scores[i]) / total);
}

// clang-format off
#define NORM(op, name, ...) {PLN_OP_##op, name, {__VA_ARGS__}, .infer = infer_norm, \
    .units = pln_input_rows, .reference = norm_row, .kind = PLN_KERNEL_NORM}
// clang-format on

const pln_op_info pln_norm_ops[] = {
    NORM(L2_NORM, "l2_norm", PLN_FLOATS("x")),
    NORM(RMS_NORM, "rms_norm", PLN_FLOATS("x"), PLN_OPTIONAL_FLOATS("weight")),
    NORM(GATED_RMS_NORM, "gated_rms_norm", PLN_FLOATS("x"),
         PLN_OPTIONAL_FLOATS("weight"), [GATE] = PLN_FLOATS("gate")),
    NORM(LAYER_NORM, "layer_norm", PLN_FLOATS("x"), PLN_OPTIONAL_FLOATS("weight"),
         PLN_OPTIONAL_FLOATS("bias")),
    {PLN_OP_SOFTMAX,
     "softmax",
     {PLN_FLOATS("x"), PLN_OPTIONAL_FLOATS("mask")},
     .infer = infer_softmax,
     .units = pln_input_rows,
     .reference = softmax_row,
     .scratch_bytes = softmax_scratch},
    {PLN_OP_LOG_SOFTMAX,
     "log_softmax",
     {PLN_FLOATS("x"), PLN_OPTIONAL_FLOATS("mask")},
     .infer = infer_softmax,
     .units = pln_input_rows,
     .reference = softmax_row,
     .scratch_bytes = softmax_scratch},
    {0},
};

pln_value pln_l2_norm(pln_graph *g, pln_value x, float eps) {
    return PLN_RECORD(g, pln_norm_ops, PLN_OP_L2_NORM, .inputs = {x}, .params.scalar = eps);
}

pln_value pln_rms_norm(pln_graph *g, pln_value x, pln_value weight, float eps,
                       const pln_norm_options *options) {
    pln_norm_options given = options ? *options : (pln_norm_options){0};
    return PLN_RECORD(g, pln_norm_ops, PLN_OP_RMS_NORM, .inputs = {x, weight},
                      .params = {.scalar = eps, .one_plus_weight = given.one_plus_weight},
                      PLN_OPTIONS_TAIL(given));
}

pln_value pln_gated_rms_norm(pln_graph *g, pln_value x, pln_value gate, pln_value weight,
                             float eps) {
    return PLN_RECORD(g, pln_norm_ops, PLN_OP_GATED_RMS_NORM, .inputs = {x, weight, PLN_NONE, gate},
                      .params.scalar = eps);
}

pln_value pln_layer_norm(pln_graph *g, pln_value x, pln_value weight, pln_value bias, float eps) {
    return PLN_RECORD(g, pln_norm_ops, PLN_OP_LAYER_NORM, .inputs = {x, weight, bias},
                      .params.scalar = eps);
}

pln_value pln_softmax(pln_graph *g, pln_value x, pln_value mask, float scale) {
    return PLN_RECORD(g, pln_norm_ops, PLN_OP_SOFTMAX, .inputs = {x, mask}, .params.scalar = scale);
}

pln_value pln_log_softmax(pln_graph *g, pln_value x, pln_value mask, float scale) {
    return PLN_RECORD(g, pln_norm_ops, PLN_OP_LOG_SOFTMAX, .inputs = {x, mask},
                      .params.scalar = scale);
}
