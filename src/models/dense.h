/* The dense decoder that Llama and its descendants share: pre-norm layers of grouped attention and
 * a gated MLP. A family reads its own settings around these. */
#ifndef PLANISH_MODELS_DENSE_H
#define PLANISH_MODELS_DENSE_H

#include "models/network.h"

/* What a family assumes when its config is silent. */
typedef struct pln_dense_defaults {
    int context_length;
    int head_size; /* 0 for the hidden size over the heads */
    double rope_theta;
} pln_dense_defaults;

/* Reads the sizes and RoPE, and makes the layers. After an error there are none. */
void pln_dense_configure(pln_network *network, pln_config config, pln_dense_defaults defaults);

/* Gives sliding_window to the layers that layer_types names, or without that list to the layers
 * from `first_sliding` on. */
void pln_dense_configure_windows(pln_network *network, pln_config config, int first_sliding);

void pln_dense_list_weights(pln_network *network);
pln_value pln_dense_body(const pln_pass *pass, pln_value tokens);
pln_value pln_dense_head(const pln_pass *pass, pln_value hidden);

#define PLN_DENSE_FAMILY(model_type, configure)                                                    \
    { model_type, configure, pln_dense_list_weights, pln_dense_body, pln_dense_head }

#endif
