#include "models/blocks/own.h"

static int ranks_of(const pln_planner *p) {
    return p->network->share.by_layers ? 1 : p->network->share.ranks;
}

static pln_row_range part_of(const pln_planner *p, pln_cut cut) {
    return pln_cut_part(cut, p->network->share.rank, ranks_of(p));
}

static pln_cut cut_heads(const pln_planner *p, int size) {
    return pln_cut_heads(size, p->sizes[PLN_HEADS], p->sizes[PLN_KV_HEADS], ranks_of(p));
}

/* A norm may span the heads of one key head, so those stay together. */
static pln_cut cut_key_heads_of_state(const pln_planner *p, int size) {
    int key_heads = p->recurrent.key_heads;
    return pln_cut_heads(size, key_heads, key_heads, ranks_of(p));
}

/* Without heads, the axis is the channels a whole number of times. */
static pln_cut cut_states(const pln_planner *p, int size) {
    const pln_recurrence *r = &p->recurrent;
    int stretch = !r->state.heads ? r->state.channels
                  : r->tiled      ? size / r->state.heads * r->key_heads
                                  : size;
    pln_cut cut =
        r->state.heads ? cut_key_heads_of_state(p, stretch) : pln_cut_rows(stretch, ranks_of(p));
    if (cut.size)
        cut.tiles = size / cut.size;
    return cut;
}

static pln_cut cut_for(const pln_planner *p, pln_weight_split split, int size) {
    switch (split) {
    case PLN_REPEATED:
        return (pln_cut){0};
    case PLN_BY_HEADS:
        return cut_heads(p, size);
    case PLN_BY_STATES:
        return cut_states(p, size);
    case PLN_BY_EXPERTS:
        return pln_cut_heads(size, size, size, ranks_of(p));
    default:
        return pln_cut_rows(size, ranks_of(p));
    }
}

static struct pln_row_piece piece_of(const pln_planner *p, pln_cut cut, int offset) {
    if (!cut.size)
        return (struct pln_row_piece){0};
    pln_row_range part = part_of(p, cut);
    return (struct pln_row_piece){{offset + part.first, part.count, cut.size}, cut.tiles};
}

static pln_own_rows take_key_heads(pln_planner *p, int size) {
    pln_cut queries = cut_heads(p, p->sizes[PLN_HEADS]);
    if (!queries.size)
        return (pln_own_rows){0};
    pln_row_range heads = pln_cut_groups(queries, p->network->share.rank, ranks_of(p));
    p->network->caches[p->attention_kind].layout.heads = (int)heads.count;
    int64_t head = size / queries.groups;
    return (pln_own_rows){{{{heads.first * head, heads.count * head, size}, 1}}};
}

static pln_own_rows own_channels(const pln_planner *p, bool values_first) {
    const pln_recurrence *r = &p->recurrent;
    int keys = r->key_heads * r->state.key_size, values = r->state.heads * r->state.value_size;
    pln_cut of_keys = cut_key_heads_of_state(p, keys), of_values = cut_states(p, values);
    of_keys.tiles *= 2;
    if (values_first)
        return (pln_own_rows){{piece_of(p, of_values, 0), piece_of(p, of_keys, values)}};
    return (pln_own_rows){{piece_of(p, of_keys, 0), piece_of(p, of_values, 2 * keys)}};
}

static void narrow_state(pln_planner *p) {
    const pln_recurrence *whole = &p->recurrent;
    pln_cache_plan *cache = &p->network->caches[PLN_LAYER_RECURRENT];
    int heads = whole->state.heads;
    pln_cut cut =
        heads ? cut_key_heads_of_state(p, whole->key_heads) : cut_states(p, whole->state.channels);
    if (!cut.size)
        return;
    int own = (int)part_of(p, cut).count;
    cache->key_heads = heads ? own : 0;
    cache->state.heads = heads / cut.size * own;
    cache->state.channels = whole->state.channels / cut.size * own;
}

/* i32 [size]: each row's number among the rank's own, or `other`. */
static void want_numbers(pln_planner *p, pln_cut cut, int32_t other, pln_tensor **slot) {
    pln_row_range own = part_of(p, cut);
    int32_t *numbers =
        pln_want_computed(&p->network->weights, PLN_I32, PLN_SHAPE(cut.size), NULL, slot);
    for (int32_t i = 0; numbers && i < cut.size; i++)
        numbers[i] = i >= own.first && i < own.first + own.count ? i - (int32_t)own.first : other;
}

static bool is_listed(const pln_weight_list *list, pln_tensor **slot) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].slot == slot)
            return true;
    return false;
}

static void want_token_tables(pln_planner *p, pln_cut cut) {
    pln_network *network = p->network;
    if (is_listed(&network->weights, &network->token_numbers))
        return;
    want_numbers(p, cut, 0, &network->token_numbers);
    pln_row_range own = part_of(p, cut);
    float *flags = pln_want_computed(&network->weights, PLN_F32, PLN_SHAPE(cut.size, 1), NULL,
                                     &network->token_is_own);
    for (int64_t i = 0; flags && i < own.count; i++)
        flags[own.first + i] = 1;
}

pln_own_rows pln_take_own_rows(pln_planner *p, const pln_weight_spec *row) {
    int size = p->sizes[row->shape[0]];
    if (row->split == PLN_BY_KEY_HEADS)
        return take_key_heads(p, size);
    if (row->split == PLN_BY_KKV || row->split == PLN_BY_VKK)
        return own_channels(p, row->split == PLN_BY_VKK);
    if (row->split == PLN_BY_STATES)
        narrow_state(p);
    pln_cut cut = cut_for(p, row->split, size);
    pln_network *network = p->network;
    if (cut.size && row->shape[0] == PLN_VOCABULARY)
        want_token_tables(p, cut);
    if (cut.size && row->split == PLN_BY_EXPERTS &&
        !is_listed(&network->weights, &network->expert_numbers))
        want_numbers(p, cut, -1, &network->expert_numbers);
    return (pln_own_rows){{piece_of(p, cut, 0)}};
}

void pln_plan_gathering(const pln_planner *p, const pln_weight_spec *row,
                        pln_projection *projection) {
    if (row->split < PLN_GATHERED)
        return;
    pln_weight_split before = row->split == PLN_AFTER_ROWS     ? PLN_BY_ROWS
                              : row->split == PLN_AFTER_HEADS  ? PLN_BY_HEADS
                              : row->split == PLN_AFTER_STATES ? PLN_BY_STATES
                                                               : PLN_REPEATED;
    projection->inputs = cut_for(p, before, p->sizes[row->shape[1]]);
    projection->outputs = cut_for(p, PLN_BY_ROWS, p->sizes[row->shape[0]]);
}

int pln_own_heads(const pln_planner *p) {
    pln_cut cut = cut_heads(p, p->sizes[PLN_HEADS]);
    return cut.size ? (int)part_of(p, cut).count : p->sizes[PLN_HEADS];
}
