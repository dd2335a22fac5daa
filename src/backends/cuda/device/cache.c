/* The paged cache. It reserves addresses for the whole card and maps memory behind them as it
 * grows, so pages never move and compiled programs stay valid. A card without virtual memory, such
 * as some shared ones, copies the pages to a new allocation instead. */
#include <stdlib.h>

#include "backends/cuda/device/state.h"

enum { QUAD_BYTES = 16 };

typedef struct page_pool {
    CUdeviceptr base;
    CUdeviceptr page_count; /* an int64 that kernels check page numbers against */
    size_t reserved;
    size_t *mapping_ends; /* a mapping must be undone in the pieces that made it */
    size_t mapping_count;
} page_pool;

static size_t mapped_before(const page_pool *pool, size_t mapping) {
    return mapping ? pool->mapping_ends[mapping - 1] : 0;
}

static size_t layer_bytes(const pln_cache_layout *layout) {
    size_t elements = (size_t)layout->head_size + (size_t)layout->value_size;
    size_t entry_bytes = layout->bits ? elements * layout->bits / 8 + 2 * sizeof(float)
                                      : elements * pln_dtype_size(layout->dtype);
    return (size_t)layout->heads * PLN_PAGE_TOKENS * entry_bytes;
}

static size_t delta_bytes(const pln_recurrent_layout *layout) {
    return (size_t)layout->heads * layout->value_size * pln_ceil_div(layout->key_size, 4) *
           QUAD_BYTES;
}

/* A layer of a slot holds the delta rule's state and then the convolution's, in whole quads. */
static size_t state_bytes(const pln_recurrent_layout *layout) {
    return delta_bytes(layout) +
           (size_t)pln_ceil_div(pln_conv_state_floats(layout), 4) * QUAD_BYTES;
}

static CUresult reserve_addresses(const pln_cuda *cuda, page_pool *pool) {
    CUresult result = CUDA_SUCCESS;
    if (cuda->has_virtual_memory) {
        pool->reserved = pln_cuda_whole_granules(cuda, cuda->total_bytes);
        result = pln_cu.cuMemAddressReserve(&pool->base, pool->reserved, 0, 0, 0);
    }
    if (!result)
        result = pln_cu.cuMemAlloc(&pool->page_count, sizeof(int64_t));
    if (!result)
        result = pln_cu.cuMemsetD8Async(pool->page_count, 0, sizeof(int64_t), cuda->queue);
    return result;
}

pln_status pln_cuda_cache_open(pln_cache *cache) {
    page_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return pln_fail(PLN_ERROR_MEMORY, "cuda: out of host memory");
    cache->state = pool;
    cache->page_bytes = cache->is_recurrent
                            ? cache->recurrent.layers * state_bytes(&cache->recurrent)
                            : cache->layout.layers * layer_bytes(&cache->layout);
    pln_cuda *cuda = pln_cuda_enter(cache->device);
    pln_status status = pln_cuda_check(reserve_addresses(cuda, pool), "making a cache");
    if (status != PLN_OK)
        pln_cuda_cache_close(cache);
    return pln_cuda_leave(status);
}

/* Leaves the first `count` mappings, once the queue has no more use for the others. */
static void unmap_from(const pln_cuda *cuda, page_pool *pool, size_t count) {
    pln_cu.cuStreamSynchronize(cuda->queue);
    while (pool->mapping_count > count) {
        size_t last = --pool->mapping_count, start = mapped_before(pool, last);
        pln_cu.cuMemUnmap(pool->base + start, pool->mapping_ends[last] - start);
    }
}

void pln_cuda_cache_close(pln_cache *cache) {
    page_pool *pool = cache->state;
    pln_cuda *cuda = pln_cuda_enter(cache->device);
    unmap_from(cuda, pool, 0);
    if (pool->base && cuda->has_virtual_memory)
        pln_cu.cuMemAddressFree(pool->base, pool->reserved);
    else if (pool->base)
        pln_cu.cuMemFree(pool->base);
    if (pool->page_count)
        pln_cu.cuMemFree(pool->page_count);
    pln_cuda_leave(PLN_OK);
    free(pool->mapping_ends);
    free(pool);
    cache->state = NULL;
}

