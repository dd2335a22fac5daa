/* Caches. Each growth adds extents of whole pages, which never move. Shaders find a page through a
 * directory of addresses, and the directory through a header that stays where programs expect it.
 */
#include <stdlib.h>

#include "backends/vulkan/device/state.h"
#include "common/arithmetic.h"
#include "core/arguments.h"

enum { MAX_EXTENT_BYTES = 1 << 30 };

typedef struct extent {
    struct extent *older;
    pln_memory memory;
    int64_t first_page, pages;
} extent;

typedef struct cache_state {
    pln_memory header, entries;
    extent *newest;
} cache_state;

/* Padded, so that the delta rule's state after it stays aligned. */
static size_t state_bytes(int64_t floats) {
    return (size_t)pln_ceil_div(floats, 4) * 4 * sizeof(float);
}

/* attention/cache.glsl has the order within an attention layer. */
size_t pln_vk_heads_bytes(const pln_cache_layout *layout, int64_t size) {
    size_t head = layout->bits ? (size_t)(size * layout->bits / 8) + sizeof(float)
                               : (size_t)size * pln_dtype_size(layout->dtype);
    return head * PLN_PAGE_TOKENS * (size_t)layout->heads;
}

static size_t layer_bytes(const pln_cache *cache) {
    const pln_cache_layout *l = &cache->layout;
    if (cache->is_recurrent)
        return state_bytes(pln_conv_state_floats(&cache->recurrent)) +
               state_bytes(pln_delta_state_floats(&cache->recurrent));
    return pln_vk_heads_bytes(l, l->head_size) + pln_vk_heads_bytes(l, l->value_size);
}

pln_vk_layer pln_vk_layer_of(const pln_call *call) {
    const pln_cache *cache = call->params.cache;
    const cache_state *state = cache->state;
    pln_vk_layer layer = {state->header.address, (size_t)call->params.layer * layer_bytes(cache)};
    if (call->op == PLN_OP_GATED_DELTA)
        layer.offset += state_bytes(pln_conv_state_floats(&cache->recurrent));
    return layer;
}

static void release_extents(pln_cache *cache, int64_t from_page) {
    cache_state *state = cache->state;
    while (state->newest && state->newest->first_page >= from_page) {
        extent *last = state->newest;
        state->newest = last->older;
        pln_vk_release(cache->device, &last->memory);
        free(last);
    }
}

void pln_vk_cache_close(pln_cache *cache) {
    cache_state *state = cache->state;
    release_extents(cache, 0);
    pln_vk_release(cache->device, &state->entries);
    pln_vk_release(cache->device, &state->header);
    free(state);
}

pln_status pln_vk_cache_open(pln_cache *cache) {
    cache_state *state = cache->state = calloc(1, sizeof *state);
    if (!state)
        return pln_fail_host_memory("cache_new");
    int layers = cache->is_recurrent ? cache->recurrent.layers : cache->layout.layers;
    cache->page_bytes = (size_t)layers * layer_bytes(cache);
    pln_status status = pln_vk_allocate(cache->device, sizeof(pln_vk_directory), &state->header);
    pln_vk_directory empty = {.entries = state->header.address};
    if (status == PLN_OK)
        status = pln_vk_write(cache->device, &state->header, 0, &empty, sizeof empty);
    if (status != PLN_OK)
        pln_vk_cache_close(cache);
    return status;
}

static pln_status add_extent(pln_cache *cache, int64_t first_page, int64_t pages) {
    cache_state *state = cache->state;
    extent *added = malloc(sizeof *added);
    if (!added)
        return pln_fail_host_memory("cache_reserve");
    *added = (extent){.older = state->newest, .first_page = first_page, .pages = pages};
    state->newest = added;
    size_t size = (size_t)pages * cache->page_bytes;
    pln_status status = pln_vk_allocate(cache->device, size, &added->memory);
    if (status == PLN_OK && cache->poison)
        status = pln_vk_fill(cache->device, &added->memory, 0, 0xff, size);
    return status;
}

static pln_status replace_directory(pln_cache *cache, int64_t pages) {
    cache_state *state = cache->state;
    size_t size = (size_t)pages * sizeof(pln_address);
    pln_address *addresses = malloc(size);
    if (!addresses)
        return pln_fail_host_memory("cache_reserve");
    for (const extent *e = state->newest; e; e = e->older) {
        for (int64_t i = 0; i < e->pages; i++)
            addresses[e->first_page + i] = e->memory.address + (size_t)i * cache->page_bytes;
    }
    pln_memory entries = {0};
    pln_status status = pln_vk_allocate(cache->device, size, &entries);
    if (status == PLN_OK)
        status = pln_vk_write(cache->device, &entries, 0, addresses, size);
    free(addresses);
    pln_vk_directory header = {.entries = entries.address, .pages = (uint32_t)pages};
    if (status == PLN_OK)
        status = pln_vk_write(cache->device, &state->header, 0, &header, sizeof header);
    pln_vk_release(cache->device, status == PLN_OK ? &state->entries : &entries);
    if (status == PLN_OK)
        state->entries = entries;
    return status;
}

pln_status pln_vk_cache_grow(pln_cache *cache, int64_t pages) {
    const pln_vk *vk = cache->device->state;
    size_t size = (size_t)(pages - cache->pages) * cache->page_bytes;
    if (size > vk->memory_types.memoryHeaps[vk->heap].size)
        return pln_fail(PLN_ERROR_MEMORY, "device %s has no memory for %zu bytes",
                        cache->device->name, size);
    size_t half_largest = vk->can.largest_allocation / 2;
    int64_t most = (int64_t)(pln_min(half_largest, MAX_EXTENT_BYTES) / cache->page_bytes);
    most = most > 0 ? most : 1;
    pln_status status = PLN_OK;
    for (int64_t first = cache->pages; first < pages && status == PLN_OK; first += most)
        status = add_extent(cache, first, pln_min(pages - first, most));
    if (status == PLN_OK)
        status = replace_directory(cache, pages);
    if (status != PLN_OK)
        release_extents(cache, cache->pages);
    return status;
}

/* The directory stays, with a smaller count. */
pln_status pln_vk_cache_shrink(pln_cache *cache, int64_t *pages) {
    const cache_state *state = cache->state;
    int64_t left = cache->pages;
    for (const extent *e = state->newest; e && e->first_page >= *pages; e = e->older)
        left = e->first_page;
    *pages = left;
    if (left == cache->pages)
        return PLN_OK;
    pln_vk_directory header = {.entries = state->entries.address, .pages = (uint32_t)left};
    pln_status status = pln_vk_write(cache->device, &state->header, 0, &header, sizeof header);
    if (status == PLN_OK)
        release_extents(cache, left);
    return status;
}

static const pln_memory *find_page(const pln_cache *cache, int64_t page, size_t *offset) {
    const extent *e = ((const cache_state *)cache->state)->newest;
    while (e->first_page > page)
        e = e->older;
    *offset = (size_t)(page - e->first_page) * cache->page_bytes;
    return &e->memory;
}

pln_status pln_vk_cache_copy_page(pln_cache *cache, int64_t target, int64_t source) {
    size_t target_offset, source_offset;
    const pln_memory *to = find_page(cache, target, &target_offset);
    const pln_memory *from = find_page(cache, source, &source_offset);
    return pln_vk_copy(cache->device, to, target_offset, from, source_offset, cache->page_bytes);
}
