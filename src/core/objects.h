/* The insides of the handles that back ends work with. */
#ifndef PLANISH_CORE_OBJECTS_H
#define PLANISH_CORE_OBJECTS_H

#include <stdatomic.h>

#include "core/op.h"

enum { PLN_MEMORY_ALIGNMENT = 256 };

/* One allocation. */
typedef struct pln_memory {
    pln_address address;
    size_t size;
    void *handle; /* the back end's own */
} pln_memory;

struct pln_device {
    atomic_int references;
    const struct pln_backend *backend;
    void *state; /* the back end's own */
    char name[32];
    pln_device_kind kind;
    int index;
    int threads;           /* at least 1 */
    uint64_t memory_limit; /* or 0 */
    struct pln_pool *pool; /* memory kept for reuse, and the count of what is in use */
    _Atomic(struct pln_registration *) registry;
    pln_linear_observer on_linear_input; /* or NULL */
    void *observer_user;
};

/* What a packed tensor holds. The back end derives its layout from this alone. */
typedef struct pln_weight {
    pln_encoding encoding; /* with the multiplier, and a codebook's table, filled in */
    int64_t rows, columns; /* the rows of a whole stack */
    int64_t whole_rows;    /* of the matrix that this is a share of, or 0 */
    int64_t choosable;     /* in a view of an expert cache: the experts of its stack; else 0 */
    struct pln_offload *offload; /* of a stack in host memory; else NULL */
    char name[128];              /* only for the device's observer */
} pln_weight;

/* How many of a stack's matrices the rows of one op may choose. */
static inline int64_t pln_choosable_experts(const pln_buffer *stack) {
    return stack->weight->choosable ? stack->weight->choosable : stack->shape.dims[0];
}

struct pln_cache {
    atomic_int references;
    pln_device *device;
    bool is_recurrent;
    /* One of these two is all zeros. The value size is filled in. So is the dtype, with `bits`
     * too: there it is only what PLN_FAST may round queries and probabilities to. */
    pln_cache_layout layout;
    pln_recurrent_layout recurrent;
    int64_t pages; /* or slots */
    size_t page_bytes;
    bool poison; /* PLANISH_POISON is set, for tests */
    void *state; /* the back end's own */
};

/* The floats of state that each recurrent op keeps in one layer of one slot. */
static inline int64_t pln_conv_state_floats(const pln_recurrent_layout *layout) {
    return (int64_t)layout->channels * (layout->taps - 1);
}

static inline int64_t pln_delta_state_floats(const pln_recurrent_layout *layout) {
    return (int64_t)layout->heads * layout->key_size * layout->value_size;
}

#endif
