/* The ops that move elements without changing a bit. */
#include "ops/define.h"

static pln_status infer_reshape(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0];
    pln_shape asked = draft->outputs[0].shape, shape = asked;
    int free_axis = -1;
    for (int axis = 0; axis < shape.rank && axis < PLN_MAX_RANK && free_axis < 0; axis++) {
        if (shape.dims[axis] == -1) {
            free_axis = axis;
            shape.dims[axis] = 1;
        }
    }
    if (pln_shape_check("the result", &shape) != PLN_OK)
        return free_axis < 0 ? PLN_ERROR_ARGUMENT
                             : PLN_REFUSE("shape is %s, expected positive sizes and at most one -1",
                                          pln_shape_text(&asked).text);
    int64_t elements = pln_shape_elements(&x->shape);
    if (free_axis >= 0)
        shape.dims[free_axis] = elements / pln_shape_elements(&shape);
    if (pln_shape_elements(&shape) != elements)
        return PLN_REFUSE("shape is %s, which cannot hold the %" PRId64 " elements of x's %s",
                          pln_shape_text(&asked).text, elements, pln_shape_text(&x->shape).text);
    draft->outputs[0] = (pln_buffer){.dtype = x->dtype, .shape = shape};
    return PLN_OK;
}

static pln_status infer_permute(pln_draft *draft) {
    const pln_shape *shape = &draft->inputs[0]->shape;
    pln_axes asked = draft->params.axes;
    pln_infer_same(draft);
    unsigned seen = 0;
    for (int i = 0; i < shape->rank && asked.rank == shape->rank; i++) {
        int64_t axis = asked.dims[i] < 0 ? asked.dims[i] + shape->rank : asked.dims[i];
        if (axis < 0 || axis >= shape->rank)
            break;
        seen |= 1u << axis;
        draft->params.axes.dims[i] = axis;
        draft->outputs[0].shape.dims[i] = shape->dims[axis];
    }
    if (seen != (1u << shape->rank) - 1)
        return PLN_REFUSE("axes is %s, expected each of x's %d axes once",
                          pln_shape_text(&asked).text, shape->rank);
    return PLN_OK;
}

static void permute_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    const int64_t *axes = call->params.axes.dims;
    int rank = x->shape.rank;
    int64_t start = 0, rest = row, columns = pln_shape_columns(&out->shape);
    for (int i = rank - 2; i >= 0; i--) {
        start += rest % out->shape.dims[i] * pln_shape_span(&x->shape, (int)axes[i] + 1, rank);
        rest /= out->shape.dims[i];
    }
    int64_t step = pln_shape_span(&x->shape, (int)axes[rank - 1] + 1, rank);
    for (int64_t i = 0; i < columns; i++)
        pln_move(out, row * columns + i, x, start + i * step, 1);
}

static pln_status infer_slice(pln_draft *draft) {
    if (pln_resolve_axis(draft) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    pln_infer_same(draft);
    int64_t *size = &draft->outputs[0].shape.dims[draft->params.axis];
    if (pln_expect_range("start", draft->params.start, 0, *size - 1) ||
        pln_expect_range("length", draft->count, 1, *size - draft->params.start))
        return PLN_ERROR_ARGUMENT;
    *size = draft->count;
    return PLN_OK;
}

static pln_status infer_repeat(pln_draft *draft) {
    int64_t most = PLN_MAX_ELEMENTS / pln_shape_elements(&draft->inputs[0]->shape);
    if (pln_resolve_axis(draft) || pln_expect_range("times", draft->count, 1, most))
        return PLN_ERROR_ARGUMENT;
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[draft->params.axis] *= draft->count;
    return PLN_OK;
}

static pln_status expect_dtype(const char *name, const pln_buffer *operand, pln_dtype dtype) {
    if (operand->dtype == dtype)
        return PLN_OK;
    return PLN_REFUSE("%s has dtype %s, expected %s", name, pln_dtype_name(operand->dtype),
                      pln_dtype_name(dtype));
}

static pln_status infer_concat(pln_draft *draft) {
    const pln_buffer *a = draft->inputs[0], *b = draft->inputs[1];
    if (pln_resolve_axis(draft) || expect_dtype("b", b, a->dtype))
        return PLN_ERROR_ARGUMENT;
    int axis = draft->params.axis;
    pln_shape expected = a->shape;
    if (axis < b->shape.rank)
        expected.dims[axis] = b->shape.dims[axis];
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[axis] += expected.dims[axis];
    return pln_expect_shape("b", b, expected);
}

/* Slice, repeat and concat: a unit is one index into the axes before the op's own. */
static int64_t outer_units(const pln_call *call) {
    return pln_shape_span(&call->inputs[0]->shape, 0, call->params.axis);
}

static int64_t span_from(const pln_buffer *buffer, int axis) {
    return pln_shape_span(&buffer->shape, axis, buffer->shape.rank);
}

static void slice_unit(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    int axis = call->params.axis;
    int64_t from = unit * span_from(x, axis) + call->params.start * span_from(x, axis + 1);
    pln_move(out, unit * span_from(out, axis), x, from, span_from(out, axis));
}

static void repeat_unit(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    int axis = call->params.axis;
    int64_t entries = out->shape.dims[axis], times = entries / x->shape.dims[axis];
    int64_t inner = span_from(x, axis + 1);
    for (int64_t entry = unit * entries; entry < (unit + 1) * entries; entry++)
        pln_move(out, entry * inner, x, entry / times * inner, inner);
}

static void concat_unit(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *a = call->inputs[0], *b = call->inputs[1], *out = call->outputs[0];
    int64_t left = span_from(a, call->params.axis), right = span_from(b, call->params.axis);
    pln_move(out, unit * (left + right), a, unit * left, left);
    pln_move(out, unit * (left + right) + left, b, unit * right, right);
}

static pln_status infer_gather(pln_draft *draft) {
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[0] = draft->inputs[1]->shape.dims[0];
    return pln_expect_rank("indices", draft->inputs[1], 1, "[n]");
}

static int64_t gather_units(const pln_call *call) {
    return call->inputs[1]->shape.dims[0];
}

static void gather_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    int64_t inner = span_from(x, 1);
    int32_t index = pln_integers(call->inputs[1])[row];
    if (index >= 0 && pln_check_index(workspace, PLN_FAULT_GATHER_INDEX, index, x->shape.dims[0]))
        pln_move(out, row * inner, x, index * inner, inner);
    else
        pln_clear(out, row * inner, inner);
}

