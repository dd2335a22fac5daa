/* A weight and its bias: the linears and layer norms that the encoders are made of. */
#ifndef PLANISH_MODELS_AFFINE_H
#define PLANISH_MODELS_AFFINE_H

#include <planish/ops.h>

#include "models/config.h"
#include "models/weights.h"

typedef struct pln_affine {
    pln_tensor *weight, *bias;
    const pln_input_order *order; /* in which a linear takes its input; or NULL */
} pln_affine;

/* Lists `parent`.`name`'s weight, and its bias, which has the weight's first size. */
void pln_want_affine(pln_weight_list *list, const char *parent, const char *name, pln_shape shape,
                     pln_affine *affine);

pln_value pln_affine_linear(pln_graph *g, pln_value x, pln_affine affine);
pln_value pln_affine_norm(pln_graph *g, pln_value x, pln_affine affine, float eps);

typedef pln_value (*pln_activation)(pln_graph *g, pln_value x);

/* The op that the config's hidden_act names. */
pln_activation pln_config_activation(pln_config config, const char *fallback);

#endif
