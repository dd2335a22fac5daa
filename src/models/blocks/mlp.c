#include "models/blocks/mlp.h"

enum { MAX_EXPERTS = 1024, MAX_USED = 32, ROW_MULTIPLE = 16 };

void pln_set_mlp_size(pln_planner *p, int size) {
    p->sizes[PLN_MLP] = size;
    pln_note_block(p, (uint64_t)size, 3 * (uint64_t)size);
}

void pln_read_mlp_size(pln_planner *p) {
    pln_set_mlp_size(p,
                     pln_config_size(p->config, "intermediate_size", PLN_REQUIRED, PLN_MAX_WIDTH));
}

static pln_value gated_mlp(const pln_pass *pass, pln_value x, const pln_mlp *mlp,
                           pln_value (*gating)(pln_graph *, pln_value, pln_value)) {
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
     INTO(stacks.gate)},
    {"mlp.switch_mlp.up_proj",
     "ffn_up_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     INTO(stacks.up)},
    {"mlp.switch_mlp.down_proj",
     "ffn_down_exps",
     {PLN_EXPERTS, PLN_HIDDEN, PLN_EXPERT},
     INTO(stacks.down)},
    {0},
};

int pln_read_experts(pln_planner *p, const char *key) {
    pln_config config = p->config;
    if (pln_json_get(config.json, "num_local_experts"))
        key = "num_local_experts";
    int count = pln_config_size(config, key, PLN_REQUIRED, MAX_EXPERTS);
    int used = pln_config_size(config, "num_experts_per_tok", PLN_REQUIRED, MAX_USED);
    int size = pln_config_size(config, "moe_intermediate_size", PLN_REQUIRED, PLN_MAX_WIDTH);
    if (used > count)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "num_experts_per_tok is %d, of only %d experts",
                        used, count);
    if (size % ROW_MULTIPLE || p->sizes[PLN_HIDDEN] % ROW_MULTIPLE)
        PLN_CONFIG_FAIL(
            config, PLN_ERROR_UNSUPPORTED,
            "with experts, moe_intermediate_size and hidden_size must be multiples of %d",
            ROW_MULTIPLE);
    p->sizes[PLN_EXPERTS] = count;
    p->sizes[PLN_EXPERT] = size;
    return used;
}

void pln_want_experts(pln_planner *p, int layer, int used, const pln_weight_spec *table,
                      void *into) {
    pln_weight_list *list = &p->network->weights;
    uint64_t count = (uint64_t)p->sizes[PLN_EXPERTS], chosen = (uint64_t)used;
    uint64_t size = (uint64_t)p->sizes[PLN_EXPERT], hidden = (uint64_t)p->sizes[PLN_HIDDEN];
    size_t first = list->count;
    pln_want_table(p, layer, table, into);
    for (size_t i = first; i < list->count; i++)
        if (list->items[i].info->shape.rank == 3)
            list->unread_bytes += list->items[i].device_bytes / count * (count - chosen);
    pln_note_block(p, chosen * (size + hidden), chosen * (3 * size + hidden));
}

pln_value pln_mix_experts(const pln_pass *pass, pln_value x, const pln_experts *experts, int used,
                          bool renormalize) {
    pln_graph *g = pass->g;
    const pln_mlp *stacks = &experts->stacks;
    pln_value chosen = PLN_NONE;
    pln_value shares = pln_route(g, pln_project(pass, x, experts->router), used, &chosen,
                                 &(pln_route_options){.renormalize = renormalize});
    pln_value gate = pln_expert_linear(g, x, pln_input(g, stacks->gate.weight), chosen);
    pln_value up = pln_expert_linear(g, x, pln_input(g, stacks->up.weight), chosen);
    pln_value gated = pln_silu_mul(g, gate, up);
    pln_value each = pln_expert_linear(g, gated, pln_input(g, stacks->down.weight), chosen);
    return pln_expert_combine(g, each, shares);
}
