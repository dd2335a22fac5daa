/* LoRA adapters, as PEFT and mlx-lm save them. An adapted linear adds B A x, times a scale, to its
 * product. The weight itself stays as it is, so it may be quantised. */
#ifndef PLANISH_MODELS_ADAPTER_H
#define PLANISH_MODELS_ADAPTER_H

#include "models/network.h"

/* Reads the adapter in a folder, and lists its matrices among a planned network's weights. Whatever
 * in the folder would change a result, but not be applied, is refused. */
pln_status pln_network_adapt(pln_network *network, const char *folder);

/* The same for adapters that rows choose by their index. At each linear they are padded with
 * zeros to the largest rank there. */
pln_status pln_network_stack_adapters(pln_network *network, const pln_named_adapter *adapters,
                                      size_t count);

#endif
