#include "models/blocks/mlp.h"

enum { MAX_EXPERTS = 1024, MAX_USED = 32, MAX_GROUPS = 32, ROW_MULTIPLE = 16 };

void pln_set_mlp_size(pln_planner *p, int size) {
    p->sizes[PLN_MLP] = size;
    pln_note_block(p, (uint64_t)size, 3 * (uint64_t)size);
}

void pln_read_mlp_size(pln_planner *p) {
    pln_set_mlp_size(p,
                     pln_config_size(p->config, "intermediate_size", PLN_REQUIRED, PLN_MAX_WIDTH));
}

static pln_value gated_mlp(const pln_pass *pass, pln_value x, const pln_mlp *mlp,
                           pln_gating gating) {
    pln_value gate = pln_project(pass, x, mlp->gate);
    pln_value up = pln_project(pass, x, mlp->up);
    return pln_project(pass, gating(pass->g, gate, up), mlp->down);
}

pln_value pln_swiglu(const pln_pass *pass, pln_value x, const pln_mlp *mlp) {
    return gated_mlp(pass, x, mlp, pln_silu_mul);
}

pln_value pln_geglu(const pln_pass *pass, pln_value x, const pln_mlp *mlp) {
    return gated_mlp(pass, x, mlp, pln_gelu_tanh_mul);
}

#define INTO(member) PLN_INTO(pln_experts, member)

const pln_weight_spec PLN_EXPERT_WEIGHTS[] = {
    {"mlp.gate", "ffn_gate_inp", {PLN_EXPERTS, PLN_HIDDEN}, INTO(router)},
    {"mlp.switch_mlp.gate_proj",
     "ffn_gate_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     INTO(stacks.gate)},
    {"mlp.switch_mlp.up_proj",
     "ffn_up_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     INTO(stacks.up)},
    {"mlp.switch_mlp.down_proj",
     "ffn_down_exps",
     {PLN_EXPERTS, PLN_HIDDEN, PLN_EXPERT},
     PLN_BY_EXPERTS,
     INTO(stacks.down)},
    {0},
};

int pln_read_experts(pln_planner *p, const char *key) {
    return pln_read_experts_under(p, key, "num_experts_per_tok", "moe_intermediate_size");
}

int pln_read_experts_under(pln_planner *p, const char *key, const char *used_key,
                           const char *size_key) {
    pln_config config = p->config;
    if (pln_json_get(config.json, "num_local_experts"))
        key = "num_local_experts";
    int count = pln_config_size(config, key, PLN_REQUIRED, MAX_EXPERTS);
    int used = pln_config_size(config, used_key, PLN_REQUIRED, MAX_USED);
    int size = pln_config_size(config, size_key, PLN_REQUIRED, PLN_MAX_WIDTH);
    if (used > count)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "%s is %d, of only %d experts", used_key, used,
                        count);
    if (size % ROW_MULTIPLE || p->sizes[PLN_HIDDEN] % ROW_MULTIPLE)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "with experts, %s and hidden_size must be multiples of %d", size_key,
                        ROW_MULTIPLE);
    p->sizes[PLN_EXPERTS] = count;
    p->sizes[PLN_EXPERT] = size;
    return used;
}

pln_route_options pln_read_sigmoid_routing(pln_planner *p, int used, pln_route_options usual) {
    pln_config config = p->config;
    int count = p->sizes[PLN_EXPERTS];
    int groups = pln_config_size(config, "n_group", usual.groups, MAX_GROUPS);
    int kept = pln_config_size(config, "topk_group", usual.groups_used, MAX_GROUPS);
    if (kept >= groups)
        groups = kept = 0;
    else if (count % groups || count / groups < 2 || count / groups * kept < used)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "n_group (%d) must divide the %d experts into groups of two or more, of "
                        "which topk_group (%d) hold at least the %d that are used",
                        groups, count, kept, used);
    return (pln_route_options){
        .sigmoid = true,
        .renormalize = pln_config_flag(config, "norm_topk_prob",
                                       !pln_config_mentions(config, "norm_topk_prob")),
        .scale = (float)pln_config_positive(config, "routed_scaling_factor", usual.scale),
        .groups = (uint8_t)groups,
        .groups_used = (uint8_t)kept};
}

