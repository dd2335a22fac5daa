#include "models/blocks/gather.h"

pln_value pln_gather_parts(const pln_pass *pass, pln_value x, pln_cut cut) {
    if (!cut.size)
        return x;
    pln_graph *g = pass->g;
    const pln_share *share = &pass->network->share;
    int64_t sizes[PLN_MAX_GROUP_SIZE], rows = pln_value_shape(g, x).dims[0];
    for (int rank = 0; rank < share->ranks; rank++)
        sizes[rank] = pln_cut_part(cut, rank, share->ranks).count;
    if (cut.tiles == 1)
        return pln_all_gather(g, share->group, x, sizes);
    x = pln_reshape(g, x, PLN_SHAPE(rows * cut.tiles, -1));
    return pln_reshape(g, pln_all_gather(g, share->group, x, sizes), PLN_SHAPE(rows, -1));
}

pln_value pln_zero_rows(const pln_pass *pass, pln_value like, int64_t width) {
    pln_graph *g = pass->g;
    pln_value zero = pln_constant(g, PLN_F32, PLN_SHAPE(1, 1), &(float){0});
    return pln_repeat(g, pln_repeat(g, zero, 1, width), 0, pln_value_shape(g, like).dims[0]);
}

/* Every rank takes part in each handing on, so that all record the same collectives. */
static pln_value hand_on(const pln_pass *pass, pln_value x, int first_rank, int end_rank) {
    const pln_share *share = &pass->network->share;
    for (int rank = first_rank; share->by_layers && share->ranks > 1 && rank < end_rank; rank++)
        x = pln_broadcast(pass->g, share->group, x, rank);
    return x;
}

pln_value pln_from_ends(const pln_pass *pass, pln_value x) {
    return hand_on(pass, x, 0, 1);
}

int pln_enter_layers(const pln_pass *pass, pln_value *x) {
    *x = hand_on(pass, *x, 0, pass->network->share.rank);
    return pass->network->first_layer;
}

pln_value pln_leave_layers(const pln_pass *pass, pln_value x) {
    return hand_on(pass, x, pass->network->share.rank, pass->network->share.ranks);
}
