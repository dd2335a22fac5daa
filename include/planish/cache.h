/* The attention cache: a pool of pages, each holding the keys and values of a run of positions in
 * every layer. The caller decides which page serves which sequence, and says so in page tables
 * (see pln_rows in ops.h). Layers that differ in shape or lifetime go in separate caches.
 *
 * A cache, and the programs that use it, are for one thread at a time. */
#ifndef PLANISH_CACHE_H
#define PLANISH_CACHE_H

#include <planish/device.h>

typedef struct pln_cache pln_cache;

/* Positions a page. Entry i of a page table serves the positions from i * PLN_PAGE_TOKENS on. */
#define PLN_PAGE_TOKENS 64

typedef struct pln_cache_layout {
    int layers;
    int heads;       /* key and value heads */
    int head_size;   /* at most 256 */
    pln_dtype dtype; /* a float dtype; PLN_F16 by default */
    uint64_t reserved[6];
} pln_cache_layout;

/* A cache with no pages yet. */
PLN_API pln_status pln_cache_new(pln_device *device, const pln_cache_layout *layout,
                                 pln_cache **cache);
PLN_API void pln_cache_free(pln_cache *cache);

/* Grows the pool to `pages` pages, numbered from 0, if it has fewer. Contents and compiled
 * programs stay valid, also on failure. A new page's contents are undefined. */
PLN_API pln_status pln_cache_reserve(pln_cache *cache, int64_t pages);

PLN_API int64_t pln_cache_pages(const pln_cache *cache);

/* The device memory that one page takes. */
PLN_API size_t pln_cache_page_bytes(const pln_cache *cache);

/* Queues a copy of one page over another: what a fork does with a page that is partly full. */
PLN_API pln_status pln_cache_copy_page(pln_cache *cache, int64_t target, int64_t source);

#endif
