/* The caller's own kernels, loaded on first use and kept until the device closes. */
#ifndef PLANISH_CUDA_CUSTOM_H
#define PLANISH_CUDA_CUSTOM_H

#include "backends/cuda/device/state.h"
#include "core/registry.h"

typedef struct pln_cuda_custom {
    struct pln_cuda_custom *next;
    const pln_registration *registration;
    CUmodule module;
    CUfunction function;
    int parameter_count; /* each has 8 bytes */
    int most_threads, most_shared_bytes;
} pln_cuda_custom;

pln_status pln_cuda_find_custom(pln_cuda *cuda, const pln_registration *registration,
                                const pln_cuda_custom **result);

#endif
