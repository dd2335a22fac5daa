/* Arguments of the kernels in lone_attention_hopper.cu. */
#ifndef PLANISH_CUDA_LONE_ATTENTION_ARGUMENTS_H
#define PLANISH_CUDA_LONE_ATTENTION_ARGUMENTS_H

#include "backends/cuda/attention/attention_arguments.h"

enum {
    PLN_LONE_HEADS = 8, /* query heads of one key head that a block takes together */
    PLN_LONE_THREADS = 32 * PLN_LONE_HEADS,
    PLN_LONE_WIDE = 512, /* the size of wide values */
    PLN_LONE_LATENT_KEYS = 64,
    PLN_LONE_PAGES = 4, /* in a round, unless the values are wide */
};

/* The blocks of a cluster, for values of that size. */
#define PLN_LONE_BLOCKS(size) ((size) == PLN_LONE_WIDE ? 1 : (size) / 64)

/* A segment's result for 16 columns of a set of heads, as a warp holds it. */
typedef struct __attribute__((aligned(64))) pln_cuda_lone_mailbox {
    float sums[32][4];
    float softmaxes[PLN_LONE_HEADS][2];
} pln_cuda_lone_mailbox;

typedef struct pln_cuda_lone_attention {
    pln_cuda_heads heads;
    uint64_t value_queries; /* aligned f16, with latent values */
    int head_sets;          /* for each key head */
    int splits;             /* the blocks that take turns at a set's segments */
    /* What may be read ahead of the wait: where the row stands, and the cache. */
    bool is_place_steady, is_past_steady;
    pln_cuda_lone_mailbox *mailboxes; /* [segment, from the row's first][set][16 columns] */
    float *partials; /* in their place with wide values, as wide_attention.cu's `merge` has them */
    int most_segments;
} pln_cuda_lone_attention;

#endif
