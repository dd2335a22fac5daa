/* A context: all that changes while a model runs. */
#ifndef PLANISH_ENGINE_CONTEXT_H
#define PLANISH_ENGINE_CONTEXT_H

#include "engine/cache/store.h"
#include "engine/model.h"
#include "engine/run/batch.h"
#include "engine/run/buckets.h"
#include "engine/run/pace.h"
#include "engine/run/stages.h"
#include "engine/run/tower.h"

struct pln_context {
    size_t owners; /* the handle, its scheduler and each sequence */
    pln_model *model;
    pln_mirrors mirrors;         /* if this is the leader's, of a split model */
    pln_context_options options; /* with the defaults filled in */
    bool phases_agree;           /* a token has the same bits in a prompt and in a step */
    atomic_bool cancelled;
    bool has_scheduler;
    size_t requests; /* unfinished; while there are any, nothing else may run */

    /* If it is a drafter's, the latest reply's sequence, which a conversation's next can go on
     * from. It is no owner. */
    pln_sequence *last_draft;

    pln_budget budget;
    pln_store store;
    pln_stages stages;
    pln_pace pace;
    pln_tower tower;
    pln_batch batches[2]; /* one may be in flight while the other is filled */
    size_t turn;          /* which is filled next */
};

/* Checks `given`, which may be NULL, and fills in its defaults. `snapshots` becomes 0 where
 * there are to be none. */
pln_status pln_context_resolve_options(const pln_context_options *given, const pln_network *network,
                                       bool on_host, pln_context_options *options);

/* pln_context_new, on any rank. */
pln_status pln_context_open(pln_model *model, const pln_context_options *options,
                            pln_context **context);

/* A rank's answer to PLN_OPEN. */
void pln_context_list_traits(const pln_context *context, uint64_t *values);

static inline size_t pln_table_width(const pln_context *context) {
    return pln_pages_for((size_t)context->options.context_length);
}

/* A whole chunk is a bucket too. */
static inline size_t pln_context_bucket(const pln_context *context, size_t rows) {
    size_t bucket = pln_bucket_above(rows, context->model->on_host);
    size_t chunk = (size_t)context->options.chunk;
    return rows <= chunk ? pln_min(bucket, chunk) : bucket;
}

/* Whether even a plain step leaves its residual stream for later programs. */
static inline bool pln_context_keeps_stream(const pln_context *context) {
    return pln_store_is_recurrent(&context->store) || context->model->network.has_draft_head;
}

/* Fails once for each request to cancel. */
static inline pln_status pln_context_check_cancelled(pln_context *context) {
    return atomic_exchange(&context->cancelled, false) ? pln_fail(PLN_ERROR_CANCELLED, "cancelled")
                                                       : PLN_OK;
}

static inline pln_status pln_context_check_idle(const pln_context *context) {
    return context->requests ? pln_fail(PLN_ERROR_ARGUMENT, "the context is serving other requests")
                             : PLN_OK;
}

#endif
