/* A context's caches, one for each kind of layer, and how they share its memory.
 *
 * A page comes from the unused ones, or else from growing the cache, or else from the prefix that
 * has been idle for longest. Last, another cache shrinks to let this one grow. */
#ifndef PLANISH_ENGINE_STORE_H
#define PLANISH_ENGINE_STORE_H

#include <planish/model.h>

#include "engine/cache/budget.h"
#include "engine/cache/prefix.h"

/* Sliding layers keep this many positions beyond their window, so that short rewinds are free. */
enum { PLN_WINDOW_SLACK = PLN_PAGE_TOKENS };

typedef struct pln_store {
    pln_page_pool pools[PLN_LAYER_KINDS];
    pln_prefixes prefixes;
    pln_device *device;
    pln_budget *budget;
    size_t window;
    size_t chunk, context_length, snapshots; /* the context's options */

    /* A scheduler sets these; they are 0 without one. The caches grow to the first for requests,
     * and to the second rather than evict. */
    uint64_t most_bytes, keep_bytes;
} pln_store;

/* Makes the empty caches in a zeroed store. Close it whatever this returns. */
pln_status pln_store_open(pln_store *store, pln_device *device, const pln_network *network,
                          const pln_context_options *options, pln_budget *budget);
void pln_store_close(pln_store *store);

/* From now on the followers' caches do as these do, and each kind's pages count as that large. */
void pln_store_link(pln_store *store, pln_mirrors mirrors, const uint64_t *page_bytes);

/* This rank's part of its device's free memory, as if its pages had those sizes. */
pln_status pln_store_room(const pln_store *store, int sharers, const uint64_t *page_bytes,
                          uint64_t *room);

static inline bool pln_store_is_recurrent(const pln_store *store) {
    return store->pools[PLN_LAYER_RECURRENT].cache != NULL;
}

/* The most memory that one sequence holds on its way to a length. */
uint64_t pln_store_bytes_for(const pln_store *store, size_t tokens, size_t snapshots);

/* Makes sure that `count` pages can be taken. */
pln_status pln_store_reserve(pln_store *store, pln_layer_kind kind, size_t count);

/* Makes the table hold pages up to entry `end`, and the one at `written` alone. */
pln_status pln_store_claim(pln_store *store, pln_layer_kind kind, pln_page_table *table,
                           size_t written, size_t end);

/* Gives the device back the memory of the pages that no table holds. */
void pln_store_trim(pln_store *store);

/* Empties the prefix cache. */
void pln_store_forget(pln_store *store);

#endif
