/* Arguments of the kernels in decode_attention.cu. */
#ifndef PLANISH_CUDA_DECODE_ATTENTION_ARGUMENTS_H
#define PLANISH_CUDA_DECODE_ATTENTION_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum {
    PLN_ATTEND_WARPS = 8,
    PLN_ATTEND_HEADS = 8, /* query heads of one key head that a block takes together */
    PLN_ATTEND_SPLITS = 16,
    PLN_ATTEND_PROLOGUE_ROWS = 64,
    PLN_PARTIAL_EXTRA = 4, /* floats after a partial result: its peak and its total, padded */
};

typedef struct pln_cuda_decode_attention_arguments {
    pln_cuda_heads heads;
    int teams;       /* sets of up to PLN_ATTEND_HEADS query heads, for each key head */
    int team_blocks; /* blocks that share one team's splits of one row */
    bool is_steady;  /* the rows, rotation and norm weights may be read early */
    float *partials; /* [row][query head][split][head_size + PLN_PARTIAL_EXTRA] */
    uint32_t *counters;
} pln_cuda_decode_attention_arguments;

#endif
