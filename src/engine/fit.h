/* Fitting a model to its device: what a context will take, and whether experts must make way. */
#ifndef PLANISH_ENGINE_FIT_H
#define PLANISH_ENGINE_FIT_H

#include "models/network.h"

/* Fills in what one full context of the network takes. */
pln_status pln_estimate_context(const pln_network *network, const pln_context_options *options,
                                pln_memory_estimate *estimate);

/* Plans experts into host memory if the device lacks room for the weights, `other_bytes` more and a
 * context. `sharers` ranks use the device's memory. */
pln_status pln_fit_network(pln_network *network, uint64_t other_bytes, int sharers,
                           const pln_context_options *context);

#endif