static CUresult extend(const pln_cuda *cuda, pln_cache *cache, int64_t pages) {
    page_pool *pool = cache->state;
    if ((size_t)pages > pool->reserved / cache->page_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t start = mapped_before(pool, pool->mapping_count);
    size_t end = pln_cuda_whole_granules(cuda, pages * cache->page_bytes);
    if (end <= start)
        return CUDA_SUCCESS;
    size_t *ends = realloc(pool->mapping_ends, (pool->mapping_count + 1) * sizeof *ends);
    if (!ends)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->mapping_ends = ends;
    CUresult result = pln_cuda_map_memory(cuda, pool->base + start, end - start);
    if (result)
        return result;
    ends[pool->mapping_count++] = end;
    if (cache->poison)
        return pln_cu.cuMemsetD8Async(pool->base + start, 0xff, end - start, cuda->queue);
    return CUDA_SUCCESS;
}

/* The queue is left with no use for the pages' old place. */
static CUresult copy_pages(const pln_cuda *cuda, const pln_cache *cache, CUdeviceptr target,
                           size_t size) {
    const page_pool *pool = cache->state;
    size_t kept = pln_min(size, cache->pages * cache->page_bytes);
    CUresult result =
        kept ? pln_cu.cuMemcpyAsync(target, pool->base, kept, cuda->queue) : CUDA_SUCCESS;
    if (!result && cache->poison && size > kept)
        result = pln_cu.cuMemsetD8Async(target + kept, 0xff, size - kept, cuda->queue);
    return result ? result : pln_cu.cuStreamSynchronize(cuda->queue);
}

/* To an allocation of just so many pages. A failure changes nothing. */
static pln_status move(pln_cuda *cuda, pln_cache *cache, int64_t pages) {
    page_pool *pool = cache->state;
    size_t size = pages * cache->page_bytes;
    CUdeviceptr target = 0;
    CUresult result = size ? pln_cu.cuMemAlloc(&target, size) : CUDA_SUCCESS;
    pln_cuda_hold_caches(cuda);
    pln_status status = pln_cuda_check(result ? result : copy_pages(cuda, cache, target, size),
                                       "moving the cache, on a card without virtual memory");
    if (status == PLN_OK)
        status = pln_cuda_write_small(cuda, pool->page_count, &pages, sizeof pages);
    CUdeviceptr unused = status == PLN_OK ? pool->base : target;
    if (status == PLN_OK)
        pool->base = target, cuda->moves++;
    pln_cuda_release_caches(cuda);
    if (unused)
        pln_cu.cuMemFree(unused);
    return status;
}

pln_status pln_cuda_cache_grow(pln_cache *cache, int64_t pages) {
    const page_pool *pool = cache->state;
    pln_cuda *cuda = pln_cuda_enter(cache->device);
    if (!cuda->has_virtual_memory)
        return pln_cuda_leave(move(cuda, cache, pages));
    pln_status status = pln_cuda_check(extend(cuda, cache, pages), "growing the cache");
    if (status == PLN_OK)
        status = pln_cuda_write_small(cuda, pool->page_count, &pages, sizeof pages);
    return pln_cuda_leave(status);
}

/* The fewest pages for which growth would map `bytes`. The rest of the last granule is not counted
 * then either, so a cache that grew and shrank is charged no more than one that never grew. */
static int64_t pages_that_map(const pln_cuda *cuda, const pln_cache *cache, size_t bytes) {
    return bytes ? (int64_t)((bytes - cuda->granularity) / cache->page_bytes) + 1 : 0;
}

pln_status pln_cuda_cache_shrink(pln_cache *cache, int64_t *pages) {
    page_pool *pool = cache->state;
    pln_cuda *cuda = pln_cuda_enter(cache->device);
    if (!cuda->has_virtual_memory)
        return pln_cuda_leave(move(cuda, cache, *pages));
    size_t count = pool->mapping_count, needed = (size_t)*pages * cache->page_bytes;
    while (count > 0 && mapped_before(pool, count - 1) >= needed)
        count--;
    int64_t held = pages_that_map(cuda, cache, mapped_before(pool, count));
    *pages = pln_min(cache->pages, pln_max(*pages, held));
    pln_status status = PLN_OK;
    if (*pages < cache->pages)
        status = pln_cuda_write_small(cuda, pool->page_count, pages, sizeof *pages);
    if (status == PLN_OK && count < pool->mapping_count)
        unmap_from(cuda, pool, count);
    return pln_cuda_leave(status);
}

pln_status pln_cuda_cache_copy_page(pln_cache *cache, int64_t target, int64_t source) {
    const page_pool *pool = cache->state;
    pln_memory pages = {.address = pool->base};
    return pln_cuda_copy(cache->device, &pages, target * cache->page_bytes, &pages,
                         source * cache->page_bytes, cache->page_bytes);
}

void pln_cuda_locate_layer(const pln_cache *cache, int layer, pln_cuda_pages *pages) {
    const page_pool *pool = cache->state;
    pages->layer.address = pool->base + layer * layer_bytes(&cache->layout);
    pages->layer.dtype = cache->layout.bits ? PLN_BF16 : cache->layout.dtype;
    pages->bits = cache->layout.bits;
    pages->page_bytes = (int64_t)cache->page_bytes;
    pages->page_count = (const int64_t *)(uintptr_t)pool->page_count;
    pages->heads = cache->layout.heads;
    pages->head_size = cache->layout.head_size;
    pages->value_size = (int)cache->layout.value_size;
}

void pln_cuda_locate_state(const pln_cache *cache, int layer, bool of_conv, pln_cuda_slots *slots) {
    const page_pool *pool = cache->state;
    slots->state = pool->base + layer * state_bytes(&cache->recurrent);
    if (of_conv)
        slots->state += delta_bytes(&cache->recurrent);
    slots->slot_bytes = (int64_t)cache->page_bytes;
    slots->slot_count = (const int64_t *)(uintptr_t)pool->page_count;
}
