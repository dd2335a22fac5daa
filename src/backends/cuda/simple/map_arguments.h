#ifndef PLANISH_CUDA_MAP_ARGUMENTS_H
#define PLANISH_CUDA_MAP_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"

/* A thread takes PLN_MAP_PIECES quads or single elements; a transposing block takes a square. */
enum { PLN_MAP_THREADS = 256, PLN_MAP_PIECES = 4, PLN_MAP_TILE = 64 };

/* The square of a transpose that only moves 16-bit elements. */
enum { PLN_MAP_HALVES_TILE = 128 };

typedef struct pln_cuda_map_strides {
    bool is_flat; /* laid out as the output is */
    int64_t along[PLN_CUDA_MAX_AXES];
} pln_cuda_map_strides;

typedef struct pln_cuda_map_arguments {
    pln_cuda_array source, output;
    int64_t elements;
    pln_cuda_epilogue epilogue; /* its operands go by operand_strides */
    pln_cuda_map_strides source_strides, operand_strides[PLN_CUDA_MAX_STEPS];
    pln_cuda_space space;

    /* A transpose sees the output as [any, rows, between, columns], where the source is contiguous
     * along the rows. */
    int64_t rows, columns;
    pln_cuda_divisor row_tiles, between, column_tiles;
} pln_cuda_map_arguments;

#endif
