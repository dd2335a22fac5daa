/* Arguments of the tensor-core linears.
 *
 * Their unit of work is an item, which is two strips: neighbours in one weight, or the same strip
 * of a gate weight and of its up weight. */
#ifndef PLANISH_CUDA_LINEAR_ARGUMENTS_H
#define PLANISH_CUDA_LINEAR_ARGUMENTS_H

#include "arguments.h"

enum {
    PLN_LINEAR_PARTS = 4,
    PLN_ITEM_PITCH = 36,  /* floats a row of an item's 32 sums; the 4 more avoid bank conflicts */
    PLN_ROW_PADDING = 16, /* bytes after a row of x in shared memory, for the same reason */

    PLN_DECODE_WARPS = 8,
    PLN_DECODE_ROWS = 8,
    PLN_DECODE_MAX_STAGES = 6,
    PLN_DECODE_NORM_QUADS = 8, /* of a row, that one thread of the norm prologue holds */

    PLN_PORTABLE_ROWS = 64,
    PLN_PORTABLE_WARPS = 4,
    PLN_PREFILL_MAX_STAGES = 8,
    PLN_PREFILL_STORE_ROWS = 16, /* that a warp passes through shared memory at a time */
};

typedef struct pln_cuda_part {
    pln_cuda_weight weight; /* from the strip that holds the part's first column */
    uint64_t up_address;    /* likewise, in the same layout */
    int strips, items;
    int skipped; /* rows of the first strip that come before the part */
    int columns;
    int first_block, blocks; /* the part's share of the blocks that work on one run of rows */
    pln_op gate;
    pln_dtype dtype;
    pln_cuda_array output;
    pln_cuda_epilogue epilogue;
} pln_cuda_part;

typedef struct pln_cuda_linear {
    pln_cuda_array x;
    int rows, depth;
    int part_count, blocks;
    int stages, stage_bytes;
    int prefetched_stages; /* decode: how far beyond the stages L2 is filled */
    int resident_pitch;    /* decode: bytes a row of norm(x) in shared memory */
    bool norm_is_steady;
    pln_cuda_norm norm;
    pln_cuda_part parts[PLN_LINEAR_PARTS];
} pln_cuda_linear;

typedef struct __attribute__((aligned(128))) pln_cuda_mapped_linear {
    uint64_t x_map[16]; /* a CUtensorMap */
    pln_cuda_linear linear;
} pln_cuda_mapped_linear;

#endif
