/* The two halves of a collective op, for back ends to use. The ranks' inputs are first gathered,
 * one after another, and then put together into the output. */
#ifndef PLANISH_OPS_COLLECTIVE_H
#define PLANISH_OPS_COLLECTIVE_H

#include "groups/group.h"

/* Whether what is gathered is the output already, so that there is no second half. */
bool pln_gathers_in_place(const pln_call *call);

/* The call's exchange, but for `own` and `all`. */
void pln_collective_describe(const pln_call *call, pln_exchange *exchange);

/* On the host. If the group fails, the output is zeros. */
void pln_collective_gather(const pln_call *call, void *scratch);
void pln_collective_finish_row(const pln_call *call, const void *scratch, int64_t row);

#endif
