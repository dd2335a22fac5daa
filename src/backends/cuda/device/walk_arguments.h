/* Turning a flat index into a place in a strided array. */
#ifndef PLANISH_CUDA_WALK_ARGUMENTS_H
#define PLANISH_CUDA_WALK_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum { PLN_CUDA_MAX_AXES = PLN_MAX_RANK + 1 };

/* A GPU has no integer divider, so a divisor comes with floor((2^64 - 1) / value). */
typedef struct pln_cuda_divisor {
    int64_t value;
    uint64_t reciprocal;
} pln_cuda_divisor;

/* Outermost axis first. */
typedef struct pln_cuda_space {
    int rank;
    pln_cuda_divisor sizes[PLN_CUDA_MAX_AXES];
} pln_cuda_space;

#endif
