/* What a table's column of splits means for the rank that is being planned. */
#ifndef PLANISH_MODELS_OWN_H
#define PLANISH_MODELS_OWN_H

#include "models/blocks/plan.h"

/* The rows that the rank holds of a table's weight. This also narrows the cache that was declared
 * last, if that follows the weight, and lists what the rank needs to find its tokens or experts. */
pln_own_rows pln_take_own_rows(pln_planner *p, const pln_weight_spec *row);

/* Tells a projection what to gather. */
void pln_plan_gathering(const pln_planner *p, const pln_weight_spec *row,
                        pln_projection *projection);

/* The query heads that the rank has, where the tables go PLN_BY_HEADS. */
int pln_own_heads(const pln_planner *p);

#endif
