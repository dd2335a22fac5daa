/* The tensors that a network needs. A family lists them against the checkpoint's headers, so that
 * every shape is checked and the total is known before a byte is loaded. */
#ifndef PLANISH_MODELS_WEIGHTS_H
#define PLANISH_MODELS_WEIGHTS_H

#include <planish/model.h>

#include "formats/checkpoint.h"

typedef struct pln_wanted_weight {
    const pln_tensor_info *info;
    pln_tensor **slot; /* where the loaded tensor goes */
    size_t device_bytes;
    bool packed, negated_exp;
    pln_row_runs runs;
} pln_wanted_weight;

/* Like a graph, a list keeps its first error, so that a family reads as a table of names. */
typedef struct pln_weight_list {
    const pln_checkpoint *checkpoint; /* with each item's info, valid only until loading ends */
    pln_device *device;
    pln_status status;
    pln_wanted_weight *items;
    size_t count, capacity;
    uint64_t device_bytes, parameters;
} pln_weight_list;

/* Lists the tensor named `module`.`member`. A matrix loads as a packed weight, a vector as f32. */
void pln_want_weight(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot);

/* The same for a tensor that loads as f32 whatever its shape. */
void pln_want_values(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot);

/* These two change how the tensor that was listed for `slot` loads. The first deals its rows out,
 * `run` at a time, to `slot` and `second`. The second makes each value x of a vector -exp(x). */
void pln_want_alternating(pln_weight_list *list, pln_tensor *const *slot, int run,
                          pln_tensor **second);
void pln_want_negated_exp(pln_weight_list *list, pln_tensor *const *slot);

pln_status pln_weight_list_load(pln_weight_list *list, const pln_model_options *options);

/* Frees the loaded tensors too, so their slots must still exist. */
void pln_weight_list_free(pln_weight_list *list);

#endif
