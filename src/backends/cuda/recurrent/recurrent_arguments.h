/* Arguments of the kernels on a recurrent cache. */
#ifndef PLANISH_CUDA_RECURRENT_ARGUMENTS_H
#define PLANISH_CUDA_RECURRENT_ARGUMENTS_H

#include "backends/cuda/device/slot_arguments.h"

enum {
    PLN_CONV_THREADS = 128,
    PLN_CONV_ROWS = 16, /* that a thread takes in prefill */
    PLN_CONV_MOST_TAPS = 8,

    PLN_DELTA_COLUMNS = 32, /* of one head's state, that a block takes */
    PLN_DELTA_THREADS = 160,
    PLN_DELTA_PROMPT_THREADS = 384,
};

/* The state is [taps - 1][channels], oldest first. */
typedef struct pln_cuda_conv {
    pln_cuda_slots slots;
    pln_cuda_array x, weight, output;
    int channels, taps;
    pln_cuda_epilogue epilogue;
} pln_cuda_conv;

typedef struct pln_cuda_delta_heads {
    pln_cuda_head_source from; /* its source starts at the first head */
    int64_t pitch;
    float scale;
} pln_cuda_delta_heads;

/* The state is [heads][value size][key size], with zeros after each column to fill a quad. */
typedef struct pln_cuda_delta {
    pln_cuda_slots slots;
    pln_cuda_delta_heads q, k, v;
    pln_cuda_array log_decay, beta, output;
    int key_size, value_size;
    bool tiled_heads;
    /* A pass that may have both prompts and steps gives each kind of run to its own kernel. Padding
     * goes with the prompts. */
    bool takes_prompts, takes_steps;
} pln_cuda_delta;

#endif
