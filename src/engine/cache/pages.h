/* The pages of one cache, and the tables through which sequences hold them. A recurrent state is
 * one page, so it is shared and copied before a write as any other is.
 *
 * A page is held while a table has it. After that it is idle if the prefix cache knows what is in
 * it, and otherwise unused. Tables know it by a number that stays when its place in the cache
 * changes, so that a cache can be packed and then shrink. */
#ifndef PLANISH_ENGINE_PAGES_H
#define PLANISH_ENGINE_PAGES_H

#include "common/arithmetic.h"
#include "engine/ranks/link.h"

#include <planish/cache.h>

enum { PLN_NO_PAGE = -1 };

typedef struct pln_prefix pln_prefix;

typedef struct pln_page {
    uint32_t owners; /* tables */
    int32_t place;
    int32_t older, newer; /* its neighbours while idle */
    pln_prefix *prefix;   /* the one that ends with it, or NULL */
} pln_page;

typedef struct pln_page_pool {
    pln_cache *cache; /* NULL if the network has no layer of this kind */
    pln_mirrors mirrors;
    int kind;
    size_t page_bytes; /* on the rank where a page is largest */
    pln_page *pages;
    int32_t *at_place;
    size_t count, most; /* the places that the cache has, and that it has ever had */
    int32_t *unused;    /* a stack */
    size_t unused_count;
    int32_t oldest, newest; /* of the idle pages, if there are any */
    size_t idle_count;
} pln_page_pool;

/* Holds pages[first] up to pages[end]. */
typedef struct pln_page_table {
    int32_t *pages;
    size_t first, end;
} pln_page_table;

static inline size_t pln_pages_for(size_t tokens) {
    return pln_ceil_div(tokens, PLN_PAGE_TOKENS);
}

void pln_pages_free(pln_page_pool *pool);
pln_status pln_pages_grow(pln_page_pool *pool, size_t count);

/* Gives the device back the memory of as many as it can of `count` pages that are unused. */
void pln_pages_shrink(pln_page_pool *pool, size_t count);

/* Copies what lies at one place to another. */
pln_status pln_pages_copy(const pln_page_pool *pool, size_t to, size_t from);

/* There must be an unused page. */
int32_t pln_pages_take(pln_page_pool *pool);

void pln_pages_hold(pln_page_pool *pool, int32_t page);
void pln_pages_release(pln_page_pool *pool, int32_t page);

/* Parts a page from its prefix. If it was idle, it is now unused. */
void pln_pages_forget(pln_page_pool *pool, int32_t page);

/* Gives up every page outside the entries from `first` up to `end`. */
void pln_table_keep(pln_page_pool *pool, pln_page_table *table, size_t first, size_t end);

/* Makes an empty table, with room enough, share another's pages up to entry `end`. */
void pln_table_share(pln_page_pool *pool, pln_page_table *table, const pln_page_table *source,
                     size_t end);

#endif
