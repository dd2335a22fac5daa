/* Arguments of shallow.cu. */
#ifndef PLANISH_CUDA_SHALLOW_ARGUMENTS_H
#define PLANISH_CUDA_SHALLOW_ARGUMENTS_H

#include "backends/cuda/linear/linear_arguments.h"

enum { PLN_SHALLOW_WARPS = 4, PLN_SHALLOW_ROWS = 16 /* that a warp takes at once */ };

typedef struct pln_cuda_shallow {
    int block_rows;
    pln_cuda_linear linear; /* its epilogues are without their last casts */
} pln_cuda_shallow;

#endif
