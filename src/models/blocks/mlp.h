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

typedef pln_value (*pln_gating)(pln_graph *g, pln_value gate, pln_value up);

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

/* The same, where the keys of that number and of an expert's width are not the usual ones. */
int pln_read_experts_under(pln_planner *p, const char *key, const char *used_key,
                           const char *size_key);

/* Routing by biased sigmoids, within groups. `usual` has the scale and the groups to assume. */
pln_route_options pln_read_sigmoid_routing(pln_planner *p, int used, pln_route_options usual);

/* pln_want_table, for a table with stacks of which a step reads `used` matrices. */
void pln_want_experts(pln_planner *p, int layer, int used, const pln_weight_spec *table,
                      void *into);

/* pln_project, by each of a row's chosen matrices of a stack. */
pln_value pln_project_each(const pln_pass *pass, pln_value x, pln_projection stack,
                           pln_value chosen);

/* The choices as the rank's stacks number them. Another rank's expert is -1, and gives zeros. */
pln_value pln_own_choices(const pln_pass *pass, pln_value chosen);

/* Sums what the choices gave, on whichever ranks, by their shares. */
pln_value pln_combine_choices(const pln_pass *pass, pln_value each, pln_value shares);

/* Each row's chosen experts, summed by their shares. */
pln_value pln_run_experts(const pln_pass *pass, pln_value x, const pln_mlp *stacks,
                          pln_gating gating, pln_value chosen, pln_value shares);

/* The `used` experts with the largest shares of the router's softmax, summed by those shares. */
pln_value pln_mix_experts(const pln_pass *pass, pln_value x, const pln_experts *experts, int used,
                          bool renormalize);

#endif
