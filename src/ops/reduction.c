/* Sums, means and maxima. A unit is one line along the op's axis. */
#include "ops/define.h"

static pln_status infer_cumsum(pln_draft *draft) {
    pln_infer_same(draft);
    return pln_resolve_axis(draft);
}

static pln_status infer_sum(pln_draft *draft) {
    pln_status status = infer_cumsum(draft);
    if (status == PLN_OK)
        draft->outputs[0].shape.dims[draft->params.axis] = 1;
    return status;
}

static int64_t lines(const pln_call *call) {
    const pln_shape *shape = &call->inputs[0]->shape;
    return pln_shape_elements(shape) / shape->dims[call->params.axis];
}

static int64_t line_step(const pln_call *call) {
    const pln_shape *shape = &call->inputs[0]->shape;
    return pln_shape_span(shape, call->params.axis + 1, shape->rank);
}

static void largest_of_line(const pln_call *call, int64_t line, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *x = call->inputs[0];
    int64_t length = x->shape.dims[call->params.axis], step = line_step(call);
    int64_t start = line / step * length * step + line % step;
    float largest = -INFINITY;
    for (int64_t i = 0; i < length; i++) {
        float value = pln_get(x, start + i * step);
        largest = value > largest || isnan(value) ? value : largest;
    }
    pln_set(call->outputs[0], line, largest);
}

static void sum_line(const pln_call *call, int64_t line, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    int64_t length = x->shape.dims[call->params.axis], step = line_step(call);
    int64_t start = line / step * length * step + line % step;
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        sum += pln_get(x, start + i * step);
        if (call->op == PLN_OP_CUMSUM)
            pln_set(out, start + i * step, sum);
    }
    if (call->op != PLN_OP_CUMSUM)
        pln_set(out, line, call->op == PLN_OP_MEAN ? sum / (double)length : sum);
}

const pln_op_info pln_reduction_ops[] = {
    {PLN_OP_SUM,
     "sum",
     {PLN_FLOATS("x")},
     .infer = infer_sum,
     .units = lines,
     .reference = sum_line},
    {PLN_OP_MEAN,
     "mean",
     {PLN_FLOATS("x")},
     .infer = infer_sum,
     .units = lines,
     .reference = sum_line},
    {PLN_OP_CUMSUM,
     "cumsum",
     {PLN_FLOATS("x")},
     .infer = infer_cumsum,
     .units = lines,
     .reference = sum_line},
    {PLN_OP_AMAX,
     "amax",
     {PLN_FLOATS("x")},
     .infer = infer_sum,
     .units = lines,
     .reference = largest_of_line},
    {0},
};

pln_value pln_sum(pln_graph *g, pln_value x, int axis) {
    return PLN_RECORD(g, pln_reduction_ops, PLN_OP_SUM, .inputs = {x}, .params.axis = axis);
}

pln_value pln_mean(pln_graph *g, pln_value x, int axis) {
    return PLN_RECORD(g, pln_reduction_ops, PLN_OP_MEAN, .inputs = {x}, .params.axis = axis);
}

pln_value pln_cumsum(pln_graph *g, pln_value x, int axis) {
    return PLN_RECORD(g, pln_reduction_ops, PLN_OP_CUMSUM, .inputs = {x}, .params.axis = axis);
}

pln_value pln_amax(pln_graph *g, pln_value x, int axis) {
    return PLN_RECORD(g, pln_reduction_ops, PLN_OP_AMAX, .inputs = {x}, .params.axis = axis);
}
