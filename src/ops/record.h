/* Recording an op: what the public builders share. */
#ifndef PLANISH_OPS_RECORD_H
#define PLANISH_OPS_RECORD_H

#include "ops/graph.h"
#include "ops/table.h"

/* What a builder was given. */
typedef struct pln_op_request {
    pln_value inputs[PLN_MAX_INPUTS];
    pln_params params;
    int64_t count;     /* see pln_draft */
    pln_buffer output; /* likewise */
    const void *reserved;
    size_t reserved_bytes;
    const uint64_t *rows_reserved; /* the tail of a pln_rows or a pln_slot_rows */
    size_t rows_reserved_bytes;
} pln_op_request;

static inline bool pln_graph_is_sound(const pln_graph *g) {
    return g && g->status == PLN_OK;
}

/* Makes the calling thread's latest failure the graph's error, and returns PLN_NONE. */
pln_value pln_graph_fail(pln_graph *g, const char *call, pln_status status);

/* Checks the request and appends its node. The result is the op's first output, if it has one. */
pln_value pln_record(pln_graph *g, const pln_op_info *info, const pln_op_request *request);

static inline pln_value pln_second_output(pln_value first) {
    return first.index ? (pln_value){first.graph, first.index + 1} : PLN_NONE;
}

#endif
