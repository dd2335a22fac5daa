/* Recurrent and sliding layers forget, so a sequence cannot simply go back. It keeps snapshots of
 * what those layers held at a few positions, returns to one, and runs the tokens after it again. */
#ifndef PLANISH_ENGINE_SNAPSHOT_H
#define PLANISH_ENGINE_SNAPSHOT_H

#include "engine/cache/store.h"

/* It never changes, so forks share it. Full attention needs no part in it: the sequence keeps those
 * pages for every position that it may return to. */
typedef struct pln_snapshot {
    size_t owners;
    size_t position;
    bool at_bookmark;
    pln_tensor *hidden; /* the residual stream at this position, or NULL */
    pln_page_table tables[PLN_LAYER_KINDS];
    int32_t pages[]; /* the recurrent table's entry, and then the sliding one's */
} pln_snapshot;

/* One sequence's. */
typedef struct pln_snapshots {
    pln_snapshot *kept[PLN_MAX_SNAPSHOTS]; /* in the order of their positions */
    size_t count, most;
    size_t bookmark; /* a position that is likely to be returned to */
} pln_snapshots;

/* The entries that a table needs for that many tokens. */
static inline size_t pln_table_end(pln_layer_kind kind, size_t tokens) {
    return kind == PLN_LAYER_RECURRENT ? tokens > 0 : pln_pages_for(tokens);
}

/* Shares the pages of tables that stand at `position`, and copies `hidden` unless it is NULL. Gives
 * NULL without the memory. */
pln_snapshot *pln_snapshot_new(pln_store *store, const pln_page_table *tables, size_t position,
                               const pln_tensor *hidden);
void pln_snapshot_release(pln_store *store, pln_snapshot *snapshot);

/* Says whether a snapshot is due at `position`, as the bookmark or because the latest is far
 * behind. If so, there is now a place for it. */
bool pln_snapshots_make_way(pln_snapshots *all, pln_store *store, size_t position);

/* Accepts NULL. */
void pln_snapshots_add(pln_snapshots *all, pln_snapshot *snapshot);

/* Lets go of the snapshots past a position. Says whether there were any. */
bool pln_snapshots_drop_after(pln_snapshots *all, pln_store *store, size_t position);

/* Gives a fork that has none the same snapshots. */
void pln_snapshots_share(pln_snapshots *fork, const pln_snapshots *source);

#endif
