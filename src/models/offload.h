/* Which stacks of experts stay in host memory, and the caches on the device that serve them. */
#ifndef PLANISH_MODELS_OFFLOAD_H
#define PLANISH_MODELS_OFFLOAD_H

#include "models/weights.h"

/* In bytes. */
typedef struct pln_offload_room {
    uint64_t device, host;
    uint64_t spare; /* of the device's, to leave unused if that can be done */
} pln_offload_room;

/* Plans to keep as many of the list's stacks in host memory as fit there, with the largest caches
 * that fit the device. If none do, list->host_bytes stays 0. */
pln_status pln_offload_experts(pln_weight_list *list, pln_offload_room room);

#endif
