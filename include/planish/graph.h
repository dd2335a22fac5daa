/* Graphs record ops for pln_compile. A graph is for one thread at a time.
 *
 * Builders return values rather than a status. After a mistake they return PLN_NONE, and the graph
 * keeps its first error for pln_compile. A NULL graph behaves as one that ran out of memory. */
#ifndef PLANISH_GRAPH_H
#define PLANISH_GRAPH_H

#include <planish/tensor.h>

typedef struct pln_graph pln_graph;

/* A tensor-to-be in one graph. It owns nothing; its fields are private. */
typedef struct pln_value {
    uint32_t graph;
    uint32_t index;
} pln_value;

/* No value: an optional operand left out. A zeroed pln_value means the same. */
#ifdef __cplusplus
#define PLN_NONE (pln_value{0, 0})
#else
#define PLN_NONE ((pln_value){0, 0})
#endif

/* The caller frees the graph. It keeps its device, tensors and caches alive until then. */
PLN_API pln_graph *pln_graph_new(pln_device *device);
PLN_API void pln_graph_free(pln_graph *g);

/* The graph's first error, which also becomes pln_last_error(); or PLN_OK. */
PLN_API pln_status pln_graph_status(const pln_graph *g);

/* What `tensor` holds when a run starts. */
PLN_API pln_value pln_input(pln_graph *g, pln_tensor *tensor);

/* A copy of the host array `data`. */
PLN_API pln_value pln_constant(pln_graph *g, pln_dtype dtype, pln_shape shape, const void *data);

/* Makes each run store `value` in `tensor`, which has its dtype and at least its size. The tensor
 * may be an input too, provided that no op recorded after `value` reads that input. */
PLN_API void pln_output(pln_graph *g, pln_tensor *tensor, pln_value value);

/* PLN_NO_DTYPE, and rank 0, for what is not a value of this graph. */
PLN_API pln_dtype pln_value_dtype(const pln_graph *g, pln_value value);
PLN_API pln_shape pln_value_shape(const pln_graph *g, pln_value value);

#endif
