/* Layers differ in how few of their experts do most of the work, so the stacks of one shape and
 * encoding share caches, and compete for their slots. */
#include "models/offload.h"

#include "common/arithmetic.h"
#include "common/encodings.h"
#include "support/bytes.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SLOTS = 1024, WHOLE = 256 }; /* a share of the experts is so many 256ths */

/* A Vulkan device need not allocate more at once. */
static const uint64_t largest_cache_bytes = 1 << 30;

/* The stacks that one cache could serve. */
typedef struct kind {
    const pln_wanted_weight *like;
    int64_t stacks, seen;
    int64_t first_cache, caches;
} kind;

typedef struct plan {
    pln_weight_list *list;
    kind *kinds;
    size_t kind_count;
    size_t *kind_of; /* for each item, one more than its kind; or 0 if it stays on the device */
    uint64_t host_bytes;
} plan;

static bool are_alike(const pln_wanted_weight *a, const pln_wanted_weight *b) {
    return memcmp(a->shape.dims, b->shape.dims, 3 * sizeof *a->shape.dims) == 0 &&
           pln_encodings_pack_alike(&a->info->encoding, &b->info->encoding);
}

static void sort_into_kinds(plan *p, uint64_t host_room) {
    for (size_t i = 0; i < p->list->count; i++) {
        const pln_wanted_weight *item = &p->list->items[i];
        if (!item->is_experts || item->elsewhere || item->device_bytes > host_room - p->host_bytes)
            continue;
        size_t k = 0;
        while (k < p->kind_count && !are_alike(p->kinds[k].like, item))
            k++;
        if (k == p->kind_count)
            p->kinds[p->kind_count++].like = item;
        p->kinds[k].stacks++;
        p->kind_of[i] = k + 1;
        p->host_bytes += item->device_bytes;
    }
}

static uint64_t slot_bytes(const kind *k) {
    return (uint64_t)pln_ceil_div((int64_t)k->like->device_bytes, k->like->shape.dims[0]);
}

/* As few as stay within the limits. A prompt may choose every expert of a stack, so none is smaller
 * than that, and none is made only to be so small. */
static int64_t count_caches(const kind *k, int share) {
    int64_t experts = k->like->shape.dims[0], slots = k->stacks * experts * share / WHOLE;
    int64_t most = pln_min((int64_t)(largest_cache_bytes / slot_bytes(k)), MAX_SLOTS);
    return pln_max(pln_min(pln_ceil_div(slots, pln_max(most, 1)), slots / experts), 1);
}

/* Stacks are dealt round the caches. */
static int64_t count_slots(const kind *k, int share, int64_t cache) {
    int64_t experts = k->like->shape.dims[0];
    int64_t stacks = pln_ceil_div(k->stacks - cache, count_caches(k, share));
    return pln_min(pln_max(stacks * experts * share / WHOLE, experts), MAX_SLOTS);
}

static uint64_t cache_bytes(const plan *p, int share) {
    uint64_t bytes = 0;
    for (const kind *k = p->kinds; k < p->kinds + p->kind_count; k++) {
        for (int64_t cache = 0; cache < count_caches(k, share); cache++)
            bytes += (uint64_t)count_slots(k, share, cache) * slot_bytes(k);
    }
    return bytes;
}

static pln_status adopt(plan *p, int share) {
    pln_weight_list *list = p->list;
    list->caches = calloc(list->count, sizeof *list->caches);
    if (!list->caches)
        return pln_out_of_memory();
    for (kind *k = p->kinds; k < p->kinds + p->kind_count; k++) {
        k->first_cache = (int64_t)list->cache_count;
        k->caches = count_caches(k, share);
        for (int64_t cache = 0; cache < k->caches; cache++)
            list->caches[list->cache_count++].slots = count_slots(k, share, cache);
    }
    for (size_t i = 0; i < list->count; i++) {
        kind *k = p->kind_of[i] ? &p->kinds[p->kind_of[i] - 1] : NULL;
        if (k)
            list->items[i].cache = &list->caches[k->first_cache + k->seen++ % k->caches];
    }
    list->host_bytes = p->host_bytes;
    list->cache_bytes = cache_bytes(p, share);
    return PLN_OK;
}

/* The smallest caches are the last resort, whatever they leave spare. Only what loading needs is
 * then kept: a stack is packed on the device before it moves. */
static pln_status choose_share(plan *p, pln_offload_room room) {
    uint64_t others = p->list->device_bytes - p->host_bytes, loading = 0;
    for (size_t k = 0; k < p->kind_count; k++)
        loading = pln_max(loading, p->kinds[k].like->device_bytes);
    for (int share = WHOLE; share >= 0; share--) {
        uint64_t bytes = cache_bytes(p, share);
        uint64_t spare = share ? pln_max(room.spare, loading) : loading;
        if (bytes < p->host_bytes && others + bytes + spare <= room.device)
            return adopt(p, share);
    }
    if (cache_bytes(p, 0) + loading < p->host_bytes)
        p->list->least_bytes = others + cache_bytes(p, 0) + loading;
    return PLN_OK;
}

pln_status pln_offload_experts(pln_weight_list *list, pln_offload_room room) {
    plan p = {list, calloc(list->count, sizeof *p.kinds),
              .kind_of = calloc(list->count, sizeof *p.kind_of)};
    pln_status status = PLN_ERROR_MEMORY;
    if (p.kinds && p.kind_of) {
        sort_into_kinds(&p, room.host);
        status = choose_share(&p, room);
    } else {
        pln_out_of_memory();
    }
    free(p.kinds);
    free(p.kind_of);
    return status;
}
