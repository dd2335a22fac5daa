/* Hands out the cache's pages, and grows the cache when they run short. */
#include "engine/context.h"

#include <stdlib.h>

/* Growing can stall a GPU, so the cache grows this many pages, or an eighth, ahead of need. */
enum { PAGES_AHEAD = 8 };

static pln_status grow_to(pln_context *context, size_t count) {
    pln_page_pool *pool = &context->pages;
    size_t added = count - pool->count;
    pln_status status =
        pln_context_check_limit(context, added * pln_cache_page_bytes(context->cache));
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
    status = pln_cache_reserve(context->cache, (int64_t)count);
    if (status)
        return pln_fail(status, "growing the cache to %zu tokens: %s", count * PLN_PAGE_TOKENS,
                        pln_last_error());
    /* Stacked so that the lowest comes off first, and a sequence's pages lie in order. */
    for (size_t page = count; page-- > pool->count;) {
        owners[page] = 0;
        unused[pool->unused_count++] = (int32_t)page;
    }
    pool->count = count;
    return PLN_OK;
}

pln_status pln_pages_reserve(pln_context *context, size_t count) {
    const pln_page_pool *pool = &context->pages;
    if (count <= pool->unused_count)
        return PLN_OK;
    size_t needed = pool->count + count - pool->unused_count;
    size_t ample = needed + (needed / 8 > PAGES_AHEAD ? needed / 8 : PAGES_AHEAD);
    size_t one_sequence = pln_pages_for((size_t)context->options.context_length);
    if (needed <= one_sequence && ample > one_sequence)
        ample = one_sequence;
    /* Under a limit, pages that may never be used must not crowd out a program. */
    if (!context->options.memory_limit && grow_to(context, ample) == PLN_OK)
        return PLN_OK;
    pln_status status = grow_to(context, needed);
    if (status && pln_context_drop_idle_stages(context))
        status = grow_to(context, needed);
    return status;
}

int32_t pln_pages_take(pln_page_pool *pool) {
    int32_t page = pool->unused[--pool->unused_count];
    pool->owners[page] = 1;
    return page;
}

void pln_pages_release(pln_page_pool *pool, int32_t page) {
    if (--pool->owners[page] == 0)
        pool->unused[pool->unused_count++] = page;
}
