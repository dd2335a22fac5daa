/* Adapting stacks of matrices: experts, and latent attention's matrices for each head. */
#ifndef PLANISH_MODELS_ADAPTER_STACKS_H
#define PLANISH_MODELS_ADAPTER_STACKS_H

#include "models/adapter_file.h"

/* Lists a pair of stacks beside each of the network's own that any of the files changes. */
pln_status pln_adapt_stacks(pln_network *network, pln_adapter_file *files, int64_t count,
                            bool are_named);

#endif
