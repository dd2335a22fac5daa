#include "engine/cache/kv.h"

#include "common/arithmetic.h"
#include "support/bytes.h"
#include "support/try.h"

#include <stdlib.h>

void pln_kv_free(pln_kv *kv) {
    pln_kv_go_back(kv, 0);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        free(kv->tables[kind].pages);
    pln_tensor_free(kv->hidden);
}

pln_status pln_kv_reserve(pln_kv *kv, size_t tokens) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        if (!kv->store->pools[kind].cache)
            continue;
        pln_page_table *table = &kv->tables[kind];
        int32_t *pages = realloc(table->pages, (pln_table_end(kind, tokens) + 1) * sizeof *pages);
        if (!pages)
            return pln_out_of_memory();
        table->pages = pages;
    }
    return PLN_OK;
}

pln_status pln_kv_share(pln_kv *kv, const pln_kv *source) {
    PLN_TRY(pln_tensor_copy(kv->hidden, 0, source->hidden, 0, pln_tensor_bytes(source->hidden)));
    kv->hidden_length = source->hidden_length;
    kv->length = source->length;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_table_share(&kv->store->pools[kind], &kv->tables[kind], &source->tables[kind],
                        pln_table_end(kind, source->length));
    pln_snapshots_share(&kv->snapshots, &source->snapshots);
    return PLN_OK;
}

void pln_kv_slide(pln_kv *kv) {
    size_t kept = kv->store->window + PLN_WINDOW_SLACK;
    if (kv->length > kept)
        pln_table_keep(&kv->store->pools[PLN_LAYER_SLIDING], &kv->tables[PLN_LAYER_SLIDING],
                       (kv->length - kept) / PLN_PAGE_TOKENS, SIZE_MAX);
}

static pln_status claim_kind(pln_kv *kv, pln_layer_kind kind, size_t end) {
    if (!kv->store->pools[kind].cache)
        return PLN_OK;
    return pln_store_claim(kv->store, kind, &kv->tables[kind],
                           pln_table_end(kind, kv->length + 1) - 1, pln_table_end(kind, end));
}

static pln_status claim_all(pln_kv *kv, size_t end) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        PLN_TRY(claim_kind(kv, kind, end));
    return PLN_OK;
}

/* Without the memory for a snapshot, it goes without. */
static void snapshot_if_due(pln_kv *kv) {
    if (!pln_snapshots_make_way(&kv->snapshots, kv->store, kv->length))
        return;
    const pln_tensor *hidden = kv->hidden_length == kv->length ? kv->hidden : NULL;
    pln_snapshots_add(&kv->snapshots, pln_snapshot_new(kv->store, kv->tables, kv->length, hidden));
}

pln_status pln_kv_claim(pln_kv *kv, size_t end) {
    pln_kv_slide(kv);
    snapshot_if_due(kv);
    pln_status status = claim_all(kv, end);
    if (status && pln_snapshots_drop_after(&kv->snapshots, kv->store, 0))
        status = claim_all(kv, end);
    return status;
}

pln_status pln_kv_claim_ahead(pln_kv *kv, size_t end, size_t spare) {
    pln_store *store = kv->store;
    size_t held = kv->tables[PLN_LAYER_FULL].end, needed = pln_pages_for(end);
    if (spare && store->pools[PLN_LAYER_SLIDING].cache) {
        size_t window = pln_pages_for(store->window + PLN_WINDOW_SLACK + store->chunk);
        PLN_TRY(pln_store_reserve(store, PLN_LAYER_SLIDING,
                                  pln_min(pln_pages_for(end - kv->length), window) + spare));
    }
    if (!store->pools[PLN_LAYER_FULL].cache || needed <= held)
        return PLN_OK;
    PLN_TRY(pln_store_reserve(store, PLN_LAYER_FULL, needed - held + spare));
    return claim_kind(kv, PLN_LAYER_FULL, end);
}

pln_status pln_kv_claim_guesses(pln_kv *kv, size_t end) {
    return claim_kind(kv, PLN_LAYER_FULL, end);
}

/* Whether tables that stand at position `now` can carry on from `position`, which is no later. */
static bool can_resume(const pln_store *store, const pln_page_table *tables, size_t now,
                       size_t position) {
    size_t first_held = tables[PLN_LAYER_SLIDING].first * PLN_PAGE_TOKENS;
    if (first_held && position + 1 < first_held + store->window)
        return false;
    return !pln_store_is_recurrent(store) || position == now;
}

/* Takes a snapshot's pages if it serves `wanted` or an earlier position. */
static bool restore(pln_kv *kv, const pln_snapshot *snapshot, size_t wanted) {
    size_t position = pln_min(snapshot->position, wanted);
    if (!can_resume(kv->store, snapshot->tables, snapshot->position, position))
        return false;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_share(&kv->store->pools[kind], &kv->tables[kind], &snapshot->tables[kind],
                        SIZE_MAX);
    if (snapshot->hidden && snapshot->position == position) {
        size_t size = pln_tensor_bytes(kv->hidden);
        kv->hidden_length =
            pln_tensor_copy(kv->hidden, 0, snapshot->hidden, 0, size) ? 0 : position;
    }
    kv->length = position;
    return true;
}

static void restore_nearest(pln_kv *kv, size_t wanted) {
    kv->length = 0;
    for (int kind = PLN_LAYER_SLIDING; kind < PLN_LAYER_KINDS; kind++)
        pln_table_keep(&kv->store->pools[kind], &kv->tables[kind], 0, 0);
    if (kv->undo && restore(kv, kv->undo, wanted))
        return;
    for (size_t i = kv->snapshots.count; i-- > 0;)
        if (restore(kv, kv->snapshots.kept[i], wanted))
            break;
    kv->snapshots.bookmark = kv->length;
}

void pln_kv_go_back(pln_kv *kv, size_t position) {
    position = pln_min(position, kv->length);
    /* Right guesses keep their pages while they run again, for a multi-token head reads them. */
    size_t checked = kv->undo && kv->undo->position <= position ? position : 0;
    if (can_resume(kv->store, kv->tables, kv->length, position))
        kv->length = position;
    else
        restore_nearest(kv, position);
    pln_snapshot_release(kv->store, kv->undo);
    kv->undo = NULL;
    pln_snapshots_drop_after(&kv->snapshots, kv->store, kv->length);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_table_keep(
            &kv->store->pools[kind], &kv->tables[kind], 0,
            pln_table_end(kind, pln_max(kv->length, kind == PLN_LAYER_FULL ? checked : 0)));
}

pln_status pln_kv_claim_drafts(pln_kv *kv, size_t end) {
    pln_snapshot_release(kv->store, kv->undo);
    kv->undo = NULL;
    if (pln_store_is_recurrent(kv->store) &&
        !(kv->undo = pln_snapshot_new(kv->store, kv->tables, kv->length, NULL)))
        return pln_out_of_memory();
    pln_status status = claim_all(kv, end);
    if (status) {
        pln_snapshot_release(kv->store, kv->undo);
        kv->undo = NULL;
    }
    return status;
}
