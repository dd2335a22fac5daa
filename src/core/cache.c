#include <inttypes.h>
#include <stdlib.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/pool.h"
#include "core/shape.h"
#include "core/tensor.h"

enum { MAX_LAYERS = 4096, MAX_HEADS = 4096 };

static pln_status check_size(const char *name, int value, int most) {
    if (value < 1 || value > most)
        return PLN_REFUSE("cache_new: %s is %d, expected 1 to %d", name, value, most);
    return PLN_OK;
}

static pln_status check_layout(const pln_cache_layout *layout) {
    if (check_size("layers", layout->layers, MAX_LAYERS) ||
        check_size("heads", layout->heads, MAX_HEADS) ||
        check_size("head_size", layout->head_size, PLN_MAX_HEAD_SIZE))
        return PLN_ERROR_ARGUMENT;
    if (layout->dtype && !pln_dtype_is_float(layout->dtype))
        return PLN_REFUSE("cache_new: dtype is %s, expected f32, f16 or bf16",
                          pln_dtype_name(layout->dtype));
    return PLN_CHECK_RESERVED("cache_new: layout", layout);
}

pln_status pln_cache_new(pln_device *device, const pln_cache_layout *layout, pln_cache **cache) {
    if (!cache)
        return pln_fail_null("cache_new", "cache");
    *cache = NULL;
    if (!device || !layout)
        return pln_fail_null("cache_new", device ? "layout" : "device");
    pln_status status = check_layout(layout);
    if (status != PLN_OK)
        return status;

    pln_cache *made = calloc(1, sizeof *made);
    if (!made)
        return pln_fail_host_memory("cache_new");
    atomic_init(&made->references, 1);
    made->device = device;
    made->layout = *layout;
    if (!layout->dtype)
        made->layout.dtype = PLN_F16;
    made->poison = getenv("PLANISH_POISON") != NULL;
    status = device->backend->cache_open(made);
    if (status != PLN_OK) {
        free(made);
        return status;
    }
    pln_device_retain(device);
    *cache = made;
    return PLN_OK;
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
    pln_status status = device->backend->cache_grow(cache, pages);
    if (status == PLN_ERROR_MEMORY && pln_pool_trim(device))
        status = device->backend->cache_grow(cache, pages);
    if (status != PLN_OK)
        return status;
    pln_pool_count(device, (pages - cache->pages) * (int64_t)cache->page_bytes);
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
