/* What a plan does about its collectives, beyond launching them. */
#ifndef PLANISH_CUDA_RANKS_H
#define PLANISH_CUDA_RANKS_H

#include "backends/cuda/device/state.h"

/* The host memory that the largest collective without NCCL needs; 0 if there is none. */
size_t pln_cuda_relay_bytes(const pln_kernel *kernels, size_t count);

/* NCCL cannot tell that a rank is late, or about to run other collectives. So before each run the
 * ranks meet on the host, and compare the lists of theirs. */
pln_status pln_cuda_meet_ranks(const pln_kernel *kernels, size_t count);

/* Gives the run that was just queued a deadline in each of its groups. */
void pln_cuda_watch_ranks(const pln_kernel *kernels, size_t count, CUstream stream);

#endif
