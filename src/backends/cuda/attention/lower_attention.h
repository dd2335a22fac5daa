/* What lower_attention.c takes from lower_decode_attention.c and lower_wide_attention.c. */
#ifndef PLANISH_CUDA_LOWER_ATTENTION_H
#define PLANISH_CUDA_LOWER_ATTENTION_H

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/device/launch.h"

/* Whether no kernel of the program writes what the kernel reads ahead of its wait. */
bool pln_cuda_can_read_early(const pln_heads_kernel *heads);

size_t pln_cuda_decode_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel);

/* Attends for all the kernel's rows, or only for the lone ones. */
pln_status pln_cuda_emit_decode_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                          bool takes_all);

/* Whether no other tensor-core kernel could take these heads. */
static inline bool pln_cuda_has_wide_heads(const pln_cuda_attention_arguments *all) {
    return all->heads.head_size > 256 || all->heads.value_size != all->heads.head_size ||
           all->is_latent;
}

bool pln_cuda_wide_attention_fits(const pln_cuda_card *card,
                                  const pln_cuda_attention_arguments *all);
size_t pln_cuda_wide_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel,
                                       const pln_cuda_attention_arguments *all);

/* The queries must be aligned, and in the keys' dtype. It uses the start of the kernel's scratch.
 */
pln_status pln_cuda_emit_wide_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                        const pln_cuda_attention_arguments *all);

/* The bytes from one position of a head to the next, on average if the cache is quantised. */
static inline int pln_cuda_key_pitch(const pln_cuda_pages *pages) {
    return pages->bits ? pages->head_size * pages->bits / 8 + (int)sizeof(float)
                       : 2 * pages->head_size;
}

#endif
