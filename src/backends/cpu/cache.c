#include "backends/cpu/cache.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/device.h"

/* A cache's state is an array of these. Each growth is one allocation, so pages never move. */
typedef struct page_entry {
    char *data;
    pln_memory allocation; /* in the first page of each growth */
} page_entry;

char *pln_cpu_cache_sheet(const pln_cache *cache, int64_t page, int layer, int64_t head) {
    const page_entry *entries = cache->state;
    const pln_cache_layout *layout = &cache->layout;
    int64_t sheet = (int64_t)layer * layout->heads + head;
    return entries[page].data + sheet * pln_sheet_bytes(layout->dtype, layout->head_size);
}

pln_status pln_cpu_cache_open(pln_cache *cache) {
    if (cache->is_recurrent || cache->layout.bits)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "device cpu has no recurrent or quantised cache");
    const pln_cache_layout *layout = &cache->layout;
    cache->state = NULL;
    if (__builtin_mul_overflow((int64_t)layout->layers * layout->heads,
                               pln_sheet_bytes(layout->dtype, layout->head_size),
                               &cache->page_bytes))
        return pln_fail(PLN_ERROR_MEMORY, "cpu: a cache page of that layout is too large");
    return PLN_OK;
}

void pln_cpu_cache_close(pln_cache *cache) {
    page_entry *entries = cache->state;
    for (int64_t page = 0; page < cache->pages; page++) {
        if (entries[page].allocation.size > 0)
            pln_cpu_release(cache->device, &entries[page].allocation);
    }
    free(entries);
}

pln_status pln_cpu_cache_grow(pln_cache *cache, int64_t pages) {
    size_t size;
    if (__builtin_mul_overflow(pages - cache->pages, cache->page_bytes, &size))
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory for %lld pages", (long long)pages);
    pln_memory allocation;
    pln_status status = pln_cpu_allocate(cache->device, size, &allocation);
    if (status != PLN_OK)
        return status;
    page_entry *entries = realloc(cache->state, (size_t)pages * sizeof *entries);
    if (!entries) {
        pln_cpu_release(cache->device, &allocation);
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory for %lld pages", (long long)pages);
    }
    cache->state = entries;
    char *data = pln_pointer(allocation.address);
    if (cache->poison)
        memset(data, 0xff, size);
    for (int64_t page = cache->pages; page < pages; page++, data += cache->page_bytes)
        entries[page] = (page_entry){.data = data};
    entries[cache->pages].allocation = allocation;
    return PLN_OK;
}

pln_status pln_cpu_cache_copy_page(pln_cache *cache, int64_t target, int64_t source) {
    const page_entry *entries = cache->state;
    memmove(entries[target].data, entries[source].data, cache->page_bytes);
    return PLN_OK;
}
