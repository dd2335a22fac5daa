/* Arguments of the tensor-core linears: the GEMV for a few rows, and the GEMM for the rest. */
#ifndef PLANISH_CUDA_LINEAR_ARGUMENTS_H
#define PLANISH_CUDA_LINEAR_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"
#include "backends/cuda/linear/formats.h"
#include "backends/cuda/linear/order.h"

enum {
    PLN_LINEAR_PARTS = 4,
    PLN_LINEAR_WARPS = 12, /* the most that multiply in a block */
    PLN_GEMV_ROWS = 8,
    PLN_MAILBOX_ROWS = 64, /* in a larger tile, emptying them costs more than they save */
    PLN_COPYING_WARPS = 4, /* a GEMV's producers on a card without TMA; with it, one will do */
    PLN_ROW_PADDING = 16,  /* bytes after a row of x in a GEMV's shared memory: no bank conflicts */
};

/* With this many registers a thread, an SM holds blocks of two kernels at once. */
#define PLN_OVERLAP_REGISTERS 72

/* One output of a fused product, as in pln_part. */
typedef struct pln_cuda_part {
    pln_cuda_weight weight; /* from the panel that holds the part's first column */
    uint64_t up_address;    /* likewise, in the same layout */
    int format;             /* one of formats.h, or else the weight's code */
    int panels, kblocks;    /* a panel has that many K-blocks */
    int segments, segment_kblocks;
    int skipped; /* rows of the first panel that come before the part */
    int columns;

    int first;         /* its first block in a GEMV, and its first warpgroup in a GEMM */
    int stage_kblocks; /* of each panel, in a stage of the ring */
    int block_panels, round_panels; /* GEMV: those that a block takes in all, and at once */

    /* The usual cases, which skip the epilogue's interpreter: f32 sums with SiLU or GELU's tanh
     * form as the gate if any, or bf16 sums with none; then at most an addend of that dtype; all in
     * aligned pairs. */
    bool is_common, has_addend;
    pln_op gate;
    float gate_scalar;
    const float *biases[2]; /* of experts: for the weight and the up weight; each may be null */
    pln_dtype dtype;
    pln_cuda_array output;
    pln_cuda_epilogue epilogue;
} pln_cuda_part;

typedef struct pln_cuda_linear {
    pln_cuda_array x;
    int rows, depth;
    int stages, stage_bytes;
    int lead_stages; /* still to be fetched when the next kernel may start */
    int part_count;
    pln_cuda_part parts[PLN_LINEAR_PARTS];
} pln_cuda_linear;

typedef struct pln_cuda_gemv {
    int x_pitch; /* bytes a row of x in shared memory */
    /* The stages in flight at once while the ring is first filled, and from then on. */
    int first_in_flight, in_flight;
    bool norm_is_steady;
    pln_cuda_norm norm;
    pln_cuda_linear linear;
} pln_cuda_gemv;

/* Rows that chose one expert, and that a GEMM multiplies together: `count` of the sorted choices
 * from `first`. */
typedef struct pln_cuda_expert_tile {
    int expert, first, count;
} pln_cuda_expert_tile;

/* What makes a GEMM a grouped one, over a stack of experts. All is null in any other. */
typedef struct pln_cuda_groups {
    int32_t *sorted; /* the choices, by expert */
    pln_cuda_expert_tile *tiles;
    int32_t *tile_count;
    int x_sharing; /* the choices that have one row of x: 1 or k */
} pln_cuda_groups;

#define PLN_EMPTY_MAILBOX 0xffffffffu

/* A GEMM's parts all have the same segments and K-blocks. */
typedef struct __attribute__((aligned(128))) pln_cuda_gemm {
    uint64_t x_map[16], weight_map[16]; /* CUtensorMaps; only a plain weight has one */
    bool is_x_mapped;
    bool is_read_once;   /* the weights, which then need not stay in L2 */
    bool is_one_wave;    /* all blocks run at once, and each has one tile */
    bool uses_mailboxes; /* for its partial sums: see split_k.cuh */
    int warpgroups;      /* that multiply */
    int row_tiles, column_tiles;
    pln_cuda_divisor inner_tiles; /* those that neighbouring blocks run through: see find_tile */
    int slot_bytes;               /* a panel's part of a stage */
    int splits;                   /* blocks that share an output tile: 1, or one a segment */
    int first_in_flight;          /* stages on their way at once, until the ring has been full */
    float *partials;
    uint32_t *counters;
    pln_cuda_groups groups;
    pln_cuda_linear linear;
} pln_cuda_gemm;

#endif