void pln_want_experts(pln_planner *p, int layer, int used, const pln_weight_spec *table,
                      void *into) {
    pln_weight_list *list = &p->network->weights;
    uint64_t count = (uint64_t)p->sizes[PLN_EXPERTS], chosen = (uint64_t)used;
    uint64_t size = (uint64_t)p->sizes[PLN_EXPERT], hidden = (uint64_t)p->sizes[PLN_HIDDEN];
    size_t first = list->count;
    pln_want_table(p, layer, table, into);
    for (size_t i = first; i < list->count; i++) {
        pln_wanted_weight *item = &list->items[i];
        if (item->made || item->info->shape.rank != (item->packed ? 3 : 2))
            continue;
        pln_note_unread(list, item, item->device_bytes / count * (count - chosen));
        item->is_experts = item->packed;
    }
    const pln_share *share = &p->network->share;
    if (share->ranks > 1 && !share->by_layers)
        hidden *= (uint64_t)share->ranks + 2; /* every rank's outputs, and their sum */
    pln_note_block(p, chosen * (size + hidden), chosen * (3 * size + hidden));
}

/* A row that has chosen no named adapter gets zeros from those, and so keeps its bits. */
static pln_value adapt_each(const pln_pass *pass, pln_value x, pln_lora lora, pln_value chosen) {
    pln_graph *g = pass->g;
    pln_value narrow = pln_expert_linear(g, x, pln_input(g, lora.down), chosen);
    if (lora.masks) {
        pln_value own = pln_gather_rows(g, pln_input(g, lora.masks), pass->adapters->chosen);
        int64_t ranks = pln_tensor_shape(lora.masks).dims[1];
        narrow = pln_mul(g, narrow, pln_reshape(g, own, PLN_SHAPE(-1, 1, ranks)));
    }
    return pln_expert_linear(g, narrow, pln_input(g, lora.up), chosen);
}

pln_value pln_project_each(const pln_pass *pass, pln_value x, pln_projection stack,
                           pln_value chosen) {
    pln_graph *g = pass->g;
    pln_expert_options options = {.bias = stack.bias ? pln_input(g, stack.bias) : PLN_NONE};
    pln_value sorted = pln_sort_input(g, x, stack.order);
    pln_value y = pln_expert_linear_with(g, sorted, pln_input(g, stack.weight), chosen, &options);
    if (stack.adapter.up)
        y = pln_add(g, adapt_each(pass, x, stack.adapter, chosen), y);
    if (stack.named.up && pass->adapters->chosen.index)
        y = pln_add(g, adapt_each(pass, x, stack.named, chosen), y);
    return y;
}

pln_value pln_own_choices(const pln_pass *pass, pln_value chosen) {
    pln_graph *g = pass->g;
    if (!pass->network->expert_numbers)
        return chosen;
    pln_value own = pln_gather_rows(g, pln_input(g, pass->network->expert_numbers),
                                    pln_reshape(g, chosen, PLN_SHAPE(-1)));
    return pln_reshape(g, own, pln_value_shape(g, chosen));
}

/* The ranks add before the shares do: a sum of each rank's own choices would be in another order.
 */
pln_value pln_combine_choices(const pln_pass *pass, pln_value each, pln_value shares) {
    if (pass->network->expert_numbers)
        each = pln_all_reduce(pass->g, pass->network->share.group, each);
    return pln_expert_combine(pass->g, each, shares);
}

pln_value pln_run_experts(const pln_pass *pass, pln_value x, const pln_mlp *stacks,
                          pln_gating gating, pln_value chosen, pln_value shares) {
    chosen = pln_own_choices(pass, chosen);
    pln_value gate = pln_project_each(pass, x, stacks->gate, chosen);
    pln_value up = pln_project_each(pass, x, stacks->up, chosen);
    pln_value each = pln_project_each(pass, gating(pass->g, gate, up), stacks->down, chosen);
    return pln_combine_choices(pass, each, shares);
}

pln_value pln_mix_experts(const pln_pass *pass, pln_value x, const pln_experts *experts, int used,
                          bool renormalize) {
    pln_value chosen = PLN_NONE;
    pln_value shares = pln_route(pass->g, pln_project(pass, x, experts->router), used, &chosen,
                                 &(pln_route_options){.renormalize = renormalize});
    return pln_run_experts(pass, x, &experts->stacks, pln_silu_mul, chosen, shares);
}
