/* Fetching the chosen experts of a stack in host memory into its cache, by the rules of
 * core/expert_slots.h. An expert linear of such a stack records this first, and then multiplies by
 * the cache's slots as it would by any stack, so it has the same bits. */
#include <stdlib.h>

#include "core/expert_cache.h"
#include "ops/define.h"

enum { MAX_CHOICES = 1 << 30 };

typedef struct fetch {
    pln_slot_request request;
    uint32_t *keys, *slot_scores, *scores;
    uint32_t uses[PLN_MAX_EXPERTS];
    int32_t places[PLN_MAX_EXPERTS]; /* the slot of each expert, or -1 */
    uint32_t ranks[PLN_MAX_SLOTS], sorted[PLN_MAX_SLOTS];
} fetch;

static pln_status infer_fetch(pln_draft *draft) {
    const pln_buffer *experts = draft->inputs[1];
    if (pln_expect_rank("experts", experts, 2, "[rows, k]") ||
        pln_expect_range("the number of choices", pln_shape_elements(&experts->shape), 1,
                         MAX_CHOICES))
        return PLN_ERROR_ARGUMENT;
    int64_t slots = draft->inputs[0]->weight->offload->slots->shape.dims[0];
    draft->outputs[0] = (pln_buffer){.dtype = PLN_I32, .shape = experts->shape};
    draft->outputs[1] = (pln_buffer){.dtype = PLN_I32, .shape = PLN_SHAPE(slots)};
    return PLN_OK;
}

static int32_t owner_of(const fetch *f, uint32_t slot) {
    uint32_t expert = f->keys[slot] - f->request.first_key;
    return expert < f->request.expert_count ? (int32_t)expert : -1;
}

/* Gives the number of experts that are chosen and not in the cache. */
static uint32_t find_places(fetch *f, const int32_t *experts, const pln_workspace *workspace) {
    uint32_t missing = 0;
    for (uint32_t expert = 0; expert < f->request.expert_count; expert++)
        f->uses[expert] = 0, f->places[expert] = -1;
    for (uint32_t i = 0; i < f->request.choices; i++) {
        if (experts[i] >= 0 &&
            pln_check_index(workspace, PLN_FAULT_EXPERT, experts[i], f->request.expert_count))
            missing += f->uses[experts[i]]++ == 0;
    }
    for (uint32_t expert = 0; expert < f->request.expert_count; expert++)
        f->scores[expert] += pln_min(f->uses[expert], f->request.rows) * f->request.gain -
                             f->scores[expert] / f->request.decay;
    for (uint32_t slot = 0; slot < f->request.slot_count; slot++) {
        int32_t owner = owner_of(f, slot);
        bool is_needed = owner >= 0 && f->uses[owner] > 0;
        uint32_t *score = &f->slot_scores[slot];
        *score = owner >= 0 ? f->scores[owner] : *score - *score / f->request.fade;
        f->ranks[slot] = is_needed ? PLN_SLOT_IN_USE : PLN_SLOT_RANK(*score, slot);
        if (is_needed)
            f->places[owner] = (int32_t)slot, missing--;
    }
    return missing;
}

static int by_rank(const void *a, const void *b) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

static void copy_expert(const pln_call *call, size_t expert, size_t slot) {
    pln_expert_copy copies[PLN_MAX_REGIONS];
    for (int i = 0, count = pln_expert_copies(call, copies); i < count; i++)
        memcpy((char *)(uintptr_t)copies[i].slots + slot * copies[i].bytes,
               (const char *)(uintptr_t)copies[i].stack + expert * copies[i].bytes,
               copies[i].bytes);
}

static void replace_lowest(fetch *f, const pln_call *call, uint32_t missing) {
    memcpy(f->sorted, f->ranks, f->request.slot_count * sizeof *f->ranks);
    qsort(f->sorted, f->request.slot_count, sizeof *f->sorted, by_rank);
    for (uint32_t slot = 0, expert = 0; slot < f->request.slot_count; slot++) {
        if (f->ranks[slot] > f->sorted[missing - 1])
            continue;
        while (f->uses[expert] == 0 || f->places[expert] >= 0)
            expert++;
        f->places[expert] = (int32_t)slot;
        f->keys[slot] = f->request.first_key + expert;
        f->slot_scores[slot] = f->scores[expert];
        copy_expert(call, expert, slot);
    }
}

static void fetch_experts(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)unit;
    fetch *f = workspace->scratch;
    const pln_slot_request request = f->request = pln_slot_request_of(call);
    uint32_t *table = (uint32_t *)(uintptr_t)request.table;
    f->keys = table + PLN_SLOT_KEYS, f->slot_scores = table + PLN_SLOT_SCORES;
    f->scores = (uint32_t *)(uintptr_t)request.scores;
    const int32_t *experts = pln_integers(call->inputs[1]);
    uint32_t missing = find_places(f, experts, workspace);
    if (missing > 0)
        replace_lowest(f, call, missing);
    *(uint64_t *)(table + PLN_SLOT_FETCHED) += missing;

    for (uint32_t slot = 0; slot < request.slot_count; slot++)
        pln_integers(call->outputs[1])[slot] = owner_of(f, slot);
    for (uint32_t i = 0; i < request.choices; i++)
        pln_integers(call->outputs[0])[i] =
            (uint32_t)experts[i] < request.expert_count ? f->places[experts[i]] : -1;
}

static size_t fetch_scratch(const pln_call *call) {
    (void)call;
    return sizeof(fetch);
}

const pln_op_info pln_fetch_ops[] = {
    {PLN_OP_FETCH_EXPERTS,
     "fetch_experts",
     {PLN_PACKED_WEIGHT("weight"), PLN_INTEGERS("experts")},
     .infer = infer_fetch,
     .units = pln_one_unit,
     .reference = fetch_experts,
     .scratch_bytes = fetch_scratch},
    {0},
};
