/* Choosing a GEMM's kernel and tiles. Every choice gives the same bits, so only speed decides. */
#ifndef PLANISH_CUDA_GEMM_PLAN_H
#define PLANISH_CUDA_GEMM_PLAN_H

#include "backends/cuda/linear/linear_parts.h"

/* A Shape that some file compiles. */
typedef struct pln_gemm_kernel {
    const char *module;
    int rows, panels;      /* of a tile, and of a warp */
    int warpgroups;        /* that multiply; 0 for any number */
    bool overlaps;         /* it has PLN_OVERLAP_REGISTERS */
    bool trades_registers; /* on Hopper: see run_gemm */
    bool folds_in_registers;
    bool needs_own_format; /* it is not worth compiling for every format */
} pln_gemm_kernel;

extern const pln_gemm_kernel pln_plain_gemm_kernel;

typedef struct pln_gemm_plan {
    const pln_gemm_kernel *kernel;
    bool is_half;          /* a block keeps to pln_cuda_overlap_bytes */
    int blocks, sm_blocks; /* in all, and on an SM at once */
    size_t scratch_bytes;
    pln_cuda_gemm args; /* without addresses and tensor maps */
} pln_gemm_plan;

/* For parts that have the same segments and K-blocks. */
pln_gemm_plan pln_plan_gemm(const pln_cuda_card *card, const pln_cuda_linear *linear);
pln_gemm_plan pln_plan_plain_gemm(const pln_cuda_card *card, const pln_cuda_linear *linear);
pln_gemm_plan pln_plan_grouped_gemm(const pln_cuda_card *card, const pln_cuda_linear *linear,
                                    int64_t choices, int experts);

/* The launch, without its arguments. */
pln_cuda_launch pln_gemm_launch(const pln_cuda_card *card, const pln_gemm_plan *plan);

#endif
