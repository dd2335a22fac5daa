/* Sharing a model out among ranks by its layers. */
#ifndef PLANISH_MODELS_LAYER_RUNS_H
#define PLANISH_MODELS_LAYER_RUNS_H

#include "models/blocks/plan.h"

/* Narrows a network that has been planned whole to its rank's run of layers, which may be empty. */
void pln_keep_own_layers(const pln_planner *p);

#endif
