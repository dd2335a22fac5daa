/* The insides of an expert cache, and of a stack that has moved to host memory. */
#ifndef PLANISH_CORE_EXPERT_CACHE_H
#define PLANISH_CORE_EXPERT_CACHE_H

#include "core/expert_slots.h"
#include "core/tensor.h"

enum { PLN_MAX_REGIONS = 7 };

/* A packed stack is a few regions, by rising address. Each has a part of every matrix, end to end.
 * What lies before the first or after the last depends on the encoding alone. */
typedef struct pln_region {
    size_t start, panel_bytes; /* a panel is PLN_EXPERT_ROW_MULTIPLE rows */
} pln_region;

typedef struct pln_regions {
    int count;
    pln_region at[PLN_MAX_REGIONS];
} pln_regions;

struct pln_expert_cache {
    atomic_int references;
    pln_tensor *slots; /* a stack */
    pln_tensor *table; /* see expert_slots.h */
    atomic_uint keys, stacks;
};

/* What a stack in host memory has beside its bytes. */
typedef struct pln_offload {
    pln_expert_cache *cache;            /* with a reference */
    pln_tensor *slots;                  /* a view of the cache's, with the stack's own multiplier */
    pln_tensor *scores;                 /* of its experts */
    uint32_t first_key;                 /* its expert e has this key plus e */
    void (*release)(pln_tensor *stack); /* frees all this, and the stack's host memory */
} pln_offload;

/* What copying one region of an expert takes. All three are multiples of 16. */
typedef struct pln_expert_copy {
    pln_address stack, slots;
    size_t bytes;
} pln_expert_copy;

/* For PLN_OP_FETCH_EXPERTS, as a back end runs it. The second gives the number of copies. */
pln_slot_request pln_slot_request_of(const pln_call *call);
int pln_expert_copies(const pln_call *call, pln_expert_copy copies[PLN_MAX_REGIONS]);

#endif
