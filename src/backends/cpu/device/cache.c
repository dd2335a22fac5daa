#include "backends/cpu/device/cache.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/device/block.h"
#include "backends/cpu/device/device.h"

/* A cache's state is an array of these. Each growth is one allocation, so pages never move. */
typedef struct page_entry {
    char *data;
    pln_memory allocation; /* in the first page of each growth */
} page_entry;

char *pln_cpu_cache_kv_tile(const pln_cache *cache, int64_t page, int layer, int64_t head) {
    const page_entry *entries = cache->state;
    const pln_cache_layout *layout = &cache->layout;
    int64_t kv_tile = (int64_t)layer * layout->heads + head;
    return entries[page].data + kv_tile * pln_kv_tile_layout_of(layout).bytes;
}

static int64_t layer_floats(const pln_recurrent_layout *layout) {
    return pln_conv_floats(layout) + layout->heads * pln_head_state_floats(layout);
}

float *pln_cpu_cache_state(const pln_cache *cache, int64_t slot, int layer) {
    const page_entry *entries = cache->state;
    return (float *)entries[slot].data + layer * layer_floats(&cache->recurrent);
}

PLN_INLINE void scatter_key(char *keys, int64_t slot, const void *key, int64_t count,
                            int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(keys + (i * PLN_PAGE_TOKENS + slot) * size, (const char *)key + i * size,
               (size_t)size);
}

/* Returns the head's scale. */
static float encode_head(const pln_isa *isa, const pln_cache_layout *layout, float *head, int size,
                         int8_t *codes) {
    isa->rotate_head(head, size);
    float scale = isa->quantize_head(head, size, layout->bits, codes);
    for (int i = 0; layout->bits == 4 && i < size / 2; i++)
        codes[i] = (int8_t)((codes[i] & 15) + codes[size / 2 + i] * 16);
    return scale;
}

void pln_store_in_kv_tile(const pln_isa *isa, const pln_cache_layout *layout, char *kv_tile,
                          int64_t position, float *key, float *value) {
    pln_kv_tile_layout parts = pln_kv_tile_layout_of(layout);
    int64_t slot = position % PLN_PAGE_TOKENS, size = layout->head_size;
    int64_t value_bytes = (parts.scales - parts.values) / PLN_PAGE_TOKENS;
    char *value_row = kv_tile + parts.values + slot * value_bytes;
    int8_t elements[PLN_MAX_HEAD_SIZE * sizeof(float)];
    if (layout->bits) {
        float *scales = (float *)(kv_tile + parts.scales) + slot;
        scales[0] = encode_head(isa, layout, key, (int)size, elements);
        scatter_key(kv_tile, slot, elements, size * layout->bits / 8, 1);
        scales[PLN_PAGE_TOKENS] =
            encode_head(isa, layout, value, (int)layout->value_size, elements);
        memcpy(value_row, elements, (size_t)value_bytes);
        return;
    }
    pln_block block = pln_row_block(key, size);
    isa->narrow(&block, layout->dtype, elements, 0);
    if (layout->dtype == PLN_F32)
        scatter_key(kv_tile, slot, elements, size, 4);
    else
        scatter_key(kv_tile, slot, elements, size, 2);
    block = pln_row_block(value, pln_padded(layout->value_size));
    isa->narrow(&block, layout->dtype, value_row, 0);
}

pln_status pln_cpu_cache_open(pln_cache *cache) {
    const pln_cache_layout *layout = &cache->layout;
    int64_t layer_bytes = cache->is_recurrent
                              ? layer_floats(&cache->recurrent) * (int64_t)sizeof(float)
                              : layout->heads * pln_kv_tile_layout_of(layout).bytes;
    cache->state = NULL;
    if (__builtin_mul_overflow(cache->is_recurrent ? cache->recurrent.layers : layout->layers,
                               layer_bytes, &cache->page_bytes))
        return pln_fail(PLN_ERROR_MEMORY, "cpu: a cache page of that layout is too large");
    return PLN_OK;
}

pln_status pln_cpu_cache_shrink(pln_cache *cache, int64_t *pages) {
    page_entry *entries = cache->state;
    int64_t left = cache->pages;
    for (int64_t page = cache->pages - 1; page >= *pages; page--) {
        if (entries[page].allocation.size > 0) {
            pln_cpu_release(cache->device, &entries[page].allocation);
            left = page;
        }
    }
    *pages = left;
    return PLN_OK;
}

void pln_cpu_cache_close(pln_cache *cache) {
    (void)pln_cpu_cache_shrink(cache, &(int64_t){0});
    free(cache->state);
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
