/* Hands out the caches' pages, and grows a cache when they run short. */
#include "engine/context.h"

#include <stdlib.h>

/* Growing can stall a GPU, so a cache grows this many pages, or an eighth, ahead of need. */
enum { PAGES_AHEAD = 8 };

pln_status pln_cache_for(pln_device *device, const pln_network *network,
                         const pln_context_options *options, pln_layer_kind kind,
                         pln_cache **cache) {
    *cache = NULL;
    if (network->caches[kind].layers == 0)
        return PLN_OK;
    if (kind == PLN_LAYER_RECURRENT)
        return pln_cache_new_recurrent(device, &network->caches[kind].state, cache);
    pln_cache_layout layout = network->caches[kind].layout;
    if (options->kv_bits < 16)
        layout.bits = options->kv_bits;
    else
        layout.dtype = options->precision == PLN_EXACT ? PLN_F32 : PLN_F16;
    return pln_cache_new(device, &layout, cache);
}

size_t pln_most_pages(const pln_network *network, const pln_context_options *options,
                      pln_layer_kind kind) {
    size_t all = pln_pages_for((size_t)options->context_length);
    size_t snapshots = (size_t)options->snapshots;
    if (kind != PLN_LAYER_SLIDING)
        return kind == PLN_LAYER_FULL ? all : 1 + snapshots;
    /* A window need not start where a page does, and a snapshot has its own copy of its last. */
    size_t window = (size_t)network->caches[PLN_LAYER_SLIDING].window + PLN_WINDOW_SLACK;
    size_t held = pln_pages_for(window + (size_t)options->chunk) + 1 +
                  snapshots * (pln_pages_for(window) + 1);
    return held < all + snapshots ? held : all + snapshots;
}

void pln_page_pool_free(pln_page_pool *pool) {
    pln_cache_free(pool->cache);
    free(pool->owners);
    free(pool->unused);
}

static pln_status grow_to(pln_context *context, pln_page_pool *pool, size_t count) {
    size_t page_bytes = pln_cache_page_bytes(pool->cache);
    pln_status status = pln_context_check_limit(context, (count - pool->count) * page_bytes);
    if (status)
        return status;
    uint32_t *owners = realloc(pool->owners, count * sizeof *owners);
    if (!owners)
        return pln_out_of_memory();
    pool->owners = owners;
    int32_t *unused = realloc(pool->unused, count * sizeof *unused);
    if (!unused)
        return pln_out_of_memory();
    pool->unused = unused;
    status = pln_cache_reserve(pool->cache, (int64_t)count);
    if (status)
        return pln_fail(status, "growing the cache to %llu MiB: %s",
                        pln_mebibytes(count * page_bytes), pln_last_error());
    /* Stacked so that the lowest comes off first, and a sequence's pages lie in order. */
    for (size_t page = count; page-- > pool->count;) {
        owners[page] = 0;
        unused[pool->unused_count++] = (int32_t)page;
    }
    pool->count = count;
    return PLN_OK;
}

/* Grows the cache until `count` pages are unused. */
static pln_status reserve(pln_context *context, pln_layer_kind kind, size_t count) {
    pln_page_pool *pool = &context->pools[kind];
    if (count <= pool->unused_count)
        return PLN_OK;
    size_t needed = pool->count + count - pool->unused_count;
    size_t least_ahead = kind == PLN_LAYER_RECURRENT ? 0 : PAGES_AHEAD; /* a state is large */
    size_t ample = needed + (needed / 8 > least_ahead ? needed / 8 : least_ahead);
    size_t one_sequence = pln_most_pages(&context->model->network, &context->options, kind);
    if (needed <= one_sequence && ample > one_sequence)
        ample = one_sequence;
    /* Under a limit, pages that may never be used must not crowd out a program. */
    if (!context->options.memory_limit && grow_to(context, pool, ample) == PLN_OK)
        return PLN_OK;
    pln_status status = grow_to(context, pool, needed);
    if (status && pln_context_drop_idle_stages(context))
        status = grow_to(context, pool, needed);
    return status;
}

static int32_t take(pln_page_pool *pool) {
    int32_t page = pool->unused[--pool->unused_count];
    pool->owners[page] = 1;
    return page;
}

static void release(pln_page_pool *pool, int32_t page) {
    if (--pool->owners[page] == 0)
        pool->unused[pool->unused_count++] = page;
}

static pln_status unshare(pln_page_pool *pool, int32_t *entry) {
    int32_t shared = *entry, own = take(pool);
    pln_status status = pln_cache_copy_page(pool->cache, own, shared);
    release(pool, status ? own : shared);
    if (!status)
        *entry = own;
    return status;
}

/* Of the pages about to be written, only the first can be shared: a fork or a snapshot takes no
 * page beyond the cached tokens, and a rewind gives such pages up. */
pln_status pln_table_claim(pln_context *context, pln_layer_kind kind, pln_page_table *table,
                           size_t written, size_t end) {
    pln_page_pool *pool = &context->pools[kind];
    bool is_shared = written < table->end && pool->owners[table->pages[written]] > 1;
    size_t added = end > table->end ? end - table->end : 0;
    pln_status status = reserve(context, kind, added + is_shared);
    if (!status && is_shared)
        status = unshare(pool, &table->pages[written]);
    while (!status && table->end < end)
        table->pages[table->end++] = take(pool);
    return status;
}

void pln_table_keep(pln_page_pool *pool, pln_page_table *table, size_t first, size_t end) {
    while (table->end > end && table->end > table->first)
        release(pool, table->pages[--table->end]);
    while (table->first < first && table->first < table->end)
        release(pool, table->pages[table->first++]);
    if (table->end > end)
        table->first = table->end = end;
}

void pln_table_share(pln_page_pool *pool, pln_page_table *table, const pln_page_table *source,
                     size_t end) {
    table->first = source->first;
    table->end = end < source->end ? end : source->end;
    for (size_t i = table->first; i < table->end; i++) {
        table->pages[i] = source->pages[i];
        pool->owners[table->pages[i]]++;
    }
}
