#ifndef PLANISH_CUDA_F32_PRODUCT_ARGUMENTS_H
#define PLANISH_CUDA_F32_PRODUCT_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

/* A tile's columns are two halves: neighbours, or with a gate the same columns of two weights. */
enum {
    PLN_F32_PRODUCT_THREADS = 256,
    PLN_F32_PRODUCT_PARTS = 4,
    PLN_LARGE_TILE_ROWS = 128,
    PLN_LARGE_TILE_HALF = 64,
    PLN_LARGE_TILE_DEPTH = 8,
    PLN_SMALL_TILE_ROWS = 16,
    PLN_SMALL_TILE_HALF = 16,
    PLN_SMALL_TILE_DEPTH = 64,
};

typedef struct pln_cuda_f32_weight {
    pln_cuda_array array;
    pln_cuda_weight packed; /* if the array is PLN_PACKED */
    int64_t line;           /* the length of its last axis */
} pln_cuda_f32_weight;

typedef struct pln_cuda_f32_part {
    pln_cuda_f32_weight halves[2];
    int64_t first_column, columns;
    unsigned first_tile; /* among the column tiles of all parts */
    pln_dtype dtype;
    pln_op gate;
    float gate_scalar;
    pln_cuda_array output;
    pln_cuda_epilogue epilogue;
} pln_cuda_f32_part;

typedef struct pln_cuda_f32_product_arguments {
    pln_cuda_array x;
    int64_t rows, depth; /* of one matrix of the batch */
    unsigned row_tiles, column_tiles;
    bool is_matmul; /* weights are [batch, K, N] rather than [N, K] */
    int part_count;
    pln_cuda_f32_part parts[PLN_F32_PRODUCT_PARTS];
} pln_cuda_f32_product_arguments;

#endif
