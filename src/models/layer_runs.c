#include "models/layer_runs.h"

#include "common/arithmetic.h"

#include <math.h>

/* bytes[i] is what the ends and the first i layers take. It goes by the files, on which ranks agree
 * whatever their devices. */
static void add_up_layers(const pln_network *network, double *bytes) {
    const pln_weight_list *list = &network->weights;
    for (const pln_wanted_weight *item = list->items; item < list->items + list->count; item++) {
        if (item->made)
            continue;
        int64_t rows = item->info->shape.dims[0];
        bytes[item->layer + 1] += (double)item->info->file_bytes / (double)rows *
                                  (double)pln_count_runs(item->runs, rows);
    }
    for (int i = 0; i < network->layer_count; i++)
        bytes[i + 1] += bytes[i];
}

static double fraction_before(const pln_share *share, int rank) {
    double before = 0, all = 0;
    for (int i = 0; i < share->ranks; i++) {
        before += i < rank ? share->portions[i] : 0;
        all += share->portions[i];
    }
    return all > 0 ? before / all : (double)rank / share->ranks;
}

/* The place, of those where the layers can be parted, that is nearest to the rank's due. */
static int first_layer_of(const pln_planner *p, const double *bytes, int rank) {
    int count = p->network->layer_count, best = 0;
    if (rank == p->network->share.ranks)
        return count;
    double due = bytes[count] * fraction_before(&p->network->share, rank);
    for (int i = 1; i <= count; i++)
        if ((i == count || !p->layers[i].stays_with_previous) &&
            fabs(bytes[i] - due) < fabs(bytes[best] - due))
            best = i;
    return best;
}

static int cached_before(const pln_planner *p, int layer, pln_layer_kind kind) {
    return layer ? p->layers[layer - 1].cached[kind] : 0;
}

/* Every rank keeps a layer of each cache that the model has, even one that it never uses, so that
 * the engine treats pages and states alike on all of them. */
static void keep_own_cache(const pln_planner *p, pln_layer_kind kind) {
    pln_network *network = p->network;
    pln_cache_plan *cache = &network->caches[kind];
    if (!cache->layers)
        return;
    int of_draft_head = cache->layers - cached_before(p, network->layer_count, kind);
    cache->first = cached_before(p, network->first_layer, kind);
    int own = cached_before(p, network->end_layer, kind) - cache->first;
    cache->layers = (int)pln_max(own + (network->share.rank ? 0 : of_draft_head), 1);
    *(kind == PLN_LAYER_RECURRENT ? &cache->state.layers : &cache->layout.layers) = cache->layers;
}

void pln_keep_own_layers(const pln_planner *p) {
    pln_network *network = p->network;
    int rank = network->share.rank;
    double bytes[PLN_MAX_LAYERS + 1] = {0};
    add_up_layers(network, bytes);
    network->first_layer = first_layer_of(p, bytes, rank);
    network->end_layer = first_layer_of(p, bytes, rank + 1);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        keep_own_cache(p, (pln_layer_kind)kind);

    pln_weight_list *list = &network->weights;
    for (pln_wanted_weight *item = list->items; item < list->items + list->count; item++) {
        bool is_own = item->layer < 0
                          ? rank == 0
                          : item->layer >= network->first_layer && item->layer < network->end_layer;
        if (!is_own && !item->made)
            pln_leave_elsewhere(list, item);
    }
}
