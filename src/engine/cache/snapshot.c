#include "engine/cache/snapshot.h"

#include <stdlib.h>

enum { INTERVAL = 2048 }; /* positions, at most, from one snapshot to the next */

/* It never changes, so forks share it. Full attention needs no part in it: the sequence keeps those
 * pages for every position that it may return to. */
struct pln_snapshot {
    size_t owners;
    size_t position;
    bool at_bookmark;
    pln_tensor *hidden; /* the sequence's, if that was of this position */
    pln_page_table tables[PLN_LAYER_KINDS];
    int32_t pages[]; /* the recurrent table's entry, and then the sliding one's */
};

static void release(pln_context *context, pln_snapshot *snapshot) {
    if (--snapshot->owners)
        return;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_keep(&context->pools[kind], &snapshot->tables[kind], 0, 0);
    pln_tensor_free(snapshot->hidden);
    free(snapshot);
}

static void drop(pln_sequence *sequence, size_t index) {
    release(sequence->context, sequence->snapshots[index]);
    for (sequence->snapshot_count--; index < sequence->snapshot_count; index++)
        sequence->snapshots[index] = sequence->snapshots[index + 1];
}

static size_t latest_position(const pln_sequence *sequence) {
    size_t count = sequence->snapshot_count;
    return count ? sequence->snapshots[count - 1]->position : 0;
}

bool pln_snapshots_drop_after(pln_sequence *sequence, size_t position) {
    bool any = latest_position(sequence) > position;
    while (latest_position(sequence) > position)
        drop(sequence, sequence->snapshot_count - 1);
    return any;
}

void pln_snapshots_share(pln_sequence *fork, const pln_sequence *source) {
    fork->snapshot_count = source->snapshot_count;
    for (size_t i = 0; i < source->snapshot_count; i++) {
        fork->snapshots[i] = source->snapshots[i];
        fork->snapshots[i]->owners++;
    }
}

/* Drops the snapshot that leaves the smallest gap for its distance from `position`, so they thin
 * out with age. The latest bookmark stays: a conversation's next turn will need it. */
static bool drop_least_useful(pln_sequence *sequence, size_t position, bool at_bookmark) {
    pln_snapshot *const *all = sequence->snapshots;
    size_t count = sequence->snapshot_count, worst = count;
    double least = 0;
    bool later_bookmark = at_bookmark;
    for (size_t i = count; i-- > 0;) {
        bool is_kept = all[i]->at_bookmark && !later_bookmark;
        later_bookmark |= all[i]->at_bookmark;
        size_t gap =
            (i + 1 < count ? all[i + 1]->position : position) - (i ? all[i - 1]->position : 0);
        double use = (double)gap / (double)(position - all[i]->position);
        if (!is_kept && (worst == count || use < least)) {
            worst = i;
            least = use;
        }
    }
    if (worst < count)
        drop(sequence, worst);
    return worst < count;
}

/* Caches never shrink, so near a memory limit snapshots must not take what tokens will need. */
static size_t allowance(const pln_context *context) {
    uint64_t limit = context->options.memory_limit;
    bool is_tight = limit && pln_context_used_bytes(context) > limit / 2;
    return is_tight && context->options.snapshots ? 1 : (size_t)context->options.snapshots;
}

static pln_tensor *copy_hidden(const pln_sequence *sequence) {
    pln_tensor *copy = NULL;
    if (pln_tensor_new(sequence->context->model->device, PLN_F32,
                       pln_tensor_shape(sequence->hidden), NULL, &copy) == PLN_OK &&
        pln_tensor_copy(copy, 0, sequence->hidden, 0, pln_tensor_bytes(copy)) == PLN_OK)
        return copy;
    pln_tensor_free(copy);
    return NULL;
}

void pln_snapshot_if_due(pln_sequence *sequence, size_t position) {
    pln_context *context = sequence->context;
    bool at_bookmark = position == sequence->bookmark;
    if (context->options.snapshots == 0 ||
        position < latest_position(sequence) + (at_bookmark ? 1 : INTERVAL))
        return;
    while (sequence->snapshot_count >= allowance(context))
        if (!drop_least_useful(sequence, position, at_bookmark))
            return;
    size_t entries = 1 + sequence->tables[PLN_LAYER_SLIDING].end;
    pln_snapshot *made = calloc(1, sizeof *made + entries * sizeof *made->pages);
    if (!made)
        return;
    made->owners = 1;
    made->position = position;
    made->at_bookmark = at_bookmark;
    made->hidden = sequence->hidden_length == position ? copy_hidden(sequence) : NULL;
    made->tables[PLN_LAYER_RECURRENT].pages = made->pages;
    made->tables[PLN_LAYER_SLIDING].pages = made->pages + 1;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_share(&context->pools[kind], &made->tables[kind], &sequence->tables[kind],
                        pln_table_end(kind, position));
    sequence->snapshots[sequence->snapshot_count++] = made;
}

/* Whether tables that stand at position `now` can carry on from `position`, which is no later. */
static bool can_resume(const pln_context *context, const pln_page_table *tables, size_t now,
                       size_t position) {
    size_t first_held = tables[PLN_LAYER_SLIDING].first * PLN_PAGE_TOKENS;
    if (first_held &&
        position + 1 <
            first_held + (size_t)context->model->network.caches[PLN_LAYER_SLIDING].window)
        return false;
    return !pln_context_is_recurrent(context) || position == now;
}

/* Returns the position reached, which is 0 if no snapshot serves. */
static size_t restore_nearest(pln_sequence *sequence, size_t wanted) {
    pln_context *context = sequence->context;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_keep(&context->pools[kind], &sequence->tables[kind], 0, 0);
    for (size_t i = sequence->snapshot_count; i-- > 0;) {
        const pln_snapshot *snapshot = sequence->snapshots[i];
        size_t position = snapshot->position < wanted ? snapshot->position : wanted;
        if (!can_resume(context, snapshot->tables, snapshot->position, position))
            continue;
        for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
            pln_table_share(&context->pools[kind], &sequence->tables[kind], &snapshot->tables[kind],
                            SIZE_MAX);
        if (snapshot->hidden && snapshot->position == position)
            sequence->hidden_length = pln_tensor_copy(sequence->hidden, 0, snapshot->hidden, 0,
                                                      pln_tensor_bytes(snapshot->hidden))
                                          ? 0
                                          : position;
        return position;
    }
    return 0;
}

void pln_sequence_go_back(pln_sequence *sequence, size_t position) {
    pln_context *context = sequence->context;
    if (position > sequence->cached)
        position = sequence->cached;
    if (!can_resume(context, sequence->tables, sequence->submitted, position))
        sequence->bookmark = position = restore_nearest(sequence, position);
    sequence->cached = sequence->submitted = position;
    pln_snapshots_drop_after(sequence, position);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_table_keep(&context->pools[kind], &sequence->tables[kind], 0,
                       pln_table_end(kind, position));
}
