/* A mixture of experts: routing, the chosen experts' linears, and their weighted sum. */
#include "core/expert_cache.h"
#include "ops/ranking.h"

static pln_status check_groups(pln_routing *routing, int64_t experts, int64_t k) {
    int groups = routing->groups ? routing->groups : 1;
    int used = routing->groups || routing->groups_used ? routing->groups_used : 1;
    if (pln_expect_range("groups", groups, 1, PLN_MAX_GROUPS) ||
        pln_expect_range("groups_used", used, 1, groups))
        return PLN_ERROR_ARGUMENT;
    if (groups > 1 && (experts % groups != 0 || experts == groups))
        return PLN_REFUSE("groups is %d, expected equal groups of 2 or more of the %" PRId64
                          " experts",
                          groups, experts);
    routing->groups = groups, routing->groups_used = used;
    return pln_expect_range("k", k, 1, experts / groups * used);
}

static pln_status check_scoring(pln_draft *draft, int64_t experts) {
    pln_routing *routing = &draft->params.routing;
    if (check_groups(routing, experts, draft->count) ||
        pln_expect_finite("scale", routing->scale) ||
        pln_expect_shape("bias", draft->inputs[1], PLN_SHAPE(experts)))
        return PLN_ERROR_ARGUMENT;
    if (!routing->sigmoid && (draft->inputs[1] || routing->groups > 1))
        return PLN_REFUSE("%s is set, but needs sigmoid", draft->inputs[1] ? "bias" : "groups");
    if (routing->scale == 0)
        routing->scale = 1;
    return PLN_OK;
}

static pln_status infer_route(pln_draft *draft) {
    const pln_buffer *logits = draft->inputs[0];
    int64_t experts = pln_shape_columns(&logits->shape);
    if (pln_expect_rank("logits", logits, 2, "[rows, experts]") ||
        pln_expect_range("the number of experts", experts, 1, PLN_MAX_EXPERTS) ||
        pln_expect_range("k", draft->count, 1, pln_min(experts, PLN_MAX_CHOICES)) ||
        check_scoring(draft, experts))
        return PLN_ERROR_ARGUMENT;
    pln_shape shape = PLN_SHAPE(logits->shape.dims[0], draft->count);
    draft->outputs[0] = (pln_buffer){.dtype = PLN_F32, .shape = shape};
    draft->outputs[1] = (pln_buffer){.dtype = PLN_I32, .shape = shape};
    return PLN_OK;
}

static void route_by_softmax(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *logits = call->inputs[0];
    int64_t experts = logits->shape.dims[1], k = call->outputs[0]->shape.dims[1];
    int32_t *chosen = pln_integers(call->outputs[1]) + row * k;
    pln_largest_of_row(logits, row, k, workspace->scratch, chosen);

    double largest = pln_get(logits, row * experts + chosen[0]), total = 0;
    bool renormalizes = call->params.routing.renormalize;
    for (int64_t i = 0; i < (renormalizes ? k : experts); i++)
        total += exp(pln_get(logits, row * experts + (renormalizes ? chosen[i] : i)) - largest);
    for (int64_t i = 0; i < k; i++)
        pln_set(call->outputs[0], row * k + i,
                exp(pln_get(logits, row * experts + chosen[i]) - largest) / total *
                    call->params.routing.scale);
}

static pln_buffer row_of_floats(float *values, int64_t count) {
    return (pln_buffer){.dtype = PLN_F32, .shape = PLN_SHAPE(count), .address = (uintptr_t)values};
}

/* Sets the scores outside the best groups to minus infinity. */
static void keep_best_groups(const pln_routing *routing, float *scores, int64_t size,
                             void *scratch) {
    float merits[PLN_MAX_GROUPS];
    int32_t order[PLN_MAX_GROUPS];
    for (int group = 0; group < routing->groups; group++) {
        float *own = scores + group * size;
        pln_buffer members = row_of_floats(own, size);
        pln_largest_of_row(&members, 0, 2, scratch, order);
        merits[group] = own[order[0]] + own[order[1]];
    }
    pln_buffer groups = row_of_floats(merits, routing->groups);
    pln_largest_of_row(&groups, 0, routing->groups, scratch, order);
    for (int place = routing->groups_used; place < routing->groups; place++) {
        for (int64_t i = 0; i < size; i++)
            scores[order[place] * size + i] = -INFINITY;
    }
}

static void route_by_sigmoid(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *logits = call->inputs[0], *bias = call->inputs[1];
    const pln_routing *routing = &call->params.routing;
    int64_t experts = logits->shape.dims[1], k = call->outputs[0]->shape.dims[1];
    float scores[PLN_MAX_EXPERTS], biased[PLN_MAX_EXPERTS];
    for (int64_t i = 0; i < experts; i++) {
        scores[i] = pln_reference_element(PLN_OP_SIGMOID, pln_get(logits, row * experts + i), 0, 0);
        biased[i] = scores[i] + (bias ? pln_get(bias, i) : 0);
    }
    if (routing->groups_used < routing->groups)
        keep_best_groups(routing, biased, experts / routing->groups, workspace->scratch);
    int32_t *chosen = pln_integers(call->outputs[1]) + row * k;
    pln_buffer candidates = row_of_floats(biased, experts);
    pln_largest_of_row(&candidates, 0, k, workspace->scratch, chosen);

    double total = 1e-20; /* as the models have it, for scores that are all zero */
    for (int64_t i = 0; i < k; i++)
        total += scores[chosen[i]];
    for (int64_t i = 0; i < k; i++)
        pln_set(call->outputs[0], row * k + i,
                scores[chosen[i]] / (routing->renormalize ? total : 1) * routing->scale);
}

