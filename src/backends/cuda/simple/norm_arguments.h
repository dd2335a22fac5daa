#ifndef PLANISH_CUDA_NORM_ARGUMENTS_H
#define PLANISH_CUDA_NORM_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum { PLN_NORM_THREADS = 256 };

typedef struct pln_cuda_norm_arguments {
    pln_cuda_array x, residual, sum, output;
    pln_dtype input_dtype;
    int64_t rows, length;
    int team_shift; /* 1 << team_shift threads share a row */
    pln_cuda_norm norm;
    pln_cuda_epilogue epilogue;
} pln_cuda_norm_arguments;

#endif