static pln_status infer_scatter(pln_draft *draft) {
    const pln_buffer *rows = draft->inputs[2];
    if (infer_gather(draft) || expect_dtype("rows", rows, draft->inputs[0]->dtype) ||
        pln_expect_shape("rows", rows, draft->outputs[0].shape))
        return PLN_ERROR_ARGUMENT;
    return pln_infer_same(draft);
}

/* The last of equal indices wins, so a scatter goes in order. */
static void scatter(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)unit;
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    int64_t inner = span_from(x, 1);
    pln_move(out, 0, x, 0, span_from(x, 0));
    for (int64_t row = 0; row < gather_units(call); row++) {
        int32_t index = pln_integers(call->inputs[1])[row];
        if (index >= 0 &&
            pln_check_index(workspace, PLN_FAULT_SCATTER_INDEX, index, x->shape.dims[0]))
            pln_move(out, index * inner, call->inputs[2], row * inner, inner);
    }
}

const pln_op_info pln_layout_ops[] = {
    {PLN_OP_RESHAPE, "reshape", {PLN_PLAIN("x")}, .infer = infer_reshape},
    {PLN_OP_PERMUTE,
     "permute",
     {PLN_PLAIN("x")},
     .infer = infer_permute,
     .units = pln_output_rows,
     .reference = permute_row,
     .kind = PLN_KERNEL_MAP},
    {PLN_OP_SLICE,
     "slice",
     {PLN_PLAIN("x")},
     .infer = infer_slice,
     .units = outer_units,
     .reference = slice_unit,
     .kind = PLN_KERNEL_MAP},
    {PLN_OP_REPEAT,
     "repeat",
     {PLN_PLAIN("x")},
     .infer = infer_repeat,
     .units = outer_units,
     .reference = repeat_unit,
     .kind = PLN_KERNEL_MAP},
    {PLN_OP_CONCAT,
     "concat",
     {PLN_PLAIN("a"), PLN_PLAIN("b")},
     .infer = infer_concat,
     .units = outer_units,
     .reference = concat_unit},
    {PLN_OP_GATHER_ROWS,
     "gather_rows",
     {PLN_PLAIN("x"), PLN_INTEGERS("indices")},
     .infer = infer_gather,
     .units = gather_units,
     .reference = gather_row},
    {PLN_OP_SCATTER_ROWS,
     "scatter_rows",
     {PLN_PLAIN("x"), PLN_INTEGERS("indices"), PLN_PLAIN("rows")},
     .infer = infer_scatter,
     .units = pln_one_unit,
     .reference = scatter},
    {0},
};

pln_value pln_reshape(pln_graph *g, pln_value x, pln_shape shape) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_RESHAPE, .inputs = {x}, .output.shape = shape);
}

pln_value pln_permute(pln_graph *g, pln_value x, pln_axes axes) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_PERMUTE, .inputs = {x}, .params.axes = axes);
}

pln_value pln_slice(pln_graph *g, pln_value x, int axis, int64_t start, int64_t length) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_SLICE, .inputs = {x},
                      .params = {.axis = axis, .start = start}, .count = length);
}

pln_value pln_repeat(pln_graph *g, pln_value x, int axis, int64_t times) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_REPEAT, .inputs = {x}, .params.axis = axis,
                      .count = times);
}

pln_value pln_concat(pln_graph *g, pln_value a, pln_value b, int axis) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_CONCAT, .inputs = {a, b}, .params.axis = axis);
}

pln_value pln_gather_rows(pln_graph *g, pln_value x, pln_value indices) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_GATHER_ROWS, .inputs = {x, indices});
}

pln_value pln_scatter_rows(pln_graph *g, pln_value x, pln_value indices, pln_value rows) {
    return PLN_RECORD(g, pln_layout_ops, PLN_OP_SCATTER_ROWS, .inputs = {x, indices, rows});
}
