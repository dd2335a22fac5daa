/* The pages of a context's caches, and the tables through which sequences hold them. A recurrent
 * state is one page, so it is shared and copied before a write as any other is. */
#ifndef PLANISH_ENGINE_PAGES_H
#define PLANISH_ENGINE_PAGES_H

#include <planish/model.h>

#include "models/network.h"

/* Sliding layers keep this many positions beyond their window, so that short rewinds are free. */
enum { PLN_WINDOW_SLACK = PLN_PAGE_TOKENS };

/* Which pages of a cache are in use, and by how many tables. */
typedef struct pln_page_pool {
    pln_cache *cache; /* NULL if the network has no layer of this kind */
    size_t count;
    uint32_t *owners;
    int32_t *unused; /* a stack */
    size_t unused_count;
} pln_page_pool;

/* Holds pages[first] up to pages[end]. */
typedef struct pln_page_table {
    int32_t *pages;
    size_t first, end;
} pln_page_table;

static inline size_t pln_pages_for(size_t tokens) {
    return (tokens + PLN_PAGE_TOKENS - 1) / PLN_PAGE_TOKENS;
}

/* The entries that a table needs for that many tokens. */
static inline size_t pln_table_end(pln_layer_kind kind, size_t tokens) {
    return kind == PLN_LAYER_RECURRENT ? tokens > 0 : pln_pages_for(tokens);
}

/* Makes the empty cache for one kind of layer, or gives NULL if the network has none. */
pln_status pln_cache_for(pln_device *device, const pln_network *network,
                         const pln_context_options *options, pln_layer_kind kind,
                         pln_cache **cache);

/* The most pages of a kind that one sequence holds, with its snapshots. */
size_t pln_most_pages(const pln_network *network, const pln_context_options *options,
                      pln_layer_kind kind);

void pln_page_pool_free(pln_page_pool *pool);

/* Makes the table hold pages up to entry `end`, and the one at `written` alone. */
pln_status pln_table_claim(pln_context *context, pln_layer_kind kind, pln_page_table *table,
                           size_t written, size_t end);

/* Gives up every page outside the entries from `first` up to `end`. */
void pln_table_keep(pln_page_pool *pool, pln_page_table *table, size_t first, size_t end);

/* Makes an empty table, with room enough, share another's pages up to entry `end`. */
void pln_table_share(pln_page_pool *pool, pln_page_table *table, const pln_page_table *source,
                     size_t end);

#endif
