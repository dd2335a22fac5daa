/* Arguments of the kernels in runtime.cu. */
#ifndef PLANISH_CUDA_RUNTIME_ARGUMENTS_H
#define PLANISH_CUDA_RUNTIME_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum { PLN_CUDA_SMALL_WRITE = 1024 };

typedef struct pln_cuda_small_write {
    uint8_t *target;
    size_t size;
    uint8_t data[PLN_CUDA_SMALL_WRITE];
} pln_cuda_small_write;

typedef struct pln_cuda_transfer {
    uint64_t target, source;
    size_t size;
} pln_cuda_transfer;

/* Rows in the public encoding, in device memory, on their way into panels from `weight.address`. */
typedef struct pln_cuda_repack {
    pln_cuda_weight weight;
    pln_weight_rows from;
    int64_t rows, columns;
} pln_cuda_repack;

#endif
