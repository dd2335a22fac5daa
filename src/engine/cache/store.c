#include "engine/cache/store.h"

#include "common/arithmetic.h"
#include "support/try.h"

#include <stdlib.h>

/* Growing can stall a GPU, so a cache grows this many pages, or an eighth, ahead of need. A larger
 * growth stalls it for longer. */
enum { PAGES_AHEAD = 8, MOST_BYTES_AHEAD = 1 << 30, PIECES = 32 };

static pln_status open_cache(pln_device *device, const pln_cache_plan *plan,
                             const pln_context_options *options, pln_cache **cache) {
    pln_cache_layout layout = plan->layout;
    if (options->kv_bits < 16)
        layout.bits = options->kv_bits;
    else
        layout.dtype = options->precision == PLN_EXACT ? PLN_F32 : PLN_F16;
    return pln_cache_new(device, &layout, cache);
}

pln_status pln_store_open(pln_store *store, pln_device *device, const pln_network *network,
                          const pln_context_options *options, pln_budget *budget) {
    store->device = device;
    store->budget = budget;
    store->window = (size_t)network->caches[PLN_LAYER_SLIDING].window;
    store->chunk = (size_t)options->chunk;
    store->context_length = (size_t)options->context_length;
    store->snapshots = (size_t)options->snapshots;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        const pln_cache_plan *plan = &network->caches[kind];
        pln_page_pool *pool = &store->pools[kind];
        if (plan->layers == 0)
            continue;
        PLN_TRY(kind == PLN_LAYER_RECURRENT
                    ? pln_cache_new_recurrent(device, &plan->state, &pool->cache)
                    : open_cache(device, plan, options, &pool->cache));
        pool->page_bytes = pln_cache_page_bytes(pool->cache);
    }
    return PLN_OK;
}

void pln_store_link(pln_store *store, pln_mirrors mirrors, const uint64_t *page_bytes) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        store->pools[kind].mirrors = mirrors;
        store->pools[kind].kind = kind;
        store->pools[kind].page_bytes = page_bytes[kind];
    }
}

pln_status pln_store_room(const pln_store *store, int sharers, const uint64_t *page_bytes,
                          uint64_t *room) {
    pln_device_info device;
    PLN_TRY(pln_device_describe(store->device, &device));
    double scale = 0;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        const pln_cache *cache = store->pools[kind].cache;
        double ratio = cache ? (double)page_bytes[kind] / (double)pln_cache_page_bytes(cache) : 0;
        if (ratio && (!scale || ratio < scale))
            scale = ratio;
    }
    *room = (uint64_t)((double)device.free_bytes / sharers * (scale ? scale : 1));
    return PLN_OK;
}

void pln_store_forget(pln_store *store) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        for (size_t page = 0; page < store->pools[kind].most; page++)
            pln_prefix_evict(&store->prefixes, &store->pools[kind], kind, (int32_t)page);
}

void pln_store_close(pln_store *store) {
    pln_store_forget(store);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_pages_free(&store->pools[kind]);
    free(store->prefixes.buckets);
}

static size_t most_pages(const pln_store *store, pln_layer_kind kind, size_t tokens,
                         size_t snapshots) {
    size_t all = pln_pages_for(tokens);
    if (kind != PLN_LAYER_SLIDING)
        return kind == PLN_LAYER_FULL ? all : 1 + snapshots;
    /* A window need not start where a page does, and a snapshot has its own copy of its last. */
    size_t window = store->window + PLN_WINDOW_SLACK;
    size_t held =
        pln_pages_for(window + store->chunk) + 1 + snapshots * (pln_pages_for(window) + 1);
    return pln_min(held, all + snapshots);
}

uint64_t pln_store_bytes_for(const pln_store *store, size_t tokens, size_t snapshots) {
    uint64_t bytes = 0;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        bytes += most_pages(store, kind, tokens, snapshots) * store->pools[kind].page_bytes;
    return bytes;
}

/* Gives up at most `wanted` pages that no table holds. */
static void shrink(pln_store *store, pln_layer_kind kind, size_t wanted) {
    pln_page_pool *pool = &store->pools[kind];
    size_t before = pool->count;
    while (pool->unused_count < wanted && pool->idle_count)
        pln_prefix_evict(&store->prefixes, pool, kind, pool->oldest);
    pln_pages_shrink(pool, pln_min(wanted, pool->unused_count));
    store->budget->cache -= (before - pool->count) * pool->page_bytes;
}

void pln_store_trim(pln_store *store) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        shrink(store, kind, SIZE_MAX);
}

static pln_status grow_by(pln_store *store, pln_page_pool *pool, size_t added) {
    uint64_t bytes = added * pool->page_bytes, total = store->budget->cache + bytes;
    PLN_TRY(pln_budget_check(store->budget, bytes));
    if (store->most_bytes && total > store->most_bytes)
        return pln_fail(store->budget->limit ? PLN_ERROR_LIMIT : PLN_ERROR_MEMORY,
                        "the cache needs %llu bytes, but memory has room for %llu",
                        (unsigned long long)total, (unsigned long long)store->most_bytes);
    /* Memory goes back in the pieces that it came in, so where there is a bound they are small. */
    uint64_t bound = store->most_bytes ? store->most_bytes : store->budget->limit;
    size_t piece = bound ? pln_ceil_div(bound / PIECES + 1, pool->page_bytes) : added;
    for (size_t step; (step = pln_min(piece, added)) > 0; added -= step) {
        pln_status status = pln_pages_grow(pool, pool->count + step);
        if (status)
            return pln_fail(status, "growing the cache to %llu MiB: %s",
                            (unsigned long long)pln_ceil_div(total, 1 << 20), pln_last_error());
        store->budget->cache += step * pool->page_bytes;
    }
    return PLN_OK;
}

