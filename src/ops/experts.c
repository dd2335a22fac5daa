/* A mixture of experts: routing, the chosen experts' linears, and their weighted sum. */
#include "ops/ranking.h"

/* Each expert's rows then start on a boundary of every back end's layout. */
enum { ROW_MULTIPLE = 16 };

static pln_status infer_route(pln_draft *draft) {
    const pln_buffer *logits = draft->inputs[0];
    int64_t experts = pln_shape_columns(&logits->shape);
    if (pln_expect_rank("logits", logits, 2, "[rows, experts]") ||
        pln_expect_range("the number of experts", experts, 1, PLN_MAX_EXPERTS) ||
        pln_expect_range("k", draft->count, 1,
                         experts < PLN_MAX_CHOICES ? experts : PLN_MAX_CHOICES))
        return PLN_ERROR_ARGUMENT;
    pln_shape shape = PLN_SHAPE(logits->shape.dims[0], draft->count);
    draft->outputs[0] = (pln_buffer){.dtype = PLN_F32, .shape = shape};
    draft->outputs[1] = (pln_buffer){.dtype = PLN_I32, .shape = shape};
    return PLN_OK;
}

static void route_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *logits = call->inputs[0];
    int64_t experts = logits->shape.dims[1], k = call->outputs[0]->shape.dims[1];
    int32_t *chosen = pln_integers(call->outputs[1]) + row * k;
    pln_largest_of_row(logits, row, k, workspace->scratch, chosen);

    double largest = pln_get(logits, row * experts + chosen[0]), total = 0;
    bool renormalizes = call->params.renormalize;
    for (int64_t i = 0; i < (renormalizes ? k : experts); i++)
        total += exp(pln_get(logits, row * experts + (renormalizes ? chosen[i] : i)) - largest);
    for (int64_t i = 0; i < k; i++)
        pln_set(call->outputs[0], row * k + i,
                exp(pln_get(logits, row * experts + chosen[i]) - largest) / total);
}

static pln_status check_stack(const pln_buffer *weight) {
    if (pln_expect_rank("weight", weight, 3, "[experts, N, K]") ||
        pln_expect_range("the number of experts", weight->shape.dims[0], 1, PLN_MAX_EXPERTS))
        return PLN_ERROR_ARGUMENT;
    if (weight->shape.dims[1] % ROW_MULTIPLE != 0)
        return PLN_REFUSE("weight has shape %s, expected [experts, N, K] with N a multiple of %d",
                          pln_shape_text(&weight->shape).text, ROW_MULTIPLE);
    return PLN_OK;
}

static pln_status infer_expert_linear(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0], *weight = draft->inputs[1], *experts = draft->inputs[2];
    if (check_stack(weight) || pln_expect_rank("experts", experts, 2, "[rows, k]"))
        return PLN_ERROR_ARGUMENT;
    int64_t rows = experts->shape.dims[0], k = experts->shape.dims[1];
    int64_t depth = weight->shape.dims[2];
    if (pln_expect_range("k", k, 1, PLN_MAX_CHOICES) ||
        pln_expect_shape("x", x,
                         x->shape.rank > 2 ? PLN_SHAPE(rows, k, depth) : PLN_SHAPE(rows, depth)))
        return PLN_ERROR_ARGUMENT;
    draft->outputs[0] =
        (pln_buffer){.dtype = x->dtype, .shape = PLN_SHAPE(rows, k, weight->shape.dims[1])};
    return PLN_OK;
}

static size_t expert_linear_scratch(const pln_call *call) {
    return 2 * (size_t)call->inputs[1]->shape.dims[2] * sizeof(float);
}

/* A unit is one choice of one row. */
static void apply_expert(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0], *weight = call->inputs[1], *experts = call->inputs[2];
    int64_t outputs = weight->shape.dims[1], depth = weight->shape.dims[2];
    int32_t expert = pln_integers(experts)[unit];
    pln_clear(call->outputs[0], unit * outputs, outputs);
    if (expert < 0 || !pln_check_index(workspace, PLN_FAULT_EXPERT, expert, weight->shape.dims[0]))
        return;
    float *input = workspace->scratch, *weights = input + depth;
    int64_t row = x->shape.rank > 2 ? unit : unit / experts->shape.dims[1];
    pln_get_floats(x, row * depth, depth, input);
    for (int64_t n = 0; n < outputs; n++) {
        pln_weight_row(weight, expert * outputs + n, weights);
        pln_set(call->outputs[0], unit * outputs + n, pln_dot(input, weights, depth));
    }
}

static pln_status infer_combine(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0];
    const int64_t *sizes = x->shape.dims;
    if (pln_expect_rank("x", x, 3, "[rows, k, N]") ||
        pln_expect_range("k", sizes[1], 1, PLN_MAX_CHOICES) ||
        pln_expect_shape("shares", draft->inputs[1], PLN_SHAPE(sizes[0], sizes[1])))
        return PLN_ERROR_ARGUMENT;
    draft->outputs[0] = (pln_buffer){.dtype = x->dtype, .shape = PLN_SHAPE(sizes[0], sizes[2])};
    return PLN_OK;
}

static void combine_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *x = call->inputs[0], *shares = call->inputs[1];
    int64_t k = x->shape.dims[1], columns = x->shape.dims[2];
    for (int64_t n = 0; n < columns; n++) {
        double sum = 0;
        for (int64_t choice = row * k; choice < (row + 1) * k; choice++)
            sum += (double)pln_get(shares, choice) * pln_get(x, choice * columns + n);
        pln_set(call->outputs[0], row * columns + n, sum);
    }
}

const pln_op_info pln_experts_ops[] = {
    {PLN_OP_ROUTE,
     "route",
     {PLN_FLOATS("logits")},
     .infer = infer_route,
     .units = pln_input_rows,
     .reference = route_row,
     .scratch_bytes = pln_ranking_scratch},
    {PLN_OP_EXPERT_LINEAR,
     "expert_linear",
     {PLN_FLOATS("x"), PLN_PACKED_WEIGHT("weight"), PLN_INTEGERS("experts")},
     .infer = infer_expert_linear,
     .units = pln_output_rows,
     .reference = apply_expert,
     .scratch_bytes = expert_linear_scratch,
     .kind = PLN_KERNEL_EXPERTS,
     .may_round = true},
    {PLN_OP_EXPERT_COMBINE,
     "expert_combine",
     {PLN_FLOATS("x"), PLN_F32S("shares")},
     .infer = infer_combine,
     .units = pln_output_rows,
     .reference = combine_row,
     .kind = PLN_KERNEL_COMBINE},
    {0},
};

pln_value pln_route(pln_graph *g, pln_value logits, int k, pln_value *experts,
                    const pln_route_options *options) {
    pln_route_options given = options ? *options : (pln_route_options){0};
    pln_value shares = PLN_RECORD(g, pln_experts_ops, PLN_OP_ROUTE, .inputs = {logits}, .count = k,
                                  .params.renormalize = given.renormalize, PLN_OPTIONS_TAIL(given));
    if (experts)
        *experts = pln_second_output(shares);
    return shares;
}

pln_value pln_expert_linear(pln_graph *g, pln_value x, pln_value weight, pln_value experts) {
    return PLN_RECORD(g, pln_experts_ops, PLN_OP_EXPERT_LINEAR, .inputs = {x, weight, experts});
}

pln_value pln_expert_combine(pln_graph *g, pln_value x, pln_value shares) {
    return PLN_RECORD(g, pln_experts_ops, PLN_OP_EXPERT_COMBINE, .inputs = {x, shares});
}
