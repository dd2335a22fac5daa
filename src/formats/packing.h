/* The quantised weights that PyTorch's tools write: FP8, AWQ, GPTQ, compressed-tensors and NVFP4.
 * Each is a matrix of codes and a coarser grid of scales, perhaps with a zero point beside each:
 *
 *     weight = (code - zero point) * scale * tensor scale
 *
 * Reading turns that into the public encoding without loss. It repeats a scale for each group that
 * it covers. */
#ifndef PLANISH_FORMATS_PACKING_H
#define PLANISH_FORMATS_PACKING_H

#include "formats/contents.h"
#include "formats/rows.h"

/* For a weight of N rows and K columns. Words have 32 bits, filled from the lowest. */
typedef enum pln_code_layout {
    PLN_CODES_IN_ROWS,    /* as pln_weight_rows has them */
    PLN_CODES_SIGNED,     /* the same, as int8 */
    PLN_CODES_GPTQ,       /* words [K * bits / 32, N]; the grids are transposed too */
    PLN_CODES_AWQ,        /* words [K, N / 8], each with rows 0 2 4 6 1 3 5 7; likewise */
    PLN_CODES_TRANSPOSED, /* a stack of bytes [K, N]; likewise */
} pln_code_layout;

typedef enum pln_zero_layout {
    PLN_ZEROS_NONE,     /* integers are centred on 2^(bits - 1) */
    PLN_ZEROS_SIGNED,   /* int8, counted from that centre */
    PLN_ZEROS_IN_WORDS, /* each word has those of neighbouring rows */
    PLN_ZEROS_LESS_ONE, /* the same, as GPTQ's first version has them */
} pln_zero_layout;

typedef struct pln_packing {
    int64_t rows, columns; /* of one matrix */
    pln_code_layout codes;

    int64_t block_rows, block_columns; /* that one scale covers; the last may be cut short */
    pln_scale_type scale_type;         /* in the file */
    pln_file_position scales;

    pln_zero_layout zero_layout;
    pln_file_position zeros;
    bool symmetric; /* every zero point is the centre, or the config is wrong */

    pln_file_position column_groups; /* g_idx, i32 [K]: see column_order.h; or no file */
    bool is_act_order; /* as far as the headers and the config tell, that is out of order */
} pln_packing;

static inline bool pln_is_by_column(const pln_packing *packing) {
    return packing->codes == PLN_CODES_GPTQ || packing->codes == PLN_CODES_AWQ ||
           packing->codes == PLN_CODES_TRANSPOSED;
}

/* Reads `count` whole rows from row `first`. */
pln_status pln_read_packed_rows(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                                const pln_weight_rows *rows);

/* The encoding that a tensor's rows decode by: its info's, and its tensor scale from the file. This
 * also checks what the headers could not show. */
pln_status pln_read_encoding(const pln_stored_tensor *tensor, pln_encoding *encoding);

/* A few rows of codes that are stored by column lie all through the file. This makes a copy of the
 * tensor's description that has them in memory, as one block to free; or NULL if there is no need.
 * Only the rows that are `wanted`, counted through all its matrices, may be read from it. */
pln_status pln_hold_codes(const pln_stored_tensor *tensor, pln_row_range wanted,
                          pln_stored_tensor **held);

#endif
