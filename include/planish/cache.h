/* A cache is a pool of pages. In an attention cache, a page holds the keys and values of a run of
 * positions in every layer. In a recurrent cache a page is called a slot, and holds one sequence's
 * state in every layer. The caller decides which page serves which sequence (see pln_rows and
 * pln_slot_rows in ops.h). Layers that differ in kind, shape or lifetime go in separate caches.
 *
 * A cache, and the programs that use it, are for one thread at a time. */
#ifndef PLANISH_CACHE_H
#define PLANISH_CACHE_H

#include <planish/device.h>

typedef struct pln_cache pln_cache;

/* Positions a page. Entry i of a page table serves the positions from i * PLN_PAGE_TOKENS on. */
#define PLN_PAGE_TOKENS 64

/* With `bits`, each head of each key and value is stored rotated and quantised:
 *
 *     r = pln_hadamard of each block of the head, a block being the largest power of two that
 *         divides its size
 *     scale = max |r| / (2^(bits - 1) - 1), one f32 for the head
 *     code = r / scale, rounded to the nearest integer
 *
 * Attention reads the codes directly, and acts as if on the heads that they decode to. */
typedef struct pln_cache_layout {
    int layers;
    int heads;          /* key and value heads */
    int head_size;      /* at most 512 */
    pln_dtype dtype;    /* a float dtype; PLN_F16 by default */
    int bits;           /* 8 or 4 in place of a dtype, if head_size is a multiple of 16 */
    int64_t value_size; /* head_size by default, and under the same rules */
    uint64_t reserved[4];
} pln_cache_layout;

/* The state is f32. Leave the fields of an op that the layers do not use at zero. */
typedef struct pln_recurrent_layout {
    int layers;
    int channels, taps;              /* of pln_causal_conv; 2 to 8 taps */
    int heads, key_size, value_size; /* of pln_gated_delta: value heads, and sizes up to 256 */
    uint64_t reserved[5];
} pln_recurrent_layout;

/* These make a cache with no pages yet. The caller frees it; programs keep it alive. */
PLN_API pln_status pln_cache_new(pln_device *device, const pln_cache_layout *layout,
                                 pln_cache **cache);
PLN_API pln_status pln_cache_new_recurrent(pln_device *device, const pln_recurrent_layout *layout,
                                           pln_cache **cache);
PLN_API void pln_cache_free(pln_cache *cache);

/* Grows the pool to `pages` pages, numbered from 0, if it has fewer. Contents and compiled
 * programs stay valid, also on failure. A new page's contents are undefined. */
PLN_API pln_status pln_cache_reserve(pln_cache *cache, int64_t pages);

/* Gives back the memory of the pages from `pages` on. Memory goes in the pieces that it came in, so
 * some of them may stay: pln_cache_pages tells. If any go, it waits for the device's queued work.
 * The other pages' contents and compiled programs stay valid. */
PLN_API pln_status pln_cache_shrink(pln_cache *cache, int64_t pages);

PLN_API int64_t pln_cache_pages(const pln_cache *cache);

/* The device memory that one page takes. */
PLN_API size_t pln_cache_page_bytes(const pln_cache *cache);

/* Queues a copy of one page over another: what a fork does with a page that is partly full, and how
 * a slot is forked, kept as a snapshot or restored. */
PLN_API pln_status pln_cache_copy_page(pln_cache *cache, int64_t target, int64_t source);

#endif
