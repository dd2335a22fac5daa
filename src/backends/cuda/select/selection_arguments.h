#ifndef PLANISH_CUDA_SELECTION_ARGUMENTS_H
#define PLANISH_CUDA_SELECTION_ARGUMENTS_H

#include <planish/ops.h>

#include "backends/cuda/device/walk_arguments.h"

enum {
    PLN_SELECTION_CHUNK = 128, /* the elements that share one maximum: a quad a lane */
    PLN_SELECTION_THREADS = 1024,
    PLN_MAXIMA_THREADS = 256,
    PLN_TALLY_BINS = 4096,
    PLN_TALLY_SPAN = 2048, /* the tokens that one block tallies */
    PLN_PENALIZE_THREADS = 256,
    PLN_PENALIZE_SPAN = 4 * PLN_PENALIZE_THREADS,
};

/* A row's tokens by bins of logit, likeliest first. Those of no weight are left out. */
typedef struct pln_cuda_tally {
    uint64_t weights[PLN_TALLY_BINS];
    uint32_t counts[PLN_TALLY_BINS];
    uint64_t likely_weight; /* of the tokens that min-p keeps */
    uint32_t arrivals;
} pln_cuda_tally;

typedef struct pln_cuda_selection_arguments {
    pln_cuda_array x, values;
    int32_t *indices;
    int64_t rows, length;
    pln_cuda_divisor chunks; /* in a row */
    uint64_t *maxima;        /* [rows, chunks] */
    int k;
    const int32_t *tokens, *counts; /* for log-probabilities */
    const float *settings;
    int32_t *failed;            /* [rows], or NULL */
    const int32_t *is_adjusted; /* [rows], or NULL: whether to read `adjusted` in place of x */
    const float *adjusted;
    int spans;               /* in a row */
    pln_cuda_divisor blocks; /* that share a row's spans */
    uint64_t *filed;         /* [rows, length]: each span's keys, by bin */
    /* These two only if a row has several spans. */
    pln_cuda_tally *tallies; /* [rows] */
    uint32_t *ends;          /* [rows, spans, bins]: where each bin's keys end */
    pln_cuda_fault_sink *faults;
} pln_cuda_selection_arguments;

typedef struct pln_cuda_penalize_arguments {
    pln_cuda_array logits, output;
    const int32_t *tokens;
    const float *penalties;
    int64_t vocabulary, token_count;
    pln_cuda_divisor spans; /* in a row */
} pln_cuda_penalize_arguments;

#endif
