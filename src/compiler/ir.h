/* A graph on its way to being a list of kernels.
 *
 * Every op starts as a group of its own, already described as a kernel. Fusion merges groups, and
 * `order` is a valid schedule of them throughout. */
#ifndef PLANISH_COMPILER_IR_H
#define PLANISH_COMPILER_IR_H

#include "core/arguments.h"
#include "core/backend.h"
#include "core/shape.h"
#include "core/tensor.h"

enum { PLN_NO_GROUP = -1 };

/* The memory of one value. Any number of buffers may view it, each whole and in its own shape. */
typedef struct pln_storage {
    struct pln_storage *next;
    size_t number; /* its name in reports */
    size_t bytes;
    pln_tensor *tensor; /* with a reference: where it lives, unless that is the arena */
    bool is_input;
    bool is_output;
    int writer;                            /* a group; once scheduled, a kernel */
    int reads;                             /* how many operands of kernels name it */
    int last_reader;                       /* a kernel, once scheduled */
    size_t last_node;                      /* the last recorded op that reads it */
    size_t offset;                         /* in the arena */
    int last_product;                      /* the latest group of linears that reads it */
    const pln_buffer *rounded[PLN_PACKED]; /* by dtype: the casts that PLN_FAST has made of it */
} pln_storage;

/* Every buffer that a kernel names is the start of one of these. */
typedef struct pln_view {
    pln_buffer buffer;
    pln_storage *storage;
    struct pln_view *next;
} pln_view;

/* Group i begins as op i alone. */
typedef struct pln_ir_group {
    pln_kernel kernel;
    int merged_into; /* or PLN_NO_GROUP while it stands */
    int position;    /* in `order` */
    int after;       /* the op that it must follow whatever it reads, or PLN_NO_GROUP */
    bool must_wait;  /* working state of a merge */
} pln_ir_group;

typedef struct pln_op_record {
    pln_op op;
    bool is_copy; /* a cast to the same dtype */
    int kernel;   /* once scheduled */
    int next;     /* then also the next op in that kernel, or 0 */
} pln_op_record;

/* Two ops that a pattern matched and that stayed apart. */
typedef struct pln_miss {
    int first, second;
    const char *reason;
} pln_miss;

typedef struct pln_ir_output {
    const pln_buffer *value;
    pln_tensor *tensor; /* the graph's */
    bool needs_copy;    /* writing it there at once would spoil an input */
} pln_ir_output;

typedef struct pln_ir_cache {
    pln_cache *cache; /* with a reference */
    int last_op;
    int layers_written; /* while scheduling: no kernel so far writes this layer or a later one */
} pln_ir_cache;

typedef struct pln_ir {
    pln_device *device; /* with a reference */
    pln_compile_options options;
    bool out_of_memory; /* set where there is no status to return, and checked after each stage */

    pln_storage *storages;
    pln_view *views;
    pln_ir_cache *caches;
    int cache_count;
    pln_group **teams; /* the groups of devices that its collectives use, with references */
    int team_count;
    int last_collective;      /* an op, or PLN_NO_GROUP */
    int last_on_expert_cache; /* likewise */
    pln_op_record *ops;
    int op_count;
    pln_miss *misses;
    size_t miss_count, miss_capacity;
    size_t intermediate_bytes;

    /* Until it is scheduled. */
    pln_ir_group *groups;
    int *order;   /* groups, with PLN_NO_GROUP in the places that merging has emptied */
    int *waiting; /* working state of a merge */
    pln_ir_output *outputs;
    int output_count;

    /* From then on. */
    pln_kernel *kernels;
    int *first_ops; /* of each kernel */
    int kernel_count;
    size_t arena_bytes;
    pln_address arena; /* once bound */
} pln_ir;

static inline pln_storage *pln_storage_of(const pln_buffer *buffer) {
    return ((const pln_view *)buffer)->storage;
}

/* A buffer like `description`, with a storage of its own; NULL if memory ran out. */
const pln_buffer *pln_ir_buffer(pln_ir *ir, const pln_buffer *description);

/* `buffer` in another shape. If memory runs out it sets the flag and returns `buffer`. */
const pln_buffer *pln_ir_reshape(pln_ir *ir, const pln_buffer *buffer, const pln_shape *shape);

/* The group that an op is in now. */
int pln_ir_group_of(const pln_ir *ir, int op);

/* Frees what only the stages before scheduling need. */
void pln_ir_drop_groups(pln_ir *ir);
void pln_ir_free(pln_ir *ir);

#endif
