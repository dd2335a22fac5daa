/* The inputs of weights that load with their columns sorted: see formats/column_order.h. */
#ifndef PLANISH_MODELS_INPUT_ORDER_H
#define PLANISH_MODELS_INPUT_ORDER_H

#include <planish/checkpoint.h>
#include <planish/ops.h>

/* Weights with equal orders share one, which is how a pass knows that they can share an input. */
typedef struct pln_input_order {
    struct pln_input_order *next;
    int32_t *columns;   /* the file's column for each of the weight's */
    pln_tensor *tensor; /* the same, on the device */
} pln_input_order;

/* Finds a weight's order in the list, or adds it. NULL if its columns need no sorting. */
pln_status pln_load_input_order(pln_input_order **list, const pln_checkpoint *checkpoint,
                                const char *name, pln_device *device,
                                const pln_input_order **order);
void pln_free_input_orders(pln_input_order *list);

/* x with its last axis in that order; or for NULL, x itself. */
pln_value pln_sort_input(pln_graph *g, pln_value x, const pln_input_order *order);

#endif
