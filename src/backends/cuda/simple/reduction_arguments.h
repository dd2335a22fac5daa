#ifndef PLANISH_CUDA_REDUCTION_ARGUMENTS_H
#define PLANISH_CUDA_REDUCTION_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"

enum { PLN_LINE_THREADS = 256, PLN_SOFTMAX_THREADS = 1024 };

/* Sum, mean or cumulative sum along lines whose elements lie `stride` apart. */
typedef struct pln_cuda_line_arguments {
    pln_cuda_array x, output;
    pln_op op;
    int64_t lines, length;
    pln_cuda_divisor stride;
    int team; /* the threads that share a line: a power of two */
} pln_cuda_line_arguments;

typedef struct pln_cuda_softmax_arguments {
    pln_cuda_array x, mask, output;
    float scale;
    int64_t length;
    pln_cuda_space space; /* x's */
    int64_t mask_strides[PLN_CUDA_MAX_AXES];
} pln_cuda_softmax_arguments;

#endif
