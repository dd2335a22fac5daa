/* Sizes and element access for rows in the public weight encoding. */
#ifndef PLANISH_CORE_ENCODING_H
#define PLANISH_CORE_ENCODING_H

#include "core/codebook.h"
#include "core/objects.h"

/* The bytes that one row takes in each array of a pln_weight_rows; 0 for an array not in use. */
typedef struct pln_row_bytes {
    size_t codes, scales, biases, block_scales, block_biases, zero_points, row_scales;
} pln_row_bytes;

pln_row_bytes pln_weight_row_bytes(const pln_weight *weight);

/* The bytes of one stored scale or bias. */
size_t pln_scale_bytes(pln_scale_type type);

/* Whether a scale is a multiple of its block's f16. */
static inline bool pln_has_block_scales(pln_scale_type type) {
    return type == PLN_SCALE_TWO_LEVEL || type == PLN_SCALE_ODD;
}

/* Whether a group adds something to scale * code: its bias, or -scale * zero point. */
static inline bool pln_has_offsets(const pln_encoding *encoding) {
    return encoding->has_bias || encoding->has_zero_points;
}

/* The size of one array for `count` rows, aligned to 64 bytes; of one block of memory that holds
 * every array, in the order above; and those arrays' places in such a block. */
size_t pln_weight_array_size(size_t row_bytes, int64_t count);
size_t pln_weight_rows_size(const pln_weight *weight, int64_t count);
pln_weight_rows pln_weight_rows_at(const pln_weight *weight, int64_t count, void *block);

/* Row `row` of the arrays, as floats. An element is fmaf(scale * multiplier, code, bias) in f32,
 * where a two-level scale or bias is its block's f16 times its own int8, and a zero point
 * makes the bias -(scale * multiplier) * zero point. */
void pln_weight_decode_row(const pln_weight *weight, const pln_weight_rows *rows, int64_t row,
                           float *values);

#endif
