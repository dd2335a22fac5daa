#include "models/network.h"

#include "formats/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const pln_family *const families[] = {&pln_llama,   &pln_mistral, &pln_ministral,
                                             &pln_smollm3, &pln_qwen2,   &pln_qwen3};
enum { FAMILY_COUNT = sizeof families / sizeof families[0] };

static const pln_family *find_family(pln_config config) {
    const char *type = pln_config_text(config, "model_type", NULL);
    if (!type) {
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "model_type is missing");
        return NULL;
    }
    char known[32 * FAMILY_COUNT];
    size_t at = 0;
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        if (strcmp(families[i]->model_type, type) == 0)
            return families[i];
        at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", i ? ", " : "",
                               families[i]->model_type);
    }
    PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                    "the model type \"%.40s\" is not supported (these are: %s)", type, known);
    return NULL;
}

pln_status pln_network_plan(pln_network *network, const pln_checkpoint *checkpoint,
                            pln_device *device) {
    const char *path = pln_checkpoint_path(checkpoint);
    pln_status status = PLN_OK;
    pln_config config = {pln_checkpoint_config_json(checkpoint), &status};
    network->weights = (pln_weight_list){.checkpoint = checkpoint, .device = device};
    network->family = find_family(config);
    if (network->family)
        network->family->configure(network, config);
    if (status || !network->family)
        return pln_fail(status, "%s: config: %s", path, pln_last_error());

    network->family->list_weights(network);
    status = network->weights.status;
    if (!status)
        status = pln_rope_apply_divisors(&network->rope, checkpoint);
    return status ? pln_fail(status, "%s: %s", path, pln_last_error()) : PLN_OK;
}

pln_status pln_network_load(pln_network *network, const pln_model_options *options) {
    pln_status status = pln_weight_list_load(&network->weights, options);
    if (status)
        return status;
    return pln_tensor_new(network->weights.device, PLN_F32, PLN_SHAPE(network->rope.pairs),
                          network->rope.frequencies, &network->rope_frequencies);
}

void pln_network_free(pln_network *network) {
    pln_weight_list_free(&network->weights);
    pln_tensor_free(network->rope_frequencies);
    free(network->layers);
}

uint64_t pln_network_step_bytes(const pln_network *network) {
    /* Of an embedding that is not also the head, a step reads one row. */
    size_t unread = network->tied ? 0 : pln_wanted_bytes(&network->weights, &network->embedding);
    return network->weights.device_bytes - unread;
}
