/* Arguments of the kernels of a mixture of experts. A choice is one expert of one row. */
#ifndef PLANISH_CUDA_EXPERTS_ARGUMENTS_H
#define PLANISH_CUDA_EXPERTS_ARGUMENTS_H

#include "backends/cuda/device/walk_arguments.h"
#include "backends/cuda/linear/linear_arguments.h"

enum {
    PLN_EXPERTS_THREADS = 256,
    PLN_EXPERTS_MOST = 1024,
    PLN_EXACT_EXPERT_ROWS = 16, /* that share the decoding of a weight */
    PLN_GEMV_ROUTED_MOST = 512, /* the experts whose scores fit in a GEMV's registers */

    /* A grouped GEMV's block: its consumers, their panels, and the most rows in a pass over them.
     */
    PLN_GROUPED_WARPS = 4,
    PLN_GROUPED_CHAINS = 2 * PLN_GROUPED_WARPS,
    PLN_GROUPED_ROWS = 32,
    PLN_GROUPED_CHOICES = 1024, /* the most that every block can afford to sort */
    PLN_GROUPED_EXPERTS = 512,
    PLN_GROUPED_STATIC_BYTES = 4352,
};

typedef struct pln_cuda_routing {
    pln_cuda_array logits; /* address 0 if the experts are already chosen */
    int32_t *experts;      /* [rows, k] */
    float *shares;         /* [rows, k] */
    int64_t rows;
    int expert_count, k;
    bool renormalize, sigmoid;
    int groups, groups_used;
    float scale;
    const float *bias; /* [experts], or null */
} pln_cuda_routing;

typedef struct pln_cuda_experts {
    pln_cuda_routing routing;
    int x_sharing;          /* the choices that have one row of x: 1 or k */
    bool combines;          /* the choices are summed by their shares */
    bool are_choices_ready; /* they may be read ahead of the wait */
    bool guesses;           /* a GEMV reads them then in any case, and checks afterwards */
    pln_cuda_fault_sink *faults;
    pln_cuda_groups groups; /* what sorting leaves, in tiles of up to `tile_rows` */
    int tile_rows;
    int ring_bytes;     /* a grouped GEMV's */
    pln_cuda_gemv gemv; /* its one part is the first expert's */
} pln_cuda_experts;

typedef struct pln_cuda_combine_arguments {
    pln_cuda_array x, output;
    const float *shares;
    int64_t rows, columns;
    int k;
    pln_cuda_divisor quads; /* in a row */
    pln_cuda_epilogue epilogue;
    uint64_t addend; /* the usual kernel has this in place of the epilogue */
} pln_cuda_combine_arguments;

#endif
