/* Views show a tensor as Hugging Face has it, where a file holds it in another arrangement. Each
 * function here changes a stored tensor's description, and reads nothing. */
#ifndef PLANISH_FORMATS_VIEW_H
#define PLANISH_FORMATS_VIEW_H

#include "formats/arrays.h"

/* The file has heads of `head` rows, with each head's halves interleaved. */
pln_status pln_view_interleaved(pln_stored_tensor *tensor, int64_t head);

/* Keeps `count` rows from row `first` of each matrix, or as many elements of a vector. */
pln_status pln_view_rows(pln_stored_tensor *tensor, int64_t first, int64_t count);

/* Keeps the even or the odd rows of each matrix of a stack, or those elements of a dense matrix. */
pln_status pln_view_alternate(pln_stored_tensor *tensor, int parity);

/* Swaps the last two axes of a stack of dense matrices. */
pln_status pln_view_transposed(pln_stored_tensor *tensor);

/* The same for a stack of small matrices with any other view. A quantised one becomes f32. */
pln_status pln_view_transposed_copy(pln_checkpoint *checkpoint, pln_stored_tensor *tensor);

/* Undoes a fold of a dense vector, which becomes f32. */
pln_status pln_view_unfolded(pln_stored_tensor *tensor, pln_fold fold);

/* Shows MLX's depthwise convolutions [C, K, 1], whose names end so, as PyTorch's [C, 1, K]. False
 * if there were none. */
bool pln_view_mlx_convolutions(pln_checkpoint *checkpoint, const char *suffix);

/* The size of the axis that pln_view_rows cuts. */
int64_t pln_matrix_rows(const pln_stored_tensor *tensor);

/* Reads `count` elements from element `first` on, as the view shows them. Both are whole groups or
 * blocks. */
pln_status pln_read_elements(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                             const pln_weight_rows *rows);

/* The same, as plain values of a float dtype. */
pln_status pln_decode_elements(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                               pln_dtype dtype, void *values);

/* Gathers `count` elements of 2 or 4 bytes that lie `stride` elements apart. */
void pln_copy_strided(char *target, const char *source, int64_t count, int64_t stride, size_t size);

#endif
