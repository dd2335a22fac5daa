/* What the caches hold of one sequence: its pages of keys and values, and its recurrent state. */
#ifndef PLANISH_ENGINE_KV_H
#define PLANISH_ENGINE_KV_H

#include "engine/cache/snapshot.h"

/* Start from {.store}. */
typedef struct pln_kv {
    pln_store *store;
    size_t length; /* the tokens that have run, or are queued to */
    pln_page_table tables[PLN_LAYER_KINDS];
    pln_snapshots snapshots;
    pln_snapshot *undo; /* from before the drafts in flight, or NULL */

    /* The residual stream after hidden_length tokens, so that choosing the next token takes the
     * head alone: a recurrent layer cannot run a token twice. NULL if it is never kept. */
    pln_tensor *hidden;
    size_t hidden_length;
} pln_kv;

void pln_kv_free(pln_kv *kv);

/* Makes room in the tables for that many tokens. */
pln_status pln_kv_reserve(pln_kv *kv, size_t tokens);

/* Makes an empty one, with room enough, share what another holds. */
pln_status pln_kv_share(pln_kv *kv, const pln_kv *source);

/* Readies the caches for running the tokens up to position `end`. */
pln_status pln_kv_claim(pln_kv *kv, size_t end);

/* Takes now the pages that will be kept whole up to `end`, so that a prompt with no room learns it
 * at once. Fails unless `spare` more could be had. */
pln_status pln_kv_claim_ahead(pln_kv *kv, size_t end, size_t spare);

/* Readies the layers of full attention alone, for a multi-token head's guesses up to `end`. */
pln_status pln_kv_claim_guesses(pln_kv *kv, size_t end);

/* Gives up the sliding layers' pages that the tokens to come will not see. */
void pln_kv_slide(pln_kv *kv);

/* Goes back to `position`, or else to the nearest that is possible before it. */
void pln_kv_go_back(pln_kv *kv, size_t position);

/* Adds to a claim the positions up to `end`, whose tokens are guesses. The next pln_kv_go_back can
 * then reach the present position, at least. */
pln_status pln_kv_claim_drafts(pln_kv *kv, size_t end);

#endif
