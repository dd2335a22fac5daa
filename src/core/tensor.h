/* The insides of a tensor, and the reference counts of the handles. Each public _free drops one
 * reference, and each _retain adds one and returns its argument. */
#ifndef PLANISH_CORE_TENSOR_H
#define PLANISH_CORE_TENSOR_H

#include "core/objects.h"

struct pln_tensor {
    atomic_int references;
    pln_device *device; /* with a reference */
    pln_dtype dtype;
    pln_shape shape;
    pln_memory memory;    /* the whole allocation, in a view too */
    size_t offset, bytes; /* the elements' place in it */
    pln_tensor *base;     /* for a view, with a reference: the tensor that has the memory */
    bool owns_memory;     /* it came from the pool */
    pln_weight weight;    /* with PLN_PACKED */
};

pln_device *pln_device_retain(pln_device *device);
pln_tensor *pln_tensor_retain(pln_tensor *tensor);
pln_cache *pln_cache_retain(pln_cache *cache);

/* Like pln_tensor_new, with undefined contents. */
pln_status pln_tensor_allocate(pln_device *device, pln_dtype dtype, pln_shape shape,
                               pln_tensor **tensor);

/* Copies a description to the heap, with references to what it names. */
pln_status pln_tensor_publish(const pln_tensor *description, pln_tensor **result);

/* Gives `description` its memory from the pool, and a life on the heap. */
pln_status pln_tensor_create(const pln_tensor *description, pln_tensor **tensor);

static inline pln_address pln_tensor_address(const pln_tensor *tensor) {
    return tensor->memory.address + tensor->offset;
}

/* Checks that a tensor, which `call` knows as `name`, is plain and has these bytes. */
pln_status pln_tensor_check_range(const char *call, const char *name, const pln_tensor *tensor,
                                  size_t offset, size_t size);

static inline pln_address pln_read_address(const pln_read *read) {
    return pln_tensor_address(read->tensor) + read->offset;
}

static inline bool pln_ranges_overlap(pln_address a, size_t a_size, pln_address b, size_t b_size) {
    return a < b + b_size && b < a + a_size;
}

#endif
