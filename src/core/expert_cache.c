#include "core/expert_cache.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/arithmetic.h"
#include "common/encodings.h"
#include "core/arguments.h"
#include "core/backend.h"
#include "core/pool.h"
#include "core/shape.h"

_Static_assert(PLN_MAX_SLOTS == PLN_MAX_EXPERTS, "the slots are a stack of experts");

/* Scores decay over so many steps, which suits a real model's routing as well as any. A pass of
 * many rows counts as a few, so that one prompt does not displace all that replies have been using.
 */
enum { MEMORY_STEPS = 32, MAX_PASS_STEPS = 8, STEP_SCORE = 1 << 20 };

static const uint32_t most_keys = INT32_MAX;

static pln_status check_stack(const char *call, const char *name, const pln_tensor *stack) {
    if (stack->dtype != PLN_PACKED || stack->shape.rank != 3 ||
        stack->shape.dims[1] % PLN_EXPERT_ROW_MULTIPLE != 0)
        return PLN_REFUSE("%s: %s is %s of shape %s, expected a packed [experts, N, K] with N a "
                          "multiple of %d",
                          call, name, pln_dtype_name(stack->dtype),
                          pln_shape_text(&stack->shape).text, PLN_EXPERT_ROW_MULTIPLE);
    if (stack->weight.offload)
        return PLN_REFUSE("%s: %s is in host memory already", call, name);
    return PLN_OK;
}

static size_t end_of_regions(const pln_tensor *stack) {
    pln_regions regions = stack->device->backend->regions(&stack->weight);
    const pln_region *last = &regions.at[regions.count - 1];
    return last->start + last->panel_bytes * (size_t)(stack->weight.rows / PLN_EXPERT_ROW_MULTIPLE);
}

/* Zeros, since a kernel may read past its expert; and around them what `like` has, a codebook. */
static pln_status clear_slots(const pln_tensor *slots, const pln_tensor *like) {
    pln_device *device = like->device;
    const pln_backend *backend = device->backend;
    size_t head = backend->regions(&like->weight).at[0].start;
    size_t from = end_of_regions(like), to = end_of_regions(slots);
    size_t tail = pln_min(like->bytes - from, slots->bytes - to);
    pln_status status = backend->fill(device, &slots->memory, 0, 0, slots->bytes);
    if (status == PLN_OK && head > 0)
        status = backend->copy(device, &slots->memory, 0, &like->memory, 0, head);
    if (status == PLN_OK && tail > 0)
        status = backend->copy(device, &slots->memory, to, &like->memory, from, tail);
    return status;
}

