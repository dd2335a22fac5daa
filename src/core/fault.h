/* What a kernel records on meeting bad data. Device code includes this file too. */
#ifndef PLANISH_CORE_FAULT_H
#define PLANISH_CORE_FAULT_H

#include <stdint.h>

typedef enum pln_fault_kind {
    PLN_FAULT_NONE,
    PLN_FAULT_EMBED_ID,
    PLN_FAULT_GATHER_INDEX,
    PLN_FAULT_SCATTER_INDEX,
    PLN_FAULT_ROPE_AXIS,
    PLN_FAULT_SEQUENCE,
    PLN_FAULT_POSITION,
    PLN_FAULT_PAGE,
    PLN_FAULT_SLOT,
    PLN_FAULT_EXPERT,
    PLN_FAULT_LOGITS, /* `value` is the row */
    PLN_FAULT_LIST,   /* `value` is the row, and `limit` which of its lists */
    PLN_FAULT_CUSTOM, /* `value` is what the kernel returned, and `limit` its registry number */
} pln_fault_kind;

/* A run goes on after a fault, touching no memory out of range. The first fault is kept. */
typedef struct pln_fault {
    int32_t kind;
    int32_t value; /* the offending index */
    int64_t limit; /* what it had to stay below */
} pln_fault;

#endif
