/* Reading a stored tensor into the arrays of a pln_weight_rows. Rows have no padding, in files or
 * in those arrays, so places count in elements from a tensor's start, and a run may begin at any
 * group or block. */
#ifndef PLANISH_FORMATS_ARRAYS_H
#define PLANISH_FORMATS_ARRAYS_H

#include "formats/contents.h"

/* Reads `count` elements from element `first` on, whatever the tensor's view. */
pln_status pln_read_in_file_order(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                                  const pln_weight_rows *rows);

/* The arrays that follow some elements. */
pln_weight_rows pln_skip_elements(const pln_weight_rows *rows, const pln_encoding *encoding,
                                  int64_t elements);

#endif
