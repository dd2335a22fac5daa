/* A graph as it was recorded. Every node has passed its op's checks. */
#ifndef PLANISH_OPS_GRAPH_H
#define PLANISH_OPS_GRAPH_H

#include "core/ordered.h"
#include "core/tensor.h"

/* An index into a graph's values. Entry 0 is unused, and stands for none. */
typedef uint32_t pln_value_id;

typedef struct pln_graph_value {
    pln_buffer buffer; /* dtype, shape and weight; no address */
    uint32_t node;     /* the node that makes it */
} pln_graph_value;

/* Nodes stand in recorded order, so each comes after those that it reads. */
typedef struct pln_node {
    pln_op op;
    pln_params params; /* the graph holds references to params.cache and params.group */
    pln_value_id inputs[PLN_MAX_INPUTS];
    pln_value_id outputs[PLN_MAX_OUTPUTS];
    pln_tensor *tensor; /* PLN_OP_INPUT only, with a reference. Several nodes may name one. */
} pln_node;

/* The tensor has the value's dtype and at least its size, and overlaps no other output. Whether it
 * may overlap an input depends on ops recorded later, so the compiler checks that. */
typedef struct pln_graph_output {
    pln_tensor *tensor; /* with a reference */
    pln_value_id value;
    size_t nodes_before; /* how many nodes had been recorded */
} pln_graph_output;

enum { PLN_GRAPH_MESSAGE_SIZE = 512 };

struct pln_graph {
    pln_device *device; /* with a reference; NULL only if `status` is an error */
    uint32_t id;        /* what this graph's pln_values carry; never 0 */
    pln_status status;
    char message[PLN_GRAPH_MESSAGE_SIZE];
    pln_node *nodes;
    size_t node_count, node_capacity;
    pln_graph_value *values;
    size_t value_count, value_capacity; /* entry 0 included */
    pln_graph_output *outputs;
    size_t output_count, output_capacity;
    pln_ordered output_ends; /* the address after each output, and its index */
};

/* 0 if `value` is not one of this graph's. */
pln_value_id pln_graph_find(const pln_graph *g, pln_value value);

/* Gives in turn the outputs that overlap the addresses from *from up to `end`, and then NULL. */
const pln_graph_output *pln_graph_next_overlap(const pln_graph *g, pln_address *from,
                                               pln_address end);

#endif
