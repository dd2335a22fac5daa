/* A context: its recently used stages, and the pages of its cache. */
#ifndef PLANISH_ENGINE_CONTEXT_H
#define PLANISH_ENGINE_CONTEXT_H

#include "engine/model.h"
#include "engine/stage.h"

enum {
    PLN_KEPT_STAGES = 4, /* of each kind */
    PLN_HEAD_ROWS = 128, /* the most prompt rows whose logits exist at once */
};

/* Which pages of the cache are in use, and by how many sequences. */
typedef struct pln_page_pool {
    size_t count;
    uint32_t *owners;
    int32_t *unused; /* a stack */
    size_t unused_count;
} pln_page_pool;

struct pln_context {
    size_t owners; /* the handle and each sequence */
    pln_model *model;
    pln_context_options options; /* with the defaults filled in */
    atomic_bool cancelled;
    pln_cache *cache;
    pln_page_pool pages;
    pln_stage *stages[PLN_STAGE_KINDS][PLN_KEPT_STAGES]; /* the latest first, then NULLs */
};

static inline size_t pln_pages_for(size_t tokens) {
    return (tokens + PLN_PAGE_TOKENS - 1) / PLN_PAGE_TOKENS;
}

/* Checks `given`, which may be NULL, and fills in its defaults. */
pln_status pln_context_resolve_options(const pln_context_options *given, const pln_network *network,
                                       bool on_host, pln_context_options *options);

pln_cache_layout pln_context_cache_layout(const pln_network *network, pln_precision precision);

/* Finds or compiles a stage, and clears it. It lasts at least until the next of its kind. */
pln_status pln_context_stage(pln_context *context, pln_stage_key key, pln_stage **stage);

/* Frees every stage but the latest of each kind. Says whether there was any. */
bool pln_context_drop_idle_stages(pln_context *context);

/* Fails if `extra` more bytes would pass the memory limit. */
pln_status pln_context_check_limit(const pln_context *context, uint64_t extra);

/* Fails once for each request to cancel. */
pln_status pln_context_check_cancelled(pln_context *context);

/* Grows the cache until `count` pages are unused. */
pln_status pln_pages_reserve(pln_context *context, size_t count);

/* Takes a page that was reserved. */
int32_t pln_pages_take(pln_page_pool *pool);
void pln_pages_release(pln_page_pool *pool, int32_t page);

#endif
