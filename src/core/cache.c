#include <inttypes.h>
#include <stdlib.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/pool.h"
#include "core/shape.h"
#include "core/tensor.h"

enum { MAX_LAYERS = 4096, MAX_HEADS = 4096, MAX_CHANNELS = 1 << 24 };

static pln_status check_size(const char *name, int64_t value, int least, int most) {
    if (value < least || value > most)
        return PLN_REFUSE("%s is %" PRId64 ", expected %d to %d", name, value, least, most);
    return PLN_OK;
}

static pln_status check_bits(const pln_cache_layout *layout) {
    if (layout->bits != 8 && layout->bits != 4)
        return PLN_REFUSE("bits is %d, expected 8, 4 or 0", layout->bits);
    if (layout->dtype)
        return PLN_REFUSE("dtype and bits are both set, expected one");
    if (layout->head_size % 16 != 0)
        return PLN_REFUSE("head_size is %d, expected a multiple of 16 with bits",
                          layout->head_size);
    if (layout->value_size % 16 != 0)
        return PLN_REFUSE("value_size is %" PRId64 ", expected a multiple of 16 with bits",
                          layout->value_size);
    return PLN_OK;
}

static pln_status check_layout(const pln_cache_layout *layout) {
    if (check_size("layers", layout->layers, 1, MAX_LAYERS) ||
        check_size("heads", layout->heads, 1, MAX_HEADS) ||
        check_size("head_size", layout->head_size, 1, PLN_MAX_HEAD_SIZE) ||
        check_size("value_size", layout->value_size, 0, PLN_MAX_HEAD_SIZE) ||
        (layout->bits && check_bits(layout)))
        return PLN_ERROR_ARGUMENT;
    if (layout->dtype && !pln_dtype_is_float(layout->dtype))
        return PLN_REFUSE("dtype is %s, expected f32, f16 or bf16", pln_dtype_name(layout->dtype));
    return PLN_CHECK_RESERVED("layout", layout);
}

static pln_status check_recurrent_layout(const pln_recurrent_layout *layout) {
    bool has_conv = layout->channels || layout->taps;
    bool has_delta = layout->heads || layout->key_size || layout->value_size;
    if (!has_conv && !has_delta)
        return PLN_REFUSE("layout has neither channels nor heads");
    if (check_size("layers", layout->layers, 1, MAX_LAYERS) ||
        (has_conv && (check_size("channels", layout->channels, 1, MAX_CHANNELS) ||
                      check_size("taps", layout->taps, 2, PLN_MAX_TAPS))) ||
        (has_delta && (check_size("heads", layout->heads, 1, MAX_HEADS) ||
                       check_size("key_size", layout->key_size, 1, PLN_MAX_STATE_SIZE) ||
                       check_size("value_size", layout->value_size, 1, PLN_MAX_STATE_SIZE))))
        return PLN_ERROR_ARGUMENT;
    return PLN_CHECK_RESERVED("layout", layout);
}

static pln_status open_cache(const pln_cache *description, pln_cache **cache) {
    pln_cache *made = malloc(sizeof *made);
    if (!made)
        return pln_fail_host_memory("cache_new");
    *made = *description;
    atomic_init(&made->references, 1);
    made->poison = getenv("PLANISH_POISON") != NULL;
    pln_status status = made->device->backend->cache_open(made);
    if (status == PLN_ERROR_MEMORY && pln_pool_trim(made->device))
        status = made->device->backend->cache_open(made);
    if (status != PLN_OK) {
        free(made);
        return status;
    }
    pln_device_retain(made->device);
    *cache = made;
    return PLN_OK;
}

pln_status pln_cache_new(pln_device *device, const pln_cache_layout *layout, pln_cache **cache) {
    if (!cache)
        return pln_fail_null("cache_new", "cache");
    *cache = NULL;
    if (!device || !layout)
        return pln_fail_null("cache_new", device ? "layout" : "device");
    if (check_layout(layout) != PLN_OK)
        return PLN_REFUSE("cache_new: %s", pln_last_error());
    pln_cache description = {.device = device, .layout = *layout};
    if (!layout->dtype)
        description.layout.dtype = PLN_F16;
    if (!layout->value_size)
        description.layout.value_size = layout->head_size;
    return open_cache(&description, cache);
}

