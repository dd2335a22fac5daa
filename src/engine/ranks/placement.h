/* How a model is divided among devices. Every rank works it out alike, from the same facts. */
#ifndef PLANISH_ENGINE_PLACEMENT_H
#define PLANISH_ENGINE_PLACEMENT_H

#include <planish/ranks.h>

#include "models/network.h"

/* What one rank tells the others of its device. */
typedef struct pln_site {
    uint64_t kind, total_bytes, free_bytes;
    uint64_t memory;     /* equal for ranks that use the same memory */
    uint64_t arithmetic; /* equal for ranks that are sure to compute the same bits */
} pln_site;

pln_status pln_site_of(pln_device *device, pln_site *site);

/* How many of the sites use the memory of that rank's. */
int pln_count_sharers(const pln_site *sites, int ranks, int rank);

/* Fills in all of a share but its rank and its group. */
pln_status pln_place(const pln_site *sites, int ranks, pln_split split, pln_share *share);

/* Fails if ranks that use the same memory have no room for all their weights' `bytes` together. */
pln_status pln_check_shared_room(const pln_site *sites, int ranks, const uint64_t *bytes);

pln_status pln_check_ranks(const pln_ranks *ranks);

#endif
