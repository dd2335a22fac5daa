/* The ops as the compiler and the back ends see them: a kind, parameters and buffers. */
#ifndef PLANISH_CORE_OP_H
#define PLANISH_CORE_OP_H

#include <planish/planish.h>

#include "core/op_kind.h"

/* A place in a device's memory: a pointer on the CPU. */
typedef uint64_t pln_address;

/* What an op reads or writes: contiguous and row-major, aligned only to an element in general. */
typedef struct pln_buffer {
    pln_dtype dtype;
    pln_shape shape;
    pln_address address;             /* set once the arena is planned */
    const struct pln_weight *weight; /* with PLN_PACKED */
    bool is_steady;                  /* no kernel of the program writes it */
} pln_buffer;

/* How a row's experts are picked and weighed: see pln_route_options. */
typedef struct pln_routing {
    bool renormalize, sigmoid;
    int groups, groups_used; /* 1 and 1 for none */
    float scale;
} pln_routing;

/* Defaults are already filled in. */
typedef struct pln_params {
    float scalar; /* factor, cap, eps, scale or amplitude: whichever the op has */
    int axis;     /* never negative */
    int64_t start;
    pln_axes axes;
    bool one_plus_weight;
    bool interleaved;
    bool align_corners;
    bool full;
    bool tiled_heads;
    pln_routing routing;
    float soft_cap;
    int window;
    pln_cache *cache;
    int layer;
    const struct pln_registration *custom;
    int64_t tasks; /* a custom kernel's */
    pln_custom_launch launch;
    const pln_expert_cache *expert_cache; /* whose slots it reads or writes */
    pln_group *group;
    const int64_t *widths; /* the columns that each of its ranks sends; the group owns them */
} pln_params;

/* Each expert's rows then start on a boundary of every back end's layout. */
enum { PLN_EXPERT_ROW_MULTIPLE = 16 };

enum { PLN_MAX_INPUTS = 8, PLN_MAX_OUTPUTS = 2 };

/* One op on buffers. op_kind.h gives the order of the inputs; one left out is NULL. */
typedef struct pln_call {
    pln_op op;
    pln_params params;
    const pln_buffer *inputs[PLN_MAX_INPUTS];
    const pln_buffer *outputs[PLN_MAX_OUTPUTS];
} pln_call;

/* Of attention's bias, as it broadcasts to [heads, rows, keys]. */
typedef struct pln_bias_strides {
    int64_t head, row, key;
} pln_bias_strides;

static inline pln_bias_strides pln_bias_strides_of(const pln_buffer *bias) {
    int64_t strides[3] = {0}, stride = 1;
    for (int back = 1; bias && back <= bias->shape.rank; back++) {
        int64_t size = bias->shape.dims[bias->shape.rank - back];
        strides[3 - back] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return (pln_bias_strides){strides[0], strides[1], strides[2]};
}

#endif
