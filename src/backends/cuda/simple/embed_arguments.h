#ifndef PLANISH_CUDA_EMBED_ARGUMENTS_H
#define PLANISH_CUDA_EMBED_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"

enum { PLN_EMBED_THREADS = 256, PLN_EMBED_QUADS = 4 };

typedef struct pln_cuda_embed_arguments {
    pln_cuda_array table, output;
    pln_cuda_weight packed; /* if the table is PLN_PACKED */
    const int32_t *ids;
    int64_t table_rows, elements;
    pln_cuda_divisor columns;
    pln_cuda_fault_sink *faults;
    pln_cuda_epilogue epilogue;
} pln_cuda_embed_arguments;

#endif
