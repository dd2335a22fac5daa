/* What the lowerings of attention and of heads take from each other. */
#ifndef PLANISH_CUDA_LOWER_ATTENTION_H
#define PLANISH_CUDA_LOWER_ATTENTION_H

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/attention/order.h"
#include "backends/cuda/device/launch.h"
#include "common/arithmetic.h"

/* Whether no kernel of the program writes what the kernel reads ahead of its wait. */
bool pln_cuda_can_read_early(const pln_heads_kernel *heads);

size_t pln_cuda_decode_attention_scratch(const pln_cuda_card *card, const pln_kernel *kernel);

/* Attends for all the kernel's rows, or only for the lone ones. */
pln_status pln_cuda_emit_decode_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                          bool takes_all);

static inline bool pln_cuda_is_aligned_f32(pln_cuda_array array) {
    return !array.address || (array.address % 16 == 0 && array.dtype == PLN_F32);
}

/* Whether with_usual_constants would change nothing. */
static inline bool pln_cuda_has_usual_heads(const pln_cuda_heads *heads, int size) {
    return pln_cuda_is_aligned_f32(heads->q.source) && pln_cuda_is_aligned_f32(heads->k.source) &&
           pln_cuda_is_aligned_f32(heads->v) && heads->output.address % 16 == 0 &&
           !heads->pages.bits && heads->pages.layer.dtype == PLN_F16 && heads->q_dtype == PLN_F16 &&
           heads->head_size == size && heads->value_size == size;
}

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

/* Folds the segments' results that lone or wide attention has left in that scratch. */
pln_status pln_cuda_emit_merge(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                               const pln_cuda_attention_arguments *all);
size_t pln_cuda_merge_scratch(const pln_cuda_card *card, const pln_cuda_attention_arguments *all);

static inline int pln_cuda_first_shift(const pln_cuda_attention_arguments *all) {
    return pln_cuda_has_wide_heads(all) ? PLN_WIDE_SEGMENT_SHIFT : PLN_FIRST_SEGMENT_SHIFT;
}

/* The most segments that a row can see. With `ends_at_row` it sees nothing after its own position.
 */
static inline int pln_cuda_segments_seen(int64_t keys, int window, int first_shift,
                                         bool ends_at_row) {
    int segments = pln_segment_number((int)pln_min(keys - 1, INT32_MAX), window, first_shift) + 1;
    return window > 0 && ends_at_row ? (int)pln_min(segments, (window >> first_shift) + 2)
                                     : segments;
}

static inline int pln_cuda_most_segments(const pln_cuda_attention_arguments *all) {
    return pln_cuda_segments_seen(all->keys, all->heads.window, pln_cuda_first_shift(all),
                                  !all->has_horizons && !all->is_full);
}

/* Whether attention on the tensor cores has a kernel for this one row, which prepares its heads
 * too. Value queries must be aligned, and in the keys' dtype. */
bool pln_cuda_is_lone_attention(const pln_cuda_card *card, const pln_kernel *kernel,
                                const pln_cuda_attention_arguments *all);
pln_status pln_cuda_emit_lone_attention(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                        const pln_cuda_attention_arguments *all);

/* The bytes from one position of a head to the next, on average if the cache is quantised. */
static inline int pln_cuda_key_pitch(const pln_cuda_pages *pages) {
    return pages->bits ? pages->head_size * pages->bits / 8 + (int)sizeof(float)
                       : 2 * pages->head_size;
}

#endif
