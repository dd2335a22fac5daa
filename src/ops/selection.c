/* Argmax and top-k. */
#include "ops/ranking.h"

#include "common/arithmetic.h"

static pln_status infer_argmax(pln_draft *draft) {
    pln_shape shape = draft->inputs[0]->shape;
    shape.dims[--shape.rank] = 0;
    draft->outputs[0] = (pln_buffer){.dtype = PLN_I32, .shape = shape.rank ? shape : PLN_SHAPE(1)};
    return pln_expect_indexable(draft->inputs[0]);
}

static void argmax_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    pln_integers(call->outputs[0])[row] = pln_largest_index(call->inputs[0], row);
}

static pln_status infer_top_k(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0];
    int64_t columns = pln_shape_columns(&x->shape);
    if (pln_expect_indexable(x) ||
        pln_expect_range("k", draft->count, 1, pln_min(columns, PLN_MAX_TOP_K)))
        return PLN_ERROR_ARGUMENT;
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[x->shape.rank - 1] = draft->count;
    draft->outputs[1] = (pln_buffer){.dtype = PLN_I32, .shape = draft->outputs[0].shape};
    return PLN_OK;
}

static void top_k_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0];
    int64_t k = pln_shape_columns(&call->outputs[0]->shape);
    int32_t *indices = pln_integers(call->outputs[1]) + row * k;
    pln_largest_of_row(x, row, k, workspace->scratch, indices);
    for (int64_t place = 0; place < k; place++)
        pln_move(call->outputs[0], row * k + place, x,
                 row * pln_shape_columns(&x->shape) + indices[place], 1);
}

const pln_op_info pln_selection_ops[] = {
    {PLN_OP_ARGMAX,
     "argmax",
     {PLN_FLOATS("x")},
     .infer = infer_argmax,
     .units = pln_input_rows,
     .reference = argmax_row},
    {PLN_OP_TOP_K,
     "top_k",
     {PLN_FLOATS("x")},
     .infer = infer_top_k,
     .units = pln_input_rows,
     .reference = top_k_row,
     .scratch_bytes = pln_ranking_scratch},
    {0},
};

pln_value pln_argmax(pln_graph *g, pln_value x) {
    return PLN_RECORD(g, pln_selection_ops, PLN_OP_ARGMAX, .inputs = {x});
}

pln_value pln_top_k(pln_graph *g, pln_value x, int k, pln_value *indices) {
    pln_value values = PLN_RECORD(g, pln_selection_ops, PLN_OP_TOP_K, .inputs = {x}, .count = k);
    if (indices)
        *indices = pln_second_output(values);
    return values;
}
