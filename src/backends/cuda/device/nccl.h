/* NCCL, opened at run time, for groups whose ranks each have a card of their own. It only carries
 * bytes: its sums would vary with the size of a message. */
#ifndef PLANISH_CUDA_NCCL_H
#define PLANISH_CUDA_NCCL_H

#include "backends/cuda/device/state.h"
#include "groups/group.h"

/* The members of pln_cuda_backend. */
pln_status pln_cuda_connect(pln_group *const *ranks, int count);
void pln_cuda_disconnect(pln_group *group);

/* Queues an exchange whose memory is on the device, on a group that has a `carrier`. */
pln_status pln_nccl_exchange(pln_group *group, const pln_exchange *exchange, CUstream stream);

/* Fails such a group unless the stream's work so far ends within the timeout. That ends NCCL's
 * kernels, and so frees whoever waits for the stream. */
void pln_nccl_watch_run(pln_group *group, CUstream stream);

#endif
