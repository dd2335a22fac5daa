/* What lower_attention.c takes from lower_decode_attention.c. */
#ifndef PLANISH_CUDA_LOWER_ATTENTION_H
#define PLANISH_CUDA_LOWER_ATTENTION_H

#include "backends/cuda/device/launch.h"

size_t pln_cuda_decode_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel);

/* Attends for all the kernel's rows, or only for the lone ones. */
pln_status pln_cuda_emit_decode_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                          bool takes_all);

/* The bytes from one position of a head to the next, on average if the cache is quantised. */
static inline int pln_cuda_key_pitch(const pln_cuda_pages *pages) {
    return pages->bits ? pages->head_size * pages->bits / 8 + (int)sizeof(float)
                       : 2 * pages->head_size;
}

#endif
