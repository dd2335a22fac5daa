#ifndef PLANISH_CUDA_ROWS_ARGUMENTS_H
#define PLANISH_CUDA_ROWS_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"

enum { PLN_ROWS_THREADS = 256 };

/* Rows are moved in units of 2, 4 or 16 bytes: the largest that their alignment allows. */
typedef struct pln_cuda_rows_arguments {
    uint64_t first, second, output; /* concat's a and b; otherwise x, and scatter's rows */
    int unit_bytes;
    int64_t units;              /* in the output */
    pln_cuda_divisor row_units; /* in a row of the output */
    int64_t first_row_units;

    const int32_t *indices;
    int64_t index_count, first_rows;
    int64_t *sources; /* for each row of a scatter's x, the row that replaces it or -1 */
    pln_cuda_fault_sink *faults;
} pln_cuda_rows_arguments;

#endif
