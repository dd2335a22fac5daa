#include "engine/cache/prefix.h"

#include "support/bytes.h"
#include "support/try.h"

#include <stdlib.h>

enum { FIRST_BUCKETS = 256 };

/* The link that points at the prefix with this key, or else the one that ends its bucket. */
static pln_prefix **find(const pln_prefixes *all, pln_digest key) {
    pln_prefix **link = &all->buckets[key.low & (all->bucket_count - 1)];
    while (*link && ((*link)->key.low != key.low || (*link)->key.high != key.high))
        link = &(*link)->next;
    return link;
}

static pln_status double_buckets(pln_prefixes *all) {
    pln_prefixes grown = *all;
    grown.bucket_count = all->bucket_count ? 2 * all->bucket_count : FIRST_BUCKETS;
    grown.buckets = calloc(grown.bucket_count, sizeof(pln_prefix *));
    if (!grown.buckets)
        return pln_out_of_memory();
    for (size_t i = 0; i < all->bucket_count; i++)
        for (pln_prefix *prefix = all->buckets[i], *next; prefix; prefix = next) {
            next = prefix->next;
            prefix->next = NULL;
            *find(&grown, prefix->key) = prefix;
        }
    free(all->buckets);
    *all = grown;
    return PLN_OK;
}

pln_status pln_prefix_use(pln_prefixes *all, pln_digest key, pln_prefix **prefix) {
    if (all->count == all->bucket_count)
        PLN_TRY(double_buckets(all));
    pln_prefix **link = find(all, key);
    if (!*link) {
        *link = malloc(sizeof **link);
        if (!*link)
            return pln_out_of_memory();
        **link = (pln_prefix){.key = key, .pages = {PLN_NO_PAGE, PLN_NO_PAGE, PLN_NO_PAGE}};
        all->count++;
    }
    *prefix = *link;
    (*prefix)->users++;
    return PLN_OK;
}

static void free_if_needless(pln_prefixes *all, pln_prefix *prefix) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        if (prefix->users || prefix->pages[kind] != PLN_NO_PAGE)
            return;
    *find(all, prefix->key) = prefix->next;
    all->count--;
    free(prefix);
}

void pln_prefix_leave(pln_prefixes *all, pln_prefix *prefix) {
    prefix->users--;
    free_if_needless(all, prefix);
}

void pln_prefix_evict(pln_prefixes *all, pln_page_pool *pool, pln_layer_kind kind, int32_t page) {
    pln_prefix *prefix = pool->pages[page].prefix;
    if (!prefix)
        return;
    pln_pages_forget(pool, page);
    prefix->pages[kind] = PLN_NO_PAGE;
    free_if_needless(all, prefix);
}
