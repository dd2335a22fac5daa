/* The pieces of kernel arguments that host and device code share. Every kernel takes one struct. */
#ifndef PLANISH_CUDA_ARGUMENTS_H
#define PLANISH_CUDA_ARGUMENTS_H

#include <planish/cache.h>

#include "backends/cuda/device/weight_arguments.h"
#include "core/fault.h"
#include "core/op_kind.h"

/* Elements in device memory. Address 0 stands for an operand left out. */
typedef struct pln_cuda_array {
    uint64_t address;
    pln_dtype dtype;
} pln_cuda_array;

/* Lives in device memory. The first kernel to claim it writes the record, in host memory. */
typedef struct pln_cuda_fault_sink {
    int32_t claimed;
    pln_fault *record;
} pln_cuda_fault_sink;

/* A pln_step over [rows, columns]. */
typedef struct pln_cuda_step {
    pln_cuda_array operand;
    int64_t row_stride, column_stride;
    pln_op op;
    pln_dtype dtype;
    float scalar;
    bool operand_is_first;
} pln_cuda_step;

enum { PLN_CUDA_MAX_STEPS = 6 };
enum { PLN_MAX_STAGES = 12 }; /* of a ring in shared memory: see ring.cuh */

typedef struct pln_cuda_epilogue {
    int count;
    pln_cuda_step steps[PLN_CUDA_MAX_STEPS];
} pln_cuda_epilogue;

typedef struct pln_cuda_norm {
    pln_op op;
    float eps;
    bool one_plus_weight;
    pln_cuda_array weight, bias, gate;
} pln_cuda_norm;

/* One layer of a cache, and the rows that use it. A page of a layer is
 * the keys as [head][PLN_PAGE_TOKENS][head_size], and then likewise the values. With `bits` the
 * elements are codes, and each PLN_CODE_ROWS positions of a head are followed by their f32 scales.
 */
enum { PLN_CODE_ROWS = 16 };

typedef struct pln_cuda_pages {
    pln_cuda_array layer;      /* this layer's part of page 0 */
    int64_t page_bytes;        /* from one page to the next */
    const int64_t *page_count; /* on the device, since the pool grows after compiling */
    const int32_t *sequences, *positions, *tables;
    int table_rows, table_columns;
    int heads, head_size, value_size;
    int bits; /* 0, or 8 or 4; the layer's dtype is then what tensor cores get the heads in */
} pln_cuda_pages;

typedef struct pln_cuda_rotation {
    const int32_t *positions, *axes;
    const float *frequencies;
    int pairs, axis_count;
    float amplitude;
    bool interleaved;
} pln_cuda_rotation;

typedef struct pln_cuda_head_source {
    pln_cuda_array source;
    pln_cuda_norm norm;
    int heads;
    bool is_rotated;
} pln_cuda_head_source;

/* A pln_heads_kernel, with attention's parameters. */
typedef struct pln_cuda_heads {
    pln_cuda_head_source q, k;
    pln_cuda_array v, output;
    pln_cuda_norm v_norm;
    const float *sinks; /* or null */
    pln_dtype q_dtype, attention_dtype;
    pln_cuda_rotation rotation;
    pln_cuda_pages pages;
    int64_t rows;
    int head_size, value_size;
    float scale, soft_cap;
    int window;
    pln_cuda_fault_sink *faults;
} pln_cuda_heads;

#endif
