#include "engine/cache/snapshot.h"

#include <stdlib.h>

enum { INTERVAL = 2048 }; /* positions, at most, from one snapshot to the next */

static pln_tensor *copy_of(pln_device *device, const pln_tensor *tensor) {
    pln_tensor *copy = NULL;
    if (pln_tensor_new(device, PLN_F32, pln_tensor_shape(tensor), NULL, &copy) == PLN_OK &&
        pln_tensor_copy(copy, 0, tensor, 0, pln_tensor_bytes(copy)) == PLN_OK)
        return copy;
    pln_tensor_free(copy);
    return NULL;
}

pln_snapshot *pln_snapshot_new(pln_store *store, const pln_page_table *tables, size_t position,
                               const pln_tensor *hidden) {
    size_t entries = 1 + tables[PLN_LAYER_SLIDING].end;
    pln_snapshot *made = calloc(1, sizeof *made + entries * sizeof *made->pages);
    if (!made)
        return NULL;
    made->owners = 1;
    made->position = position;
    made->hidden = hidden ? copy_of(store->device, hidden) : NULL;
    made->tables[PLN_LAYER_RECURRENT].pages = made->pages;
    made->tables[PLN_LAYER_SLIDING].pages = made->pages + 1;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_share(&store->pools[kind], &made->tables[kind], &tables[kind],
                        pln_table_end(kind, position));
    return made;
}

void pln_snapshot_release(pln_store *store, pln_snapshot *snapshot) {
    if (!snapshot || --snapshot->owners)
        return;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_keep(&store->pools[kind], &snapshot->tables[kind], 0, 0);
    pln_tensor_free(snapshot->hidden);
    free(snapshot);
}

static void drop(pln_snapshots *all, pln_store *store, size_t index) {
    pln_snapshot_release(store, all->kept[index]);
    for (all->count--; index < all->count; index++)
        all->kept[index] = all->kept[index + 1];
}

static size_t latest_position(const pln_snapshots *all) {
    return all->count ? all->kept[all->count - 1]->position : 0;
}

bool pln_snapshots_drop_after(pln_snapshots *all, pln_store *store, size_t position) {
    bool any = latest_position(all) > position;
    while (latest_position(all) > position)
        drop(all, store, all->count - 1);
    return any;
}

void pln_snapshots_share(pln_snapshots *fork, const pln_snapshots *source) {
    *fork = *source;
    for (size_t i = 0; i < fork->count; i++)
        fork->kept[i]->owners++;
}

/* The snapshot that leaves the smallest gap for its distance from `position`, so that they thin out
 * with age; or their count. The latest bookmark stays: a conversation's next turn will need it. */
static size_t least_useful(const pln_snapshots *all, size_t position) {
    pln_snapshot *const *kept = all->kept;
    size_t count = all->count, worst = count;
    double least = 0;
    bool later_bookmark = position == all->bookmark;
    for (size_t i = count; i-- > 0;) {
        bool stays = kept[i]->at_bookmark && !later_bookmark;
        later_bookmark |= kept[i]->at_bookmark;
        size_t gap =
            (i + 1 < count ? kept[i + 1]->position : position) - (i ? kept[i - 1]->position : 0);
        double use = (double)gap / (double)(position - kept[i]->position);
        if (!stays && (worst == count || use < least)) {
            worst = i;
            least = use;
        }
    }
    return worst;
}

bool pln_snapshots_make_way(pln_snapshots *all, pln_store *store, size_t position) {
    if (!all->most || position < latest_position(all) + (position == all->bookmark ? 1 : INTERVAL))
        return false;
    /* Near a memory limit, snapshots must not take what tokens will need. */
    bool is_tight =
        store->budget->limit && pln_budget_used(store->budget) > store->budget->limit / 2;
    while (all->count >= (is_tight ? 1 : all->most)) {
        size_t worst = least_useful(all, position);
        if (worst == all->count)
            return false;
        drop(all, store, worst);
    }
    return true;
}

void pln_snapshots_add(pln_snapshots *all, pln_snapshot *snapshot) {
    if (!snapshot)
        return;
    snapshot->at_bookmark = snapshot->position == all->bookmark;
    all->kept[all->count++] = snapshot;
}
