/* Embed, linear and matmul. */
#include "common/arithmetic.h"
#include "core/encoding.h"
#include "ops/define.h"

/* The weight rows that one unit of a linear decodes, and then uses for every row of x. */
enum { LINEAR_BLOCK = 16 };

void pln_weight_row(const pln_buffer *weight, int64_t row, float *values) {
    if (weight->dtype != PLN_PACKED) {
        int64_t columns = pln_shape_columns(&weight->shape);
        pln_get_floats(weight, row * columns, columns, values);
        return;
    }
    pln_weight_rows arrays =
        pln_weight_rows_at(weight->weight, weight->weight->rows, pln_buffer_data(weight));
    pln_weight_decode_row(weight->weight, &arrays, row, values);
}

static pln_status infer_embed(pln_draft *draft) {
    const pln_buffer *table = draft->inputs[0], *ids = draft->inputs[1];
    if (pln_expect_rank("table", table, 2, "[N, K]") ||
        pln_expect_range("the rank of ids", ids->shape.rank, 1, PLN_MAX_RANK - 1))
        return PLN_ERROR_ARGUMENT;
    pln_buffer *out = &draft->outputs[0];
    *out = (pln_buffer){.dtype = PLN_F32, .shape = ids->shape};
    out->shape.dims[out->shape.rank++] = table->shape.dims[1];
    return PLN_OK;
}

static void embed_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *table = call->inputs[0], *out = call->outputs[0];
    int64_t columns = table->shape.dims[1];
    int32_t id = pln_integers(call->inputs[1])[row];
    if (pln_check_index(workspace, PLN_FAULT_EMBED_ID, id, table->shape.dims[0]))
        pln_weight_row(table, id, (float *)pln_buffer_data(out) + row * columns);
    else
        pln_clear(out, row * columns, columns);
}

static pln_status infer_linear(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0], *weight = draft->inputs[1];
    int64_t outputs = weight->shape.dims[0];
    if (pln_expect_rank("weight", weight, 2, "[N, K]") ||
        pln_expect_shape("weight", weight, PLN_SHAPE(outputs, pln_shape_columns(&x->shape))))
        return PLN_ERROR_ARGUMENT;
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[x->shape.rank - 1] = outputs;
    return PLN_OK;
}

static int64_t linear_units(const pln_call *call) {
    return pln_ceil_div(call->inputs[1]->shape.dims[0], LINEAR_BLOCK);
}

static size_t linear_scratch(const pln_call *call) {
    return (LINEAR_BLOCK + 1) * (size_t)call->inputs[1]->shape.dims[1] * sizeof(float);
}

static void linear_block(const pln_call *call, int64_t block, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0], *weight = call->inputs[1];
    int64_t outputs = weight->shape.dims[0], depth = weight->shape.dims[1];
    int64_t first = block * LINEAR_BLOCK;
    int64_t count = pln_min(outputs - first, LINEAR_BLOCK);
    float *input = workspace->scratch, *weights = input + depth;
    for (int64_t n = 0; n < count; n++)
        pln_weight_row(weight, first + n, weights + n * depth);
    for (int64_t row = 0; row < pln_shape_rows(&x->shape); row++) {
        pln_get_floats(x, row * depth, depth, input);
        for (int64_t n = 0; n < count; n++)
            pln_set(call->outputs[0], row * outputs + first + n,
                    pln_dot(input, weights + n * depth, depth));
    }
}

static pln_status infer_matmul(pln_draft *draft) {
    const pln_buffer *a = draft->inputs[0], *b = draft->inputs[1];
    if (a->shape.rank < 2)
        return pln_expect_rank("a", a, 2, "[..., M, K]");
    int64_t columns = pln_shape_columns(&b->shape);
    pln_shape expected = b->shape.rank > 2 ? a->shape : PLN_SHAPE(0, 0);
    expected.dims[expected.rank - 2] = pln_shape_columns(&a->shape);
    expected.dims[expected.rank - 1] = columns;
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[a->shape.rank - 1] = columns;
    return pln_expect_shape("b", b, expected);
}

static size_t matmul_scratch(const pln_call *call) {
    return (size_t)pln_shape_columns(&call->inputs[1]->shape) * sizeof(double);
}

static void matmul_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *a = call->inputs[0], *b = call->inputs[1];
    int64_t depth = pln_shape_columns(&a->shape), columns = pln_shape_columns(&b->shape);
    int64_t matrix = b->shape.rank > 2 ? row / a->shape.dims[a->shape.rank - 2] : 0;
    double *sums = workspace->scratch;
    memset(sums, 0, matmul_scratch(call));
    for (int64_t k = 0; k < depth; k++) {
        double factor = pln_get(a, row * depth + k);
        for (int64_t n = 0; n < columns; n++)
            sums[n] += factor * pln_get(b, (matrix * depth + k) * columns + n);
    }
    for (int64_t n = 0; n < columns; n++)
        pln_set(call->outputs[0], row * columns + n, sums[n]);
}

const pln_op_info pln_product_ops[] = {
    {PLN_OP_EMBED,
     "embed",
     {PLN_WEIGHT("table"), PLN_INTEGERS("ids")},
     .infer = infer_embed,
     .units = pln_output_rows,
     .reference = embed_row,
     .kind = PLN_KERNEL_EMBED},
    {PLN_OP_LINEAR,
     "linear",
     {PLN_FLOATS("x"), PLN_WEIGHT("weight")},
     .infer = infer_linear,
     .units = linear_units,
     .reference = linear_block,
     .scratch_bytes = linear_scratch,
     .kind = PLN_KERNEL_PRODUCT,
     .may_round = true},
    {PLN_OP_MATMUL,
     "matmul",
     {PLN_FLOATS("a"), PLN_FLOATS("b")},
     .infer = infer_matmul,
     .units = pln_output_rows,
     .reference = matmul_row,
     .scratch_bytes = matmul_scratch,
     .kind = PLN_KERNEL_PRODUCT},
    {0},
};

pln_value pln_embed(pln_graph *g, pln_value table, pln_value ids) {
    return PLN_RECORD(g, pln_product_ops, PLN_OP_EMBED, .inputs = {table, ids});
}

pln_value pln_linear(pln_graph *g, pln_value x, pln_value weight) {
    return PLN_RECORD(g, pln_product_ops, PLN_OP_LINEAR, .inputs = {x, weight});
}

pln_value pln_matmul(pln_graph *g, pln_value a, pln_value b) {
    return PLN_RECORD(g, pln_product_ops, PLN_OP_MATMUL, .inputs = {a, b});
}
