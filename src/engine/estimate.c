/* The memory that a model will need, worked out without loading it. */
#include "engine/ranks/placement.h"
#include "engine/run/context.h"
#include "support/try.h"

static pln_status estimate_cache(pln_device *device, const pln_network *network,
                                 const pln_context_options *options, uint64_t *bytes) {
    pln_store empty = {0};
    pln_status status = pln_store_open(&empty, device, network, options, &(pln_budget){0});
    *bytes = pln_store_bytes_for(&empty, empty.context_length, empty.snapshots);
    pln_store_close(&empty);
    return status;
}

/* Only compiling gives the arena's true size, and that needs the weights. At its fullest a chunk's
 * arena holds the residual stream twice and the values of the widest block. The head takes the
 * stream from a tensor of its own. */
static uint64_t estimate_working(const pln_network *network, const pln_context_options *options) {
    uint64_t row =
        4 * (uint64_t)network->hidden_size + pln_network_widest_block(network, options->no_fusion);
    return (row * (uint64_t)options->chunk + (uint64_t)network->vocabulary) * sizeof(float);
}

/* Adds nothing without a tower that can be used. */
static pln_status add_vision_bytes(pln_device *device, const pln_checkpoint *checkpoint,
                                   int hidden_size, uint64_t *bytes) {
    pln_vision vision = {0};
    pln_status status = pln_vision_plan(&vision, checkpoint, device, hidden_size);
    *bytes += vision.weights.device_bytes;
    pln_vision_free(&vision);
    return status == PLN_ERROR_MEMORY ? status : PLN_OK;
}

static pln_status estimate_share(pln_device *device, const pln_share *share,
                                 const pln_checkpoint *checkpoint,
                                 const pln_context_options *options,
                                 pln_memory_estimate *estimate) {
    *estimate = (pln_memory_estimate){0};
    pln_device_info info;
    pln_network network = {.share = *share, .wants_draft_head = true};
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
    if (!status && !share->rank)
        status = add_vision_bytes(device, checkpoint, network.hidden_size, &estimate->weight_bytes);
    pln_network_free(&network);
    return status;
}

pln_status pln_model_estimate(pln_device *device, const pln_checkpoint *checkpoint,
                              const pln_context_options *options, pln_memory_estimate *estimate) {
    PLN_REQUIRE(device);
    PLN_REQUIRE(checkpoint);
    PLN_REQUIRE(estimate);
    return estimate_share(device, &(pln_share){0}, checkpoint, options, estimate);
}

pln_status pln_model_estimate_split(const pln_ranks *ranks, const pln_checkpoint *checkpoint,
                                    const pln_context_options *options,
                                    pln_memory_estimate *estimates, pln_split *split) {
    PLN_REQUIRE(ranks);
    PLN_REQUIRE(ranks->devices);
    PLN_REQUIRE(checkpoint);
    PLN_REQUIRE(estimates);
    PLN_REQUIRE(split);
    PLN_TRY(pln_check_ranks(ranks));
    int count = (int)ranks->device_count;
    pln_site sites[PLN_MAX_GROUP_SIZE] = {{0}};
    pln_share share;
    for (int rank = 0; rank < count; rank++)
        PLN_TRY(pln_site_of(ranks->devices[rank], &sites[rank]));
    PLN_TRY(pln_place(sites, count, ranks->split, &share));
    *split = share.by_layers ? PLN_SPLIT_LAYERS : PLN_SPLIT_TENSORS;
    for (share.rank = 0; share.rank < count; share.rank++)
        PLN_TRY(estimate_share(ranks->devices[share.rank], &share, checkpoint, options,
                               &estimates[share.rank]));
    return PLN_OK;
}
