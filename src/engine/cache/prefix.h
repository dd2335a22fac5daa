/* The prefixes, in whole pages, that requests have or that the caches still remember.
 *
 * They form a tree. A prefix's key is a hash of its parent's and of what its last page stands for,
 * so one table finds any node, and no node holds tokens or pixels. The hash has a secret key. */
#ifndef PLANISH_ENGINE_PREFIX_H
#define PLANISH_ENGINE_PREFIX_H

#include "engine/cache/pages.h"
#include "models/network.h"
#include "support/siphash.h"

/* It lives while it has a user or a page. */
struct pln_prefix {
    pln_digest key;
    pln_prefix *next;               /* in its bucket */
    int32_t pages[PLN_LAYER_KINDS]; /* its last of each attention cache, and the state after it */
    uint32_t users;                 /* requests that begin with it, running or not */
    uint32_t builders;              /* of those, the ones that are about to fill its pages */
};

/* Start from {0}, and set the secret. */
typedef struct pln_prefixes {
    pln_digest secret;
    pln_prefix **buckets;
    size_t bucket_count, count;
} pln_prefixes;

/* Finds or makes the prefix with this key, and counts one more user. */
pln_status pln_prefix_use(pln_prefixes *all, pln_digest key, pln_prefix **prefix);
void pln_prefix_leave(pln_prefixes *all, pln_prefix *prefix);

/* Takes a page from the prefix that has it, if any does. */
void pln_prefix_evict(pln_prefixes *all, pln_page_pool *pool, pln_layer_kind kind, int32_t page);

#endif
