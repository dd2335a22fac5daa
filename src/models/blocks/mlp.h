/* A gated MLP, and a mixture of experts: a router picks a few of many such MLPs for each token. */
#ifndef PLANISH_MODELS_MLP_H
#define PLANISH_MODELS_MLP_H

#include "models/blocks/linear.h"

typedef struct pln_mlp {
    pln_projection gate, up, down;
} pln_mlp;

/* Sets PLN_MLP, the width, to a number that the family has worked out or to intermediate_size. */
void pln_set_mlp_size(pln_planner *p, int size);
void pln_read_mlp_size(pln_planner *p);

/* down(silu(gate(x)) * up(x)), and the same with GELU in its tanh form. */
pln_value pln_swiglu(const pln_pass *pass, pln_value x, const pln_mlp *mlp);
pln_value pln_geglu(const pln_pass *pass, pln_value x, const pln_mlp *mlp);

typedef struct pln_experts {
    pln_projection router;
    pln_mlp stacks;
} pln_experts;

/* Stacks take MLX's names, as Hugging Face has none for gate and up apart. */
extern const pln_weight_spec PLN_EXPERT_WEIGHTS[];

/* Sets PLN_EXPERTS, from `key` or its alias num_local_experts, and PLN_EXPERT. Gives the number
 * that each token uses. */
int pln_read_experts(pln_planner *p, const char *key);

/* pln_want_table, for a table with stacks of which a step reads `used` matrices. */
void pln_want_experts(pln_planner *p, int layer, int used, const pln_weight_spec *table,
                      void *into);

/* The `used` experts with the largest shares of the router's softmax, summed by those shares. */
pln_value pln_mix_experts(const pln_pass *pass, pln_value x, const pln_experts *experts, int used,
                          bool renormalize);

#endif