static size_t pages_ahead(const pln_store *store, pln_layer_kind kind, size_t needed) {
    /* Under a limit, pages that may never be used must not crowd out a program. */
    if (store->budget->limit && !store->most_bytes)
        return 0;
    size_t ahead = pln_max(needed / 8, kind == PLN_LAYER_RECURRENT ? 0 : PAGES_AHEAD);
    ahead = pln_min(ahead, MOST_BYTES_AHEAD / store->pools[kind].page_bytes);
    size_t one_sequence = most_pages(store, kind, store->context_length, store->snapshots);
    return needed <= one_sequence ? pln_min(ahead, one_sequence - needed) : ahead;
}

/* Grows by `added` pages, and by more if the caches then stay within `ample_bytes`. */
static pln_status grow(pln_store *store, pln_layer_kind kind, size_t added, uint64_t ample_bytes) {
    pln_page_pool *pool = &store->pools[kind];
    size_t ample = added + pages_ahead(store, kind, pool->count + added);
    uint64_t room = ample_bytes - pln_min(ample_bytes, store->budget->cache);
    ample = pln_min(ample, room / pool->page_bytes);
    size_t needed = pool->count + added;
    if (ample > added)
        grow_by(store, pool, ample);
    return pool->count < needed ? grow_by(store, pool, needed - pool->count) : PLN_OK;
}

/* Says whether the other caches gave anything up. */
static bool shrink_others(pln_store *store, pln_layer_kind kind, uint64_t bytes) {
    uint64_t before = store->budget->cache;
    for (int other = 0; other < PLN_LAYER_KINDS; other++) {
        const pln_page_pool *pool = &store->pools[other];
        if (other == (int)kind || !pool->cache)
            continue;
        /* It shrinks only by whole pieces, so asking for just enough may give nothing. */
        for (size_t pages = pln_ceil_div(bytes, pool->page_bytes), asked = 0;
             before - store->budget->cache < bytes && asked < pool->unused_count + pool->idle_count;
             asked = pages, pages *= 2)
            shrink(store, other, pages);
    }
    return store->budget->cache < before;
}

pln_status pln_store_reserve(pln_store *store, pln_layer_kind kind, size_t count) {
    pln_page_pool *pool = &store->pools[kind];
    if (count <= pool->unused_count)
        return PLN_OK;
    size_t lacking = count - pool->unused_count;
    bool can_keep_idle = store->budget->cache + lacking * pool->page_bytes <= store->keep_bytes;
    if (pool->idle_count && can_keep_idle && !grow(store, kind, lacking, store->keep_bytes))
        return PLN_OK;
    if (lacking <= pool->idle_count)
        return PLN_OK;
    lacking -= pool->idle_count;
    pln_status status =
        grow(store, kind, lacking, store->most_bytes ? store->most_bytes : SIZE_MAX);
    if (pln_lacks_room(status) && shrink_others(store, kind, lacking * pool->page_bytes))
        status = grow_by(store, pool, lacking);
    return status;
}

static int32_t take(pln_store *store, pln_layer_kind kind) {
    pln_page_pool *pool = &store->pools[kind];
    if (!pool->unused_count)
        pln_prefix_evict(&store->prefixes, pool, kind, pool->oldest);
    return pln_pages_take(pool);
}

static pln_status copy_before_write(pln_store *store, pln_layer_kind kind, int32_t *entry) {
    pln_page_pool *pool = &store->pools[kind];
    int32_t shared = *entry;
    if (pool->pages[shared].owners == 1 && !pool->pages[shared].prefix)
        return PLN_OK;
    pln_status status = pln_store_reserve(store, kind, 1);
    if (status && pool->pages[shared].owners == 1) { /* the prefix cache gives way */
        pln_prefix_evict(&store->prefixes, pool, kind, shared);
        return PLN_OK;
    }
    if (status)
        return status;
    int32_t own = take(store, kind);
    status =
        pln_pages_copy(pool, (size_t)pool->pages[own].place, (size_t)pool->pages[shared].place);
    pln_pages_release(pool, status ? own : shared);
    if (!status)
        *entry = own;
    return status;
}

/* Of the pages about to be written, only the first can be shared: nothing else takes a page beyond
 * the cached tokens, and a rewind gives such pages up. */
pln_status pln_store_claim(pln_store *store, pln_layer_kind kind, pln_page_table *table,
                           size_t written, size_t end) {
    if (written < table->end)
        PLN_TRY(copy_before_write(store, kind, &table->pages[written]));
    if (end > table->end)
        PLN_TRY(pln_store_reserve(store, kind, end - table->end));
    while (table->end < end)
        table->pages[table->end++] = take(store, kind);
    return PLN_OK;
}
