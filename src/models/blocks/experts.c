/* A mixture of experts: a router picks a few of many MLPs for each token, on the device. Some
 * families add a shared expert, which every token passes through under a gate. */
#include "models/blocks/decoder.h"

enum { MAX_EXPERTS = 1024, MAX_USED = 32, ROW_MULTIPLE = 16 };

static bool is_listed(const pln_json *list, int layer) {
    for (size_t i = 0; i < pln_json_length(list); i++)
        if (pln_json_as_int(pln_json_at(list, i)) == layer)
            return true;
    return false;
}

void pln_experts_configure(pln_network *network, pln_config config) {
    pln_expert_sizes *experts = &network->experts;
    experts->count = pln_config_size(
        config,
        pln_json_get(config.json, "num_local_experts") ? "num_local_experts" : "num_experts",
        PLN_REQUIRED, MAX_EXPERTS);
    experts->used = pln_config_size(config, "num_experts_per_tok", PLN_REQUIRED, MAX_USED);
    experts->size = pln_config_size(config, "moe_intermediate_size", PLN_REQUIRED, PLN_MAX_WIDTH);
    if (experts->used > experts->count)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "num_experts_per_tok is %d, of only %d experts",
                        experts->used, experts->count);
    if (experts->size % ROW_MULTIPLE || network->hidden_size % ROW_MULTIPLE)
        PLN_CONFIG_FAIL(
            config, PLN_ERROR_UNSUPPORTED,
            "with experts, moe_intermediate_size and hidden_size must be multiples of %d",
            ROW_MULTIPLE);
    int step = pln_config_size(config, "decoder_sparse_step", 1, INT32_MAX);
    const pln_json *dense = pln_json_array(config.json, "mlp_only_layers");
    for (int i = 0; i < network->layer_count; i++)
        network->layers[i].has_experts = (i + 1) % step == 0 && !is_listed(dense, i);
}

void pln_experts_list(pln_network *network, int index) {
    pln_layer *layer = &network->layers[index];
    const pln_expert_sizes *experts = &network->experts;
    int hidden = network->hidden_size;
    pln_want_projection(network, index, "mlp.gate", PLN_SHAPE(experts->count, hidden), false,
                        &layer->router);
    pln_want_mlp(network, index, "mlp.switch_mlp", experts->count, experts->size, &layer->experts);
    if (!experts->shared_size)
        return;
    pln_want_mlp(network, index, "mlp.shared_expert", 0, experts->shared_size, &layer->mlp);
    pln_want_projection(network, index, "mlp.shared_expert_gate", PLN_SHAPE(1, hidden), false,
                        &layer->shared_gate);
}

pln_value pln_experts_block(const pln_pass *pass, const pln_layer *layer, pln_value x) {
    pln_graph *g = pass->g;
    const pln_expert_sizes *experts = &pass->network->experts;
    const pln_mlp *stacks = &layer->experts;
    pln_value shared = PLN_NONE, chosen = PLN_NONE;
    if (experts->shared_size) {
        pln_value share = pln_sigmoid(g, pln_project(g, x, layer->shared_gate));
        shared = pln_mul(g, pln_mlp_block(pass, &layer->mlp, x), share);
    }
    pln_value shares = pln_route(g, pln_project(g, x, layer->router), experts->used, &chosen,
                                 &(pln_route_options){.renormalize = experts->renormalize});
    pln_value gate = pln_expert_linear(g, x, pln_input(g, stacks->gate.weight), chosen);
    pln_value up = pln_expert_linear(g, x, pln_input(g, stacks->up.weight), chosen);
    pln_value each =
        pln_expert_linear(g, pln_silu_mul(g, gate, up), pln_input(g, stacks->down.weight), chosen);
    pln_value mixed = pln_expert_combine(g, each, shares);
    return experts->shared_size ? pln_add(g, mixed, shared) : mixed;
}