static void route_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (call->params.routing.sigmoid ? route_by_sigmoid : route_by_softmax)(call, row, workspace);
}

static pln_status check_stack(const pln_buffer *weight) {
    if (pln_expect_rank("weight", weight, 3, "[experts, N, K]") ||
        pln_expect_range("the number of experts", weight->shape.dims[0], 1, PLN_MAX_EXPERTS))
        return PLN_ERROR_ARGUMENT;
    if (weight->shape.dims[1] % PLN_EXPERT_ROW_MULTIPLE != 0)
        return PLN_REFUSE("weight has shape %s, expected [experts, N, K] with N a multiple of %d",
                          pln_shape_text(&weight->shape).text, PLN_EXPERT_ROW_MULTIPLE);
    return PLN_OK;
}

static pln_status infer_expert_linear(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0], *weight = draft->inputs[1], *experts = draft->inputs[2];
    if (check_stack(weight) || pln_expect_rank("experts", experts, 2, "[rows, k]"))
        return PLN_ERROR_ARGUMENT;
    int64_t rows = experts->shape.dims[0], k = experts->shape.dims[1];
    int64_t depth = weight->shape.dims[2];
    if (pln_expect_range("k", k, 1, PLN_MAX_EXPERTS) ||
        pln_expect_shape("bias", draft->inputs[3],
                         PLN_SHAPE(weight->shape.dims[0], weight->shape.dims[1])) ||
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
        double bias = call->inputs[3] ? pln_get(call->inputs[3], expert * outputs + n) : 0;
        pln_set(call->outputs[0], unit * outputs + n, pln_dot(input, weights, depth) + bias);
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
     {PLN_FLOATS("logits"), PLN_OPTIONAL_F32S("bias")},
     .infer = infer_route,
     .units = pln_input_rows,
     .reference = route_row,
     .scratch_bytes = pln_ranking_scratch},
    {PLN_OP_EXPERT_LINEAR,
     "expert_linear",
     {PLN_FLOATS("x"), PLN_PACKED_WEIGHT("weight"), PLN_INTEGERS("experts"),
      PLN_OPTIONAL_F32S("bias")},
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
    pln_routing routing = {given.renormalize, given.sigmoid, given.groups, given.groups_used,
                           (float)given.scale};
    pln_value shares = PLN_RECORD(g, pln_experts_ops, PLN_OP_ROUTE, .inputs = {logits, given.bias},
                                  .count = k, .params.routing = routing, PLN_OPTIONS_TAIL(given));
    if (experts)
        *experts = pln_second_output(shares);
    return shares;
}

pln_value pln_expert_linear(pln_graph *g, pln_value x, pln_value weight, pln_value experts) {
    return pln_expert_linear_with(g, x, weight, experts, NULL);
}

/* A stack in host memory is multiplied where its cache has the experts. */
static pln_value through_cache(pln_graph *g, pln_value x, pln_value weight, pln_value experts,
                               pln_value bias, const pln_offload *offload) {
    pln_params params = {.expert_cache = offload->cache};
    pln_value slots = PLN_RECORD(g, pln_fetch_ops, PLN_OP_FETCH_EXPERTS,
                                 .inputs = {weight, experts}, .params = params);
    if (bias.index)
        bias = pln_gather_rows(g, bias, pln_second_output(slots));
    return PLN_RECORD(g, pln_experts_ops, PLN_OP_EXPERT_LINEAR,
                      .inputs = {x, pln_input(g, offload->slots), slots, bias}, .params = params);
}

pln_value pln_expert_linear_with(pln_graph *g, pln_value x, pln_value weight, pln_value experts,
                                 const pln_expert_options *options) {
    pln_expert_options given = options ? *options : (pln_expert_options){0};
    pln_value y = PLN_RECORD(g, pln_experts_ops, PLN_OP_EXPERT_LINEAR,
                             .inputs = {x, weight, experts, given.bias}, PLN_OPTIONS_TAIL(given));
    const pln_offload *offload = y.index ? g->values[weight.index].buffer.weight->offload : NULL;
    if (!offload)
        return y;
    g->node_count--, g->value_count--; /* that node has served to check the caller's operands */
    return through_cache(g, x, weight, experts, given.bias, offload);
}

pln_value pln_expert_combine(pln_graph *g, pln_value x, pln_value shares) {
    return PLN_RECORD(g, pln_experts_ops, PLN_OP_EXPERT_COMBINE, .inputs = {x, shares});
}
