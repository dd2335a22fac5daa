/* The tensors that a network needs. A family lists them against the checkpoint's headers, so that
 * every shape is checked and the total is known before a byte is loaded. */
#ifndef PLANISH_MODELS_WEIGHTS_H
#define PLANISH_MODELS_WEIGHTS_H

#include <planish/model.h>

#include "formats/checkpoint.h"
#include "models/input_order.h"

/* One of the caches that serve experts in host memory. */
typedef struct pln_planned_cache {
    int64_t slots;
    pln_expert_cache *made; /* with its first stack */
} pln_planned_cache;

typedef struct pln_wanted_weight {
    const pln_tensor_info *info;
    pln_tensor **slot; /* where the loaded tensor goes */
    pln_shape shape;   /* of that */
    size_t device_bytes, unread_bytes;
    int layer;      /* or -1, for one of the model's ends */
    bool elsewhere; /* another rank holds it, and this one loads nothing */
    bool packed;    /* rather than plain f32 */
    bool negated_exp;
    bool is_experts;                  /* a stack, of which a row chooses a few matrices */
    pln_planned_cache *cache;         /* if it is to stay in host memory */
    pln_row_runs runs;                /* all zero for every row */
    pln_own_rows own;                 /* of those */
    struct pln_projection *linear;    /* whose weight this is, if an adapter may change it */
    struct pln_projection *stack;     /* likewise, for a stack of matrices */
    const pln_input_order **order;    /* where that goes, if the weight's user can sort its input */
    struct pln_computed_weight *made; /* see pln_want_computed */
} pln_wanted_weight;

/* Like a graph, a list keeps its first error, so that a family reads as a table of names. */
typedef struct pln_weight_list {
    const pln_checkpoint *checkpoint; /* with each item's info, valid only until loading ends */
    pln_device *device;
    pln_status status;
    pln_wanted_weight *items;
    size_t count, capacity;
    uint64_t device_bytes, parameters;
    uint64_t unread_bytes; /* of those, by one decode step */
    uint64_t host_bytes;   /* of those, the experts that offload.h has moved to host memory */
    uint64_t cache_bytes;  /* what serves them on the device */
    uint64_t least_bytes;  /* on the device, if that was tried and they still do not fit; else 0 */
    pln_planned_cache *caches;
    size_t cache_count;
    pln_input_order *orders;
    int64_t widest_sorted; /* the most columns of any weight with act-order */
} pln_weight_list;

static inline uint64_t pln_resident_bytes(const pln_weight_list *list) {
    return list->device_bytes - list->host_bytes + list->cache_bytes;
}

/* Lists the tensor named `module`.`member`. A matrix loads as a packed weight, a vector as f32. */
void pln_want_weight(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot);

/* The same in two steps. The first gives NULL, and fails the list, unless the tensor is there with
 * that shape. The second lists it or some of its rows, and works out the item's device_bytes. */
const pln_tensor_info *pln_expect_tensor(pln_weight_list *list, const char *name, pln_shape shape);
void pln_want(pln_weight_list *list, pln_wanted_weight item);

/* Lists a tensor of f32 or i32 that no file holds, and gives the array for the caller to fill, or
 * NULL after an error. Loading divides its values by those of `divisors`, unless that is NULL. */
void *pln_want_computed(pln_weight_list *list, pln_dtype dtype, pln_shape shape,
                        const pln_tensor_info *divisors, pln_tensor **slot);

/* The same for a packed matrix or stack of f32, which counts towards the list's bytes. */
float *pln_want_computed_matrix(pln_weight_list *list, pln_shape shape, pln_tensor **slot);

/* Lists a packed matrix of these values, rounded to bf16. They must be finite. */
void pln_want_rounded_matrix(pln_weight_list *list, pln_shape shape, const float *values,
                             pln_tensor **slot);

/* Notes that a decode step leaves so many of an item's bytes unread. */
void pln_note_unread(pln_weight_list *list, pln_wanted_weight *item, size_t bytes);

void pln_leave_elsewhere(pln_weight_list *list, pln_wanted_weight *item);

/* Leaves the rank only its own entries along an axis of the computed f32 matrix or stack that loads
 * into `slot`, once that is filled. Zeros pad them to a multiple. */
void pln_keep_own_computed(pln_weight_list *list, pln_tensor **slot, const pln_own_rows *own,
                           int axis, int64_t multiple);

/* The name of a tensor that the checkpoint holds and the model would seem to need, but that is not
 * listed; or NULL. */
pln_status pln_find_unlisted(const pln_weight_list *list, const char **name);

pln_status pln_weight_list_load(pln_weight_list *list, const pln_model_options *options);

/* Frees the loaded tensors too, so their slots must still exist. */
void pln_weight_list_free(pln_weight_list *list);

#endif
