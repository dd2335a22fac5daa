#ifndef PLANISH_CUDA_ATTENTION_ARGUMENTS_H
#define PLANISH_CUDA_ATTENTION_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum {
    PLN_F32_ATTENTION_THREADS = 128,
    PLN_PREFILL_ATTENTION_THREADS = 128,
    PLN_HOPPER_ATTENTION_THREADS = 384,
    PLN_HOPPER_ATTENTION_QUERIES = 128,
    PLN_PARTIAL_EXTRA = 4, /* floats after a partial result: its peak and its total, padded */
};

/* The queries that a block of portable prefill attention takes, for a padded head size. */
#define PLN_PREFILL_QUERIES(size) ((size) > 128 ? 64 : 128)

/* The pages of keys or values that a block of Hopper's prefill attention holds. */
#define PLN_HOPPER_ATTENTION_STAGES(size) ((size) > 128 ? 4 : 8)

/* A head size in whole atoms of 64 elements, as shared memory holds it. */
#define PLN_WHOLE_ATOMS(size) (((size) + 63) / 64 * 64)

typedef struct pln_cuda_bias {
    pln_cuda_array values;
    int64_t head_stride, row_stride, key_stride;
} pln_cuda_bias;

/* Without a cache, heads.k and heads.v hold every key and value. */
typedef struct pln_cuda_attention_arguments {
    pln_cuda_heads heads;
    bool is_cached, is_full;
    bool is_latent, has_bias, has_horizons; /* known before anything has an address */
    int64_t keys;                           /* with a cache, the positions of a page table */
    const int32_t *segments, *horizons;
    pln_cuda_array value_queries;
    pln_cuda_bias bias;
    int key_pitch;          /* on the tensor cores: bytes from one position of a head to the next */
    int64_t value_distance; /* and from a key to its value */
} pln_cuda_attention_arguments;

#endif
