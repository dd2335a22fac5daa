#ifndef PLANISH_CUDA_TRANSFORM_ARGUMENTS_H
#define PLANISH_CUDA_TRANSFORM_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"

enum { PLN_TRANSFORM_THREADS = 256 };

typedef struct pln_cuda_hadamard_arguments {
    pln_cuda_array x, output;
    int64_t elements;
    int size, span; /* a row's elements, and a block's: a whole number of rows */
    float factor;
} pln_cuda_hadamard_arguments;

/* The sources that one output index draws on. */
typedef struct pln_cuda_taps {
    int64_t first, count;
} pln_cuda_taps;

typedef struct pln_cuda_resize_axis {
    int64_t from, to, most_taps;
    pln_cuda_taps *taps; /* [to] */
    float *weights;      /* [to, most_taps] */
} pln_cuda_resize_axis;

typedef struct pln_cuda_resize_arguments {
    pln_cuda_array x, output;
    bool align_corners;
    pln_cuda_resize_axis axes[2];
    int64_t channels, run_rows;
    pln_cuda_divisor pieces, width; /* in a pixel; of the output */
} pln_cuda_resize_arguments;

#endif
