#ifndef PLANISH_CUDA_ATTENTION_ARGUMENTS_H
#define PLANISH_CUDA_ATTENTION_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum {
    PLN_F32_ATTENTION_THREADS = 128,
    PLN_PREFILL_ATTENTION_THREADS = 128,
    PLN_HOPPER_ATTENTION_THREADS = 384,
    PLN_HOPPER_ATTENTION_QUERIES = 128,
};

/* The queries that a block of portable prefill attention takes, for a padded head size. */
#define PLN_PREFILL_QUERIES(size) ((size) > 128 ? 64 : 128)

/* The pages of keys or values that a block of Hopper's prefill attention holds. */
#define PLN_HOPPER_ATTENTION_STAGES(size) ((size) > 128 ? 4 : 8)

/* A head size in whole atoms of 64 elements, as shared memory holds it. */
#define PLN_WHOLE_ATOMS(size) (((size) + 63) / 64 * 64)

/* Without a cache, heads.k and heads.v hold every key and value. */
typedef struct pln_cuda_attention_arguments {
    pln_cuda_heads heads;
    bool is_cached, is_full;
    int64_t keys;
    const int32_t *segments;
    int key_pitch;          /* on the tensor cores: bytes from one position of a head to the next */
    int64_t value_distance; /* and from a key to its value */
} pln_cuda_attention_arguments;

#endif
