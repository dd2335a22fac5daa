#include "models/network.h"

#include "common/arithmetic.h"
#include "formats/checkpoint.h"
#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const pln_family *const families[] = {
    &pln_llama, &pln_mistral,   &pln_ministral, &pln_smollm3,      &pln_gemma3,  &pln_qwen2,
    &pln_qwen3, &pln_qwen3_moe, &pln_qwen3_vl,  &pln_qwen3_vl_moe, &pln_qwen3_5, &pln_qwen3_5_moe};
enum { FAMILY_COUNT = sizeof families / sizeof families[0] };

static bool is_of_family(const char *type, const pln_family *family) {
    size_t length = strlen(family->model_type);
    return strncmp(type, family->model_type, length) == 0 &&
           (type[length] == '\0' || strcmp(type + length, "_text") == 0);
}

static const pln_family *find_family(pln_config config) {
    const char *type = pln_config_text(config, "model_type", NULL);
    if (!type) {
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "model_type is missing");
        return NULL;
    }
    char known[32 * FAMILY_COUNT];
    size_t at = 0;
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        if (is_of_family(type, families[i]))
            return families[i];
        at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", i ? ", " : "",
                               families[i]->model_type);
    }
    PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                    "the model type \"%.40s\" is not supported (these are: %s)", type, known);
    return NULL;
}

static void list_weights(pln_network *network) {
    pln_weight_list *list = &network->weights;
    pln_shape table = PLN_SHAPE(network->vocabulary, network->hidden_size);
    pln_want_weight(list, "model.embed_tokens", "weight", table, &network->embedding);
    for (int i = 0; i < network->layer_count; i++)
        network->family->list_layer(network, i);
    pln_want_weight(list, "model.norm", "weight", PLN_SHAPE(network->hidden_size),
                    &network->final_norm);
    if (!network->tied)
        pln_want_weight(list, "lm_head", "weight", table, &network->head);
}

static void declare_caches(pln_network *network) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        pln_cache_plan *cache = &network->caches[kind];
        cache->layers = network->layers_of_kind[kind];
        if (kind == PLN_LAYER_RECURRENT)
            cache->state = network->delta.state;
        else if (cache->layers)
            cache->layout = (pln_cache_layout){.layers = cache->layers,
                                               .heads = network->cache_heads,
                                               .head_size = network->head_size};
    }
    network->caches[PLN_LAYER_SLIDING].window = network->window;
}

pln_status pln_network_plan(pln_network *network, const pln_checkpoint *checkpoint,
                            pln_device *device) {
    const char *path = pln_checkpoint_path(checkpoint);
    pln_status status = PLN_OK;
    pln_config config = {pln_checkpoint_config_json(checkpoint), &status};
    network->weights = (pln_weight_list){.checkpoint = checkpoint, .device = device};
    network->family = find_family(config);
    if (pln_json_object(config.json, "text_config"))
        config.json = pln_json_object(config.json, "text_config");
    if (network->family)
        network->family->configure(network, config);
    if (status || !network->family)
        return pln_fail(status, "%s: config: %s", path, pln_last_error());

    for (int i = 0; i < network->layer_count; i++)
        network->layers[i].cache_layer = network->layers_of_kind[network->layers[i].kind]++;
    network->delta.state.layers = network->layers_of_kind[PLN_LAYER_RECURRENT];
    declare_caches(network);
    network->context_length = network->default_context_length = network->rope.context_length;
    list_weights(network);
    status = network->weights.status;
    if (!status)
        status = pln_rope_apply_divisors(&network->rope, checkpoint);
    return pln_in_context(status, path);
}

pln_status pln_network_load(pln_network *network, const pln_model_options *options) {
    pln_status status = pln_weight_list_load(&network->weights, options);
    if (!status)
        status = pln_rope_load(&network->rope, network->weights.device);
    return status ? status : pln_rope_load(&network->sliding_rope, network->weights.device);
}

void pln_network_free(pln_network *network) {
    pln_weight_list_free(&network->weights);
    pln_rope_free(&network->rope);
    pln_rope_free(&network->sliding_rope);
    free(network->layers);
}

uint64_t pln_network_step_bytes(const pln_network *network) {
    /* Of an embedding that is not also the head, a step reads one row. */
    uint64_t unread = network->tied ? 0 : pln_tensor_bytes(network->embedding);
    for (int i = 0; i < network->layer_count; i++) {
        const pln_mlp *stacks = &network->layers[i].experts;
        if (!network->layers[i].has_experts)
            continue;
        uint64_t all = pln_tensor_bytes(stacks->gate.weight) + pln_tensor_bytes(stacks->up.weight) +
                       pln_tensor_bytes(stacks->down.weight);
        unread += all / (uint64_t)network->experts.count *
                  (uint64_t)(network->experts.count - network->experts.used);
    }
    return network->weights.device_bytes - unread;
}

uint64_t pln_network_widest_block(const pln_network *network, bool no_fusion) {
    const pln_expert_sizes *experts = &network->experts;
    const pln_recurrent_layout *delta = &network->delta.state;
    uint64_t heads = (network->gated_attention ? 3 : 2) * (uint64_t)network->heads;
    uint64_t copies = no_fusion ? 3 : 1;
    uint64_t widest = (heads + 2 * (uint64_t)network->cache_heads) * network->head_size;
    widest =
        pln_max(widest, 2 * (uint64_t)delta->channels + (uint64_t)delta->heads * delta->value_size);
    for (int i = 0; i < network->layer_count; i++)
        widest =
            pln_max(widest, network->layers[i].has_experts
                                ? experts->used * (copies * experts->size + network->hidden_size)
                                : copies * network->mlp_size);
    return widest;
}

pln_value pln_network_body(const pln_pass *pass, pln_value tokens) {
    return pass->network->family->body(pass, tokens);
}