pln_status pln_cache_new_recurrent(pln_device *device, const pln_recurrent_layout *layout,
                                   pln_cache **cache) {
    if (!cache)
        return pln_fail_null("cache_new_recurrent", "cache");
    *cache = NULL;
    if (!device || !layout)
        return pln_fail_null("cache_new_recurrent", device ? "layout" : "device");
    if (check_recurrent_layout(layout) != PLN_OK)
        return PLN_REFUSE("cache_new_recurrent: %s", pln_last_error());
    return open_cache(&(pln_cache){.device = device, .is_recurrent = true, .recurrent = *layout},
                      cache);
}

pln_cache *pln_cache_retain(pln_cache *cache) {
    atomic_fetch_add(&cache->references, 1);
    return cache;
}

void pln_cache_free(pln_cache *cache) {
    if (!cache || atomic_fetch_sub(&cache->references, 1) > 1)
        return;
    pln_pool_count(cache->device, -cache->pages * (int64_t)cache->page_bytes);
    cache->device->backend->cache_close(cache);
    pln_device_free(cache->device);
    free(cache);
}

pln_status pln_cache_reserve(pln_cache *cache, int64_t pages) {
    if (!cache)
        return pln_fail_null("cache_reserve", "cache");
    int64_t most = PLN_MAX_ELEMENTS / (int64_t)cache->page_bytes;
    if (most > INT32_MAX)
        most = INT32_MAX;
    if (pages < 0 || pages > most)
        return PLN_REFUSE("cache_reserve: pages is %" PRId64 ", expected 0 to %" PRId64, pages,
                          most);
    if (pages <= cache->pages)
        return PLN_OK;

    pln_device *device = cache->device;
    pln_status status = pln_pool_admit(device, (size_t)(pages - cache->pages) * cache->page_bytes);
    if (status != PLN_OK)
        return status;
    status = device->backend->cache_grow(cache, pages);
    if (status == PLN_ERROR_MEMORY && pln_pool_trim(device))
        status = device->backend->cache_grow(cache, pages);
    if (status != PLN_OK)
        return status;
    pln_pool_count(device, (pages - cache->pages) * (int64_t)cache->page_bytes);
    cache->pages = pages;
    return PLN_OK;
}

pln_status pln_cache_shrink(pln_cache *cache, int64_t pages) {
    if (!cache)
        return pln_fail_null("cache_shrink", "cache");
    if (pages < 0)
        return PLN_REFUSE("cache_shrink: pages is %" PRId64 ", expected 0 or more", pages);
    if (pages >= cache->pages)
        return PLN_OK;
    pln_status status = cache->device->backend->cache_shrink(cache, &pages);
    if (status != PLN_OK)
        return status;
    pln_pool_count(cache->device, (pages - cache->pages) * (int64_t)cache->page_bytes);
    cache->pages = pages;
    return PLN_OK;
}

int64_t pln_cache_pages(const pln_cache *cache) {
    return cache ? cache->pages : 0;
}

size_t pln_cache_page_bytes(const pln_cache *cache) {
    return cache ? cache->page_bytes : 0;
}

static pln_status check_page(const pln_cache *cache, const char *name, int64_t page) {
    if (page < 0 || page >= cache->pages)
        return PLN_REFUSE("cache_copy_page: %s is page %" PRId64 ", but the cache has %" PRId64,
                          name, page, cache->pages);
    return PLN_OK;
}

pln_status pln_cache_copy_page(pln_cache *cache, int64_t target, int64_t source) {
    if (!cache)
        return pln_fail_null("cache_copy_page", "cache");
    if (check_page(cache, "target", target) || check_page(cache, "source", source))
        return PLN_ERROR_ARGUMENT;
    if (target == source)
        return PLN_OK;
    return cache->device->backend->cache_copy_page(cache, target, source);
}
