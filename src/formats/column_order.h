/* Act-order. A quantiser that takes a weight's columns by importance leaves each group's columns
 * scattered through the row, and g_idx names the group of each. Sorted by that, they are an
 * ordinary weight, which gives the same product with an input that is sorted likewise. */
#ifndef PLANISH_FORMATS_COLUMN_ORDER_H
#define PLANISH_FORMATS_COLUMN_ORDER_H

#include "formats/packing.h"

/* The file's column for each place in a sorted row, to free; or NULL if the columns are in order
 * already, or it is a stack of matrices that each have their own g_idx. */
pln_status pln_read_column_order(const pln_stored_tensor *tensor, int32_t **order);

/* Sorts `count` rows of a tensor's codes by its column_order. */
pln_status pln_sort_codes(const pln_stored_tensor *tensor, int64_t count, uint8_t *codes);

#endif
