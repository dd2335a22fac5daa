/* The memory that a model will need, worked out without loading it. */
#include "engine/fit.h"
#include "engine/model.h"
#include "engine/ranks/placement.h"
#include "support/try.h"

/* Adds nothing without a tower that can be used. */
static pln_status add_vision_bytes(pln_device *device, const pln_checkpoint *checkpoint,
                                   int hidden_size, uint64_t *bytes) {
    pln_vision vision = {0};
    pln_status status = pln_vision_plan(&vision, checkpoint, device, hidden_size);
    *bytes += vision.weights.device_bytes;
    pln_vision_free(&vision);
    return status == PLN_ERROR_MEMORY ? status : PLN_OK;
}

static pln_status estimate_share(pln_device *device, const pln_share *share, int sharers,
                                 const pln_checkpoint *checkpoint,
                                 const pln_context_options *options,
                                 pln_memory_estimate *estimate) {
    *estimate = (pln_memory_estimate){0};
    pln_network network = {.share = *share, .wants_draft_head = true};
    uint64_t tower_bytes = 0;
    pln_status status = pln_network_plan(&network, checkpoint, device);
    if (!status)
        status = pln_estimate_context(&network, options, estimate);
    if (!status && !share->rank)
        status = add_vision_bytes(device, checkpoint, network.hidden_size, &tower_bytes);
    if (!status)
        status = pln_fit_network(&network, tower_bytes, sharers, options);
    if (!status) {
        estimate->weight_bytes = pln_resident_bytes(&network.weights) + tower_bytes;
        estimate->host_bytes = network.weights.host_bytes;
        estimate->expert_cache_bytes = network.weights.cache_bytes;
    }
    pln_network_free(&network);
    return status;
}

pln_status pln_model_estimate(pln_device *device, const pln_checkpoint *checkpoint,
                              const pln_context_options *options, pln_memory_estimate *estimate) {
    PLN_REQUIRE(device);
    PLN_REQUIRE(checkpoint);
    PLN_REQUIRE(estimate);
    return estimate_share(device, &(pln_share){0}, 1, checkpoint, options, estimate);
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
        PLN_TRY(estimate_share(ranks->devices[share.rank], &share,
                               pln_count_sharers(sites, count, share.rank), checkpoint, options,
                               &estimates[share.rank]));
    return PLN_OK;
}
