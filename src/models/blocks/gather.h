/* What ranks hand to each other in a pass. With one rank, none of this records anything. */
#ifndef PLANISH_MODELS_GATHER_H
#define PLANISH_MODELS_GATHER_H

#include "models/blocks/split.h"
#include "models/network.h"

/* By tensors: x is the rank's part of [rows, size], and the result is all of it. */
pln_value pln_gather_parts(const pln_pass *pass, pln_value x, pln_cut cut);

/* By layers, the stream goes round the ranks and back to the first, which holds the model's two
 * ends. So a tied embedding is held once, and tokens and logits stay where they are needed. */
static inline bool pln_holds_ends(const pln_network *network) {
    return !network->share.by_layers || network->share.rank == 0;
}

/* Stands in for what another rank computes: f32 [rows of `like`, width]. */
pln_value pln_zero_rows(const pln_pass *pass, pln_value like, int64_t width);

/* What the rank with the ends has for x. */
pln_value pln_from_ends(const pln_pass *pass, pln_value x);

/* Replaces the embedded tokens in *x by the stream as it reaches the rank's first layer, and gives
 * that layer's number. */
int pln_enter_layers(const pln_pass *pass, pln_value *x);

/* Hands the stream on, and gives it as it leaves the model's last layer. */
pln_value pln_leave_layers(const pln_pass *pass, pln_value x);

#endif
