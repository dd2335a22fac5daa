/* A context: its recently used stages, and the pages of its caches. */
#ifndef PLANISH_ENGINE_CONTEXT_H
#define PLANISH_ENGINE_CONTEXT_H

#include "engine/model.h"
#include "engine/run/stage.h"
#include "engine/run/tower.h"

enum {
    PLN_KEPT_STAGES = 4, /* of each kind */
    PLN_HEAD_ROWS = 128, /* the most prompt rows whose logits exist at once */
};

struct pln_context {
    size_t owners; /* the handle and each sequence */
    pln_model *model;
    pln_context_options options; /* with the defaults filled in */
    atomic_bool cancelled;
    pln_page_pool pools[PLN_LAYER_KINDS];
    pln_tower tower;
    pln_stage *stages[PLN_STAGE_KINDS][PLN_KEPT_STAGES]; /* the latest first, then NULLs */
};

static inline bool pln_context_is_recurrent(const pln_context *context) {
    return context->pools[PLN_LAYER_RECURRENT].cache != NULL;
}

/* Checks `given`, which may be NULL, and fills in its defaults. `snapshots` becomes 0 where
 * there are to be none. */
pln_status pln_context_resolve_options(const pln_context_options *given, const pln_network *network,
                                       bool on_host, pln_context_options *options);

/* Finds or compiles a stage, and clears it. It lasts at least until the next of its kind. */
pln_status pln_context_stage(pln_context *context, pln_stage_key key, pln_stage **stage);

/* Frees the tower's program, and every stage but the latest of each kind. Says whether there was
 * any. */
bool pln_context_drop_idle_stages(pln_context *context);

/* What counts towards the memory limit. */
uint64_t pln_context_used_bytes(const pln_context *context);

/* Fails if `extra` more bytes would pass the memory limit. */
pln_status pln_context_check_limit(const pln_context *context, uint64_t extra);

/* Fails once for each request to cancel. */
pln_status pln_context_check_cancelled(pln_context *context);

#endif
