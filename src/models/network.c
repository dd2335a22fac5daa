#include "models/network.h"

#include "formats/gguf/config.h"
#include "models/families/table.h"
#include "models/layer_runs.h"

#include <stdio.h>
#include <stdlib.h>

/* Settings that transformers applies to a model of any type. */
static void refuse_other_models(pln_config config, const pln_family *family) {
    if (!pln_config_flag(config, "is_causal", true))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "is_causal is false: this is not a model for generation");
    if (!family->reads_per_layer_config &&
        pln_json_is_true(pln_json_get(config.json, "per_layer_config")))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "per_layer_config is not supported");
}

static bool holds_draft_head(const pln_network *network) {
    const pln_draft_head *head = network->family->draft_head;
    char name[PLN_MAX_NAME_BYTES];
    if (!head)
        return false;
    (void)snprintf(name, sizeof name, "%s.weight", head->weights->name);
    return pln_checkpoint_find(network->weights.checkpoint, name);
}

/* A model gives the same replies without its head, so one that cannot be used is only left out. */
static void plan_draft_head(pln_planner *p) {
    pln_network *network = p->network, before = *network;
    pln_weight_list *list = &network->weights;
    p->layer_prefix = network->family->draft_head->layer_prefix;
    p->in_draft_head = true;
    network->family->draft_head->plan(p);
    network->has_draft_head = !list->status;
    for (size_t i = before.weights.count; i < list->count; i++)
        pln_note_unread(list, &list->items[i], list->items[i].device_bytes);
    if (!list->status || list->status == PLN_ERROR_MEMORY)
        return;
    before.weights.items = list->items;
    before.weights.capacity = list->capacity;
    *network = before;
    (void)snprintf(network->draft_head_fault, sizeof network->draft_head_fault,
                   "the multi-token head is left out: %s", pln_last_error());
}

static pln_status plan_family(pln_network *network, const pln_checkpoint *checkpoint) {
    pln_status status = pln_find_family(checkpoint, &network->family);
    if (!network->family)
        return status;
    network->model_type = network->family->model_type;
    const pln_json *root = pln_checkpoint_config_json(checkpoint);
    const pln_json *text = pln_json_object(root, "text_config");
    pln_planner plan = {.network = network,
                        .config = {text ? text : root, &status},
                        .layer_prefix = pln_layer_prefix(network->family)};
    refuse_other_models((pln_config){root, &status}, network->family);
    refuse_other_models(plan.config, network->family);
    network->family->plan(&plan);
    if (!status && !network->weights.status && network->wants_draft_head &&
        holds_draft_head(network))
        plan_draft_head(&plan);
    network->end_layer = network->layer_count;
    if (!status && !network->weights.status && network->share.by_layers && network->share.ranks > 1)
        pln_keep_own_layers(&plan);
    return status;
}

static pln_status plan(pln_network *network, const pln_checkpoint *checkpoint) {
    PLN_TRY(pln_in_context(plan_family(network, checkpoint), "config"));
    if (!network->default_context_length)
        network->default_context_length = network->context_length;
    if (!pln_gguf_architecture(checkpoint))
        return network->weights.status;

    /* A key that is refused explains a wrong shape better than the shape does. */
    PLN_TRY(pln_gguf_check_keys(checkpoint, network->family->gguf.own_keys));
    PLN_TRY(network->weights.status);

    /* transformers passes over a tensor that the config does not call for, but in GGUF a tensor's
     * presence is itself the setting. */
    const char *unused = NULL;
    PLN_TRY(pln_find_unlisted(&network->weights, &unused));
    return unused ? pln_fail(PLN_ERROR_UNSUPPORTED, "the tensor %s is not supported in a %s model",
                             unused, network->model_type)
                  : PLN_OK;
}

pln_status pln_network_plan(pln_network *network, const pln_checkpoint *checkpoint,
                            pln_device *device) {
    network->weights = (pln_weight_list){.checkpoint = checkpoint, .device = device};
    return pln_in_context(plan(network, checkpoint), pln_checkpoint_path(checkpoint));
}

pln_status pln_network_load(pln_network *network, const pln_model_options *options) {
    if (network->draft_head_fault[0] && options->on_warning)
        options->on_warning(options->user, network->draft_head_fault);
    return pln_weight_list_load(&network->weights, options);
}

void pln_network_free(pln_network *network) {
    pln_weight_list_free(&network->weights);
    free(network->model);
}

pln_value pln_network_body(const pln_pass *pass, pln_value tokens) {
    return pln_leave_layers(pass, pass->network->family->body(pass, tokens));
}

static pln_value no_logits(const pln_pass *pass, pln_value hidden) {
    if (pass->normed)
        *pass->normed = pln_zero_rows(pass, hidden, pass->network->hidden_size);
    return pln_zero_rows(pass, hidden, pass->network->vocabulary);
}

pln_value pln_network_head(const pln_pass *pass, pln_value hidden) {
    if (!pln_holds_ends(pass->network))
        return no_logits(pass, hidden);
    return pass->network->family->head(pass, hidden);
}

pln_value pln_network_draft(const pln_pass *pass, pln_value normed, pln_value next_tokens) {
    if (!pln_holds_ends(pass->network))
        return no_logits(pass, normed);
    return pass->network->family->draft_head->record(pass, normed, next_tokens);
}

uint64_t pln_network_widest_block(const pln_network *network, bool no_fusion) {
    uint64_t sorting = 2 * (uint64_t)network->weights.widest_sorted; /* a copy, and its transpose */
    return sorting + (no_fusion ? network->widest_unfused : network->widest_fused);
}

uint64_t pln_network_step_bytes(const pln_network *network) {
    return network->weights.device_bytes - network->weights.unread_bytes;
}
