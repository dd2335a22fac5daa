/* Arguments of the kernels in decode_attention.cu and work_list.cu. */
#ifndef PLANISH_CUDA_DECODE_ATTENTION_ARGUMENTS_H
#define PLANISH_CUDA_DECODE_ATTENTION_ARGUMENTS_H

#include "backends/cuda/attention/attention_arguments.h"

enum {
    PLN_ATTEND_THREADS = 256,
    PLN_ATTEND_HEADS = 8, /* query heads of one key head that a block takes together */
    PLN_ATTEND_MOST_STAGES = 3,
    PLN_ATTEND_PROLOGUE_ROWS = 512,

    PLN_LIST_THREADS = 1024,
    PLN_LIST_ROWS = 4096,
    PLN_LIST_PARTIALS = 4096,
};

/* Keys for one row to attend to: all that it sees, or one segment of them if the row is split. */
typedef struct __attribute__((aligned(16))) pln_cuda_attention_item {
    int row, sequence, position; /* the sequence is -1 for padding */
    int first_key, last_key;
    /* A split row's number among those, its partial results, and which of them this item makes. */
    int split_row, first_partial, partials, partial;
    int meets_other_rows; /* the row reads keys that other rows of the pass bring */
} pln_cuda_attention_item;

/* The longest items come first. */
typedef struct pln_cuda_work_list {
    int count;
    pln_cuda_attention_item items[PLN_LIST_ROWS + PLN_LIST_PARTIALS];
} pln_cuda_work_list;

typedef struct pln_cuda_decode_attention_arguments {
    pln_cuda_heads heads;
    int key_pitch;
    int head_sets; /* of up to PLN_ATTEND_HEADS query heads, for each key head: a block an item each
                    */
    int stages;
    pln_cuda_work_list *list;
    float *partials; /* [partial][query head][head_size + PLN_PARTIAL_EXTRA] */
    uint32_t *counters;

    /* For making the list. */
    int64_t first_row;
    int rows;
    bool takes_all; /* or else only the lone rows */
    int most_partials;
    /* A row is split if it has more pages than `split_pages` and this share of all rows' together.
     */
    int split_pages;
    float split_share;
} pln_cuda_decode_attention_arguments;

#endif
