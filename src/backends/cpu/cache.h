/* The paged cache. A page holds one sheet for each layer and head. A sheet is the keys as
 * [size, PLN_PAGE_TOKENS] and then the values as [PLN_PAGE_TOKENS, padded size], so that both of
 * attention's products run along vectors and neither needs a sum across lanes. */
#ifndef PLANISH_CPU_CACHE_H
#define PLANISH_CPU_CACHE_H

#include "backends/cpu/isa.h"

static inline int64_t pln_sheet_key_bytes(pln_dtype dtype, int64_t size) {
    return size * PLN_PAGE_TOKENS * pln_element_bytes(dtype);
}

static inline int64_t pln_sheet_bytes(pln_dtype dtype, int64_t size) {
    return pln_sheet_key_bytes(dtype, size + pln_padded(size));
}

char *pln_cpu_cache_sheet(const pln_cache *cache, int64_t page, int layer, int64_t head);

pln_status pln_cpu_cache_open(pln_cache *cache);
void pln_cpu_cache_close(pln_cache *cache);
pln_status pln_cpu_cache_grow(pln_cache *cache, int64_t pages);
pln_status pln_cpu_cache_copy_page(pln_cache *cache, int64_t target, int64_t source);

#endif