static pln_status make_tensors(pln_expert_cache *cache, const pln_tensor *like, int64_t slots) {
    pln_tensor description = {
        .device = like->device, .dtype = PLN_PACKED, .shape = like->shape, .weight = like->weight};
    description.shape.dims[0] = slots;
    if (pln_shape_check("expert_cache_new: the cache", &description.shape) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    description.weight.rows = pln_shape_rows(&description.shape);
    description.bytes = like->device->backend->weight_bytes(like->device, &description.weight);
    pln_status status = pln_tensor_create(&description, &cache->slots);
    if (status == PLN_OK)
        status = clear_slots(cache->slots, like);
    return status != PLN_OK ? status
                            : pln_tensor_new(like->device, PLN_I32, PLN_SHAPE(PLN_SLOT_TABLE_WORDS),
                                             NULL, &cache->table);
}

pln_status pln_expert_cache_new(const pln_tensor *like, int64_t slots, pln_expert_cache **cache) {
    if (!cache)
        return pln_fail_null("expert_cache_new", "cache");
    *cache = NULL;
    if (!like)
        return pln_fail_null("expert_cache_new", "like");
    if (!like->device->backend->regions)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "expert_cache_new: the memory of device %s is the host's already",
                        like->device->name);
    if (check_stack("expert_cache_new", "like", like) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    if (slots < 1 || slots > PLN_MAX_SLOTS)
        return PLN_REFUSE("expert_cache_new: slots is %" PRId64 ", expected 1 to %d", slots,
                          PLN_MAX_SLOTS);
    pln_expert_cache *made = malloc(sizeof *made);
    if (!made)
        return pln_fail_host_memory("expert_cache_new");
    *made = (pln_expert_cache){.references = 1};
    pln_status status = make_tensors(made, like, slots);
    if (status == PLN_OK)
        *cache = made;
    else
        pln_expert_cache_free(made);
    return status;
}

void pln_expert_cache_free(pln_expert_cache *cache) {
    if (!cache || atomic_fetch_sub(&cache->references, 1) > 1)
        return;
    pln_tensor_free(cache->slots);
    pln_tensor_free(cache->table);
    free(cache);
}

static pln_status check_member(const pln_expert_cache *cache, const pln_tensor *stack) {
    const pln_tensor *slots = cache->slots;
    const int64_t *have = stack->shape.dims, *room = slots->shape.dims;
    if (check_stack("expert_cache_add", "stack", stack) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    if (stack->device != slots->device)
        return PLN_REFUSE("expert_cache_add: stack belongs to another device handle (%s) than the "
                          "cache (%s)",
                          stack->device->name, slots->device->name);
    if (have[0] > room[0] || have[1] != room[1] || have[2] != room[2])
        return PLN_REFUSE("expert_cache_add: stack has shape %s, which does not fit a cache of %s",
                          pln_shape_text(&stack->shape).text, pln_shape_text(&slots->shape).text);
    if (!pln_encodings_pack_alike(&stack->weight.encoding, &slots->weight.encoding))
        return PLN_REFUSE("expert_cache_add: stack has another encoding than the cache");
    if (stack->references > 1)
        return PLN_REFUSE("expert_cache_add: a graph or a program uses stack already");
    if (cache->keys > most_keys)
        return pln_fail(PLN_ERROR_LIMIT, "expert_cache_add: the cache has had 2^31 experts");
    return PLN_OK;
}

static pln_status move_to_host(pln_tensor *stack) {
    pln_device *device = stack->device;
    pln_memory host;
    pln_status status = device->backend->allocate_host(device, stack->bytes, &host);
    if (status != PLN_OK)
        return status;
    status = device->backend->copy(device, &host, 0, &stack->memory, 0, stack->bytes);
    if (status != PLN_OK) {
        device->backend->release_host(device, &host);
        return status;
    }
    pln_pool_release(device, &stack->memory);
    stack->memory = host;
    stack->owns_memory = false;
    return PLN_OK;
}

static pln_status view_slots(const pln_expert_cache *cache, const pln_tensor *stack,
                             pln_tensor **view) {
    const pln_tensor *slots = cache->slots;
    pln_tensor description = {.device = slots->device,
                              .dtype = PLN_PACKED,
                              .shape = slots->shape,
                              .memory = slots->memory,
                              .bytes = slots->bytes,
                              .base = cache->slots,
                              .weight = stack->weight};
    description.weight.rows = slots->weight.rows;
    description.weight.choosable = stack->shape.dims[0];
    return pln_tensor_publish(&description, view);
}

static void release_offload(pln_tensor *stack) {
    pln_offload *offload = stack->weight.offload;
    stack->device->backend->release_host(stack->device, &stack->memory);
    atomic_fetch_sub(&offload->cache->stacks, 1);
    pln_tensor_free(offload->slots);
    pln_tensor_free(offload->scores);
    pln_expert_cache_free(offload->cache);
    free(offload);
}

pln_status pln_expert_cache_add(pln_expert_cache *cache, pln_tensor *stack) {
    if (!cache || !stack)
        return pln_fail_null("expert_cache_add", cache ? "stack" : "cache");
    pln_status status = check_member(cache, stack);
    if (status != PLN_OK)
        return status;
    pln_offload *offload = calloc(1, sizeof *offload);
    if (!offload)
        return pln_fail_host_memory("expert_cache_add");
    status = view_slots(cache, stack, &offload->slots);
    if (status == PLN_OK)
        status = pln_tensor_new(stack->device, PLN_I32, PLN_SHAPE(stack->shape.dims[0]), NULL,
                                &offload->scores);
    if (status == PLN_OK)
        status = move_to_host(stack);
    if (status != PLN_OK) {
        pln_tensor_free(offload->slots);
        pln_tensor_free(offload->scores);
        free(offload);
        return status;
    }
    offload->cache = cache;
    offload->release = release_offload;
    offload->first_key = 1 + atomic_fetch_add(&cache->keys, (unsigned)stack->shape.dims[0]);
    atomic_fetch_add(&cache->references, 1);
    atomic_fetch_add(&cache->stacks, 1);
    stack->weight.offload = offload;
    return PLN_OK;
}

pln_status pln_expert_cache_fetched_bytes(const pln_expert_cache *cache, uint64_t *bytes) {
    if (!cache || !bytes)
        return pln_fail_null("expert_cache_fetched_bytes", cache ? "bytes" : "cache");
    const pln_tensor *slots = cache->slots;
    uint64_t experts = 0;
    pln_status status = pln_tensor_read_range(cache->table, PLN_SLOT_FETCHED * sizeof(uint32_t),
                                              &experts, sizeof experts);
    pln_regions regions = slots->device->backend->regions(&slots->weight);
    *bytes = 0;
    for (int i = 0; i < regions.count; i++)
        *bytes += experts * regions.at[i].panel_bytes *
                  (uint64_t)(slots->shape.dims[1] / PLN_EXPERT_ROW_MULTIPLE);
    return status;
}

/* Each of a cache's stacks is taken to be fetched once a pass. */
pln_slot_request pln_slot_request_of(const pln_call *call) {
    const pln_buffer *stack = call->inputs[0], *experts = call->inputs[1];
    const pln_offload *offload = stack->weight->offload;
    int64_t rows = experts->shape.dims[0], steps = pln_min(rows, MAX_PASS_STEPS);
    return (pln_slot_request){
        .table = pln_tensor_address(offload->cache->table),
        .scores = pln_tensor_address(offload->scores),
        .experts = experts->address,
        .slots = call->outputs[0]->address,
        .owners = call->outputs[1]->address,
        .choices = (uint32_t)pln_shape_elements(&experts->shape),
        .rows = (uint32_t)rows,
        .expert_count = (uint32_t)stack->shape.dims[0],
        .slot_count = (uint32_t)offload->slots->shape.dims[0],
        .first_key = offload->first_key,
        .decay = (uint32_t)(MEMORY_STEPS / steps),
        .fade = (uint32_t)(MEMORY_STEPS * (int64_t)offload->cache->stacks / steps),
        .gain = (uint32_t)(STEP_SCORE * steps / rows)};
}

int pln_expert_copies(const pln_call *call, pln_expert_copy copies[PLN_MAX_REGIONS]) {
    const pln_buffer *stack = call->inputs[0];
    const pln_tensor *slots = stack->weight->offload->slots;
    pln_regions from = slots->device->backend->regions(stack->weight);
    pln_regions to = slots->device->backend->regions(&slots->weight);
    size_t panels = (size_t)stack->shape.dims[1] / PLN_EXPERT_ROW_MULTIPLE;
    for (int i = 0; i < from.count; i++)
        copies[i] = (pln_expert_copy){stack->address + from.at[i].start,
                                      pln_tensor_address(slots) + to.at[i].start,
                                      panels * from.at[i].panel_bytes};
    return from.count;
}
