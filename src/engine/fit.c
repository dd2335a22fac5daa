#include "engine/fit.h"

#include "engine/run/context.h"
#include "models/offload.h"
#include "support/try.h"

/* The tokens without room for which a model does not fit, and those that expert caches leave room
 * for unless a context's length is given. */
enum { LEAST_TOKENS = 2048, USUAL_TOKENS = 8192 };

/* They also leave this part of the device for what estimates miss: the driver's kernels and graphs,
 * and the logits of a batch. Experts leave this part of the host's free memory to other work. */
enum { DEVICE_MARGIN = 16, HOST_MARGIN = 8 };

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

pln_status pln_estimate_context(const pln_network *network, const pln_context_options *options,
                                pln_memory_estimate *estimate) {
    pln_device *device = network->weights.device;
    pln_device_info info;
    pln_context_options resolved;
    PLN_TRY(pln_device_describe(device, &info));
    PLN_TRY(pln_context_resolve_options(options, network, pln_device_is_host(&info), &resolved));
    estimate->working_bytes = estimate_working(network, &resolved);
    estimate->context_length = resolved.context_length;
    return estimate_cache(device, network, &resolved, &estimate->cache_bytes);
}

static pln_status context_bytes(const pln_network *network, pln_context_options options, int tokens,
                                uint64_t *bytes) {
    pln_memory_estimate estimate = {0};
    options.context_length = pln_min(tokens, network->context_length);
    pln_status status = pln_estimate_context(network, &options, &estimate);
    *bytes = estimate.cache_bytes + estimate.working_bytes;
    return status;
}

/* The ranks of one machine plan before any has loaded, so each takes only its part. */
static pln_status find_host_room(const pln_network *network, const pln_device_info *device,
                                 uint64_t *room) {
    pln_placement placement = {.size = 1};
    if (network->share.ranks > 1)
        PLN_TRY(pln_group_placement(&placement));
    int neighbours = placement.size > 1 ? placement.local_size : pln_max(network->share.ranks, 1);
    pln_device *host;
    pln_device_info info = {0};
    PLN_TRY(pln_device_open("cpu", &(pln_device_options){.threads = 1}, &host));
    pln_status status = pln_device_describe(host, &info);
    pln_device_free(host);
    *room = (info.free_bytes - info.free_bytes / HOST_MARGIN) / (uint64_t)neighbours;
    if (device->is_integrated)
        *room -= pln_min(device->free_bytes, *room);
    return status;
}

static bool has_experts(const pln_weight_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].is_experts)
            return true;
    }
    return false;
}

pln_status pln_fit_network(pln_network *network, uint64_t other_bytes, int sharers,
                           const pln_context_options *context) {
    pln_weight_list *list = &network->weights;
    pln_device_info info;
    PLN_TRY(pln_device_describe(list->device, &info));
    /* A CPU among the ranks has been given its part of the host's memory already. */
    if (pln_device_is_host(&info) || network->share.has_cpu_rank || !has_experts(list))
        return PLN_OK;
    pln_context_options options = context ? *context : (pln_context_options){0};
    int tokens = options.context_length > 0
                     ? options.context_length
                     : pln_min(USUAL_TOKENS, network->default_context_length);
    uint64_t free_bytes = info.free_bytes / (uint64_t)sharers, least, wanted;
    pln_offload_room room = {.device = free_bytes - pln_min(other_bytes, free_bytes)};
    PLN_TRY(context_bytes(network, options, pln_min(tokens, LEAST_TOKENS), &least));
    if (list->device_bytes + least <= room.device)
        return PLN_OK;

    /* A long context is often asked for and seldom filled, so it gets at most half. */
    PLN_TRY(context_bytes(network, options, tokens, &wanted));
    wanted = options.memory_limit ? pln_min(options.memory_limit, room.device)
                                  : pln_max(pln_min(wanted, room.device / 2), least);
    room.spare = wanted + info.total_bytes / DEVICE_MARGIN;
    PLN_TRY(find_host_room(network, &info, &room.host));
    return pln_offload_experts(list, room);
}
