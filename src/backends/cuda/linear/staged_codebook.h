/* The room that a GEMV gives a codebook in shared memory. */
#ifndef PLANISH_CUDA_LINEAR_STAGED_CODEBOOK_H
#define PLANISH_CUDA_LINEAR_STAGED_CODEBOOK_H

#include "backends/cuda/device/weight_arguments.h"

/* An entry has 2^this copies: one for IQ1, and otherwise at least four. They fill 8 or 16 KB. More
 * would take longer to stage, and shorten the ring. */
PLN_ON_BOTH int pln_cuda_copy_bits(const pln_cuda_weight *weight) {
    if (weight->index_bits > PLN_SHIFT_BIT)
        return 0;
    return (weight->indices == 2 || weight->index_bits > 9 ? 12 : 11) - weight->index_bits;
}

PLN_ON_BOTH int pln_cuda_staged_bytes(const pln_cuda_weight *weight) {
    if (weight->code != PLN_CUDA_CODEBOOK)
        return 0;
    return 4 << (weight->index_bits + pln_cuda_copy_bits(weight));
}

#endif
