/* The f32 that NVFP4, and GGUF's FP8, keep for a whole matrix, above their 8-bit scales. A lone
 * matrix's becomes the encoding's multiplier. Those of a stack become a scale for each row. */
#ifndef PLANISH_FORMATS_MATRIX_SCALES_H
#define PLANISH_FORMATS_MATRIX_SCALES_H

#include "formats/contents.h"

/* The encoding that one matrix of a tensor decodes by: its info's, with the matrix's scale in the
 * multiplier. So it needs no row scales. */
pln_status pln_read_matrix_encoding(const pln_stored_tensor *tensor, int64_t matrix,
                                    pln_encoding *encoding);

/* For `count` rows from `first`, which are numbered straight through the stack. */
pln_status pln_read_row_scales(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                               float *scales);

/* Gives a GGUF file's weights their NAME.scale tensors. */
pln_status pln_join_matrix_scales(pln_checkpoint *checkpoint);

#endif
