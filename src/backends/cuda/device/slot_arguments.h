/* How kernels find their state in a recurrent cache. */
#ifndef PLANISH_CUDA_SLOT_ARGUMENTS_H
#define PLANISH_CUDA_SLOT_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

/* One op's state in one layer of a cache, and the rows that advance it. */
typedef struct pln_cuda_slots {
    uint64_t state; /* in slot 0 */
    int64_t slot_bytes;
    const int64_t *slot_count; /* on the device, since the pool grows after compiling */
    const int32_t *slots, *positions;
    int rows;
    pln_cuda_fault_sink *faults;
} pln_cuda_slots;

#endif
