/* Arguments of the kernels in wide_attention.cu. */
#ifndef PLANISH_CUDA_WIDE_ATTENTION_ARGUMENTS_H
#define PLANISH_CUDA_WIDE_ATTENTION_ARGUMENTS_H

#include "backends/cuda/attention/attention_arguments.h"

enum {
    PLN_WIDE_QUERIES = 16, /* of a warpgroup */
    PLN_WIDE_MOST_WARPGROUPS = 2,
    PLN_WIDE_MOST_SLOTS = 3,
    PLN_WIDE_SCORE_PITCH = PLN_PAGE_TOKENS + 8, /* for the warps' highest, and no bank conflicts */
    PLN_MERGE_THREADS = 128,
};

typedef struct pln_cuda_wide_attention {
    pln_cuda_attention_arguments all;
    int key_atoms, value_atoms; /* of 64 columns */
    int slots, slot_bytes;
    /* The queries that a row counts for: the heads that share a key head, or whole tiles. */
    int row_queries;
    int first_shift;  /* of the segments: see order.h */
    bool reads_early; /* no kernel of the program writes what says where the rows stand */
    /* Null unless segments go to different blocks. It is
     * [row][head][segment, from the row's first][value size + PLN_PARTIAL_EXTRA]. */
    float *partials;
    int most_segments;
} pln_cuda_wide_attention;

#endif
