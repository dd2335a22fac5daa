/* PEFT saves a copy of the model's head beside a pair for it, and loads the copy over the model's
 * own. Here the model's is used, which gives the same result only if the two are equal. */
#ifndef PLANISH_MODELS_ADAPTER_HEAD_H
#define PLANISH_MODELS_ADAPTER_HEAD_H

#include "models/network.h"

#define PLN_SAVED_HEAD "lm_head.base_layer.weight"

/* Fails if an adapter that the network has taken holds a copy that differs. This reads the model's
 * weights, so it is no part of a plan, which may have only their headers. */
pln_status pln_check_saved_head(const pln_network *network, const char *folder);

#endif
