/* The memory that a model will need, worked out without loading it. */
#include "engine/context.h"

static pln_status estimate_cache(pln_device *device, const pln_network *network,
                                 const pln_context_options *options, uint64_t *bytes) {
    pln_cache_layout layout = pln_context_cache_layout(network, options->precision);
    pln_cache *empty;
    pln_status status = pln_cache_new(device, &layout, &empty);
    if (!status)
        *bytes = pln_pages_for((size_t)options->context_length) * pln_cache_page_bytes(empty);
    pln_cache_free(empty);
    return status;
}

/* Only compiling gives the arena's true size, and that needs the weights. At its fullest a chunk's
 * arena holds the residual stream twice and the wider of attention's and the MLP's values. A
 * long prompt's last chunk has an arena of its own, on average half the size. */
static uint64_t estimate_working(const pln_network *network, const pln_context_options *options) {
    uint64_t attention = 2 * (uint64_t)(network->heads + network->cache_heads) * network->head_size;
    uint64_t mlp = (uint64_t)network->mlp_size * (options->no_fusion ? 3 : 1);
    uint64_t row = 3 * (uint64_t)network->hidden_size + (attention > mlp ? attention : mlp);
    uint64_t logits = 2 * (uint64_t)network->vocabulary; /* a head's and a step's */
    return (row * (uint64_t)options->chunk * 3 / 2 + logits) * sizeof(float);
}

pln_status pln_model_estimate(pln_device *device, const pln_checkpoint *checkpoint,
                              const pln_context_options *options, pln_memory_estimate *estimate) {
    PLN_REQUIRE(device);
    PLN_REQUIRE(checkpoint);
    PLN_REQUIRE(estimate);
    *estimate = (pln_memory_estimate){0};
    pln_device_info info;
    pln_network network = {0};
    pln_context_options resolved = {0};
    pln_status status = pln_device_describe(device, &info);
    if (!status)
        status = pln_network_plan(&network, checkpoint, device);
    if (!status)
        status =
            pln_context_resolve_options(options, &network, pln_device_is_host(&info), &resolved);
    if (!status)
        status = estimate_cache(device, &network, &resolved, &estimate->cache_bytes);
    if (!status) {
        estimate->weight_bytes = network.weights.device_bytes;
        estimate->working_bytes = estimate_working(&network, &resolved);
        estimate->context_length = resolved.context_length;
    }
    pln_network_free(&network);
    return status;
}
