/* Turning the compiler's kernels into CUDA launches. */
#ifndef PLANISH_CUDA_LAUNCH_H
#define PLANISH_CUDA_LAUNCH_H

#include "backends/cuda/device/arguments.h"
#include "common/arithmetic.h"
#include "core/backend.h"

/* What launch code may know about the card. */
typedef struct pln_cuda_card {
    int processors;
    size_t shared_bytes; /* the most that one block may have */
    bool is_hopper;      /* its sm_90a kernels are in use */
} pln_cuda_card;

enum { PLN_CUDA_COUNTERS = 1 << 16 };

/* Where launches go: into a plan's graph, or straight onto a stream. */
typedef struct pln_cuda_recorder {
    struct pln_cuda *cuda;
    const pln_cuda_card *card;
    struct CUstream_st *stream;
    bool is_chained; /* kernels may start before the previous one ends */
    pln_cuda_fault_sink *faults;
    uint32_t *counters; /* PLN_CUDA_COUNTERS zeros, which a kernel must leave as zeros */
    bool took_half;     /* the last launch's takes_half */
} pln_cuda_recorder;

typedef struct pln_cuda_launch {
    const char *module;   /* a file of kernels/, without .cu */
    const char *function; /* a KERNEL in it */
    int64_t grid[3];      /* 0 means 1 */
    int threads;
    size_t shared_bytes;
    bool takes_half; /* a block takes over half of a processor's shared memory */
    void *arguments; /* the kernel's one struct, copied at once */
} pln_cuda_launch;

pln_status pln_cuda_emit(pln_cuda_recorder *recorder, const pln_cuda_launch *launch);

/* Half of a processor's shared memory.
 *
 * A chained kernel's blocks go wherever there is room when the previous kernel lets it start. Two
 * of them on one processor take twice as long, and all the others wait. So kernels with a block for
 * each processor take over half of its shared memory and over half of its registers in turn: a
 * block then fits beside one of the previous kernel, but never beside one of its own. */
static inline size_t pln_cuda_half_shared(const pln_cuda_card *card) {
    return (card->shared_bytes + 1024) / 2; /* the driver keeps 1 KB a block */
}

/* How one kind of kernel runs. The first two members may be NULL: see pln_backend for them. */
typedef struct pln_cuda_lowering {
    const char *(*refuses)(const pln_cuda_card *card, const pln_kernel *kernel);
    size_t (*scratch_bytes)(const pln_cuda_card *card, const pln_kernel *kernel);
    pln_status (*emit)(pln_cuda_recorder *recorder, const pln_kernel *kernel);
} pln_cuda_lowering;

/* NULL for a kernel that this back end lacks. */
const pln_cuda_lowering *pln_cuda_choose_lowering(const pln_kernel *kernel);

/* PLN_FAST linears of packed weights, on the tensor cores. */
extern const pln_cuda_lowering pln_cuda_decode_linear, pln_cuda_prefill_linear;

/* PLN_FAST products of a plain bf16 input and a plain bf16 matrix. */
extern const pln_cuda_lowering pln_cuda_plain_product;

/* PLN_FAST attention at decode, over a 16-bit or quantised cache whose head size is a multiple
 * of 8. */
extern const pln_cuda_lowering pln_cuda_decode_attention;

/* The device's form of the compiler's descriptions. A NULL buffer gives address 0. */
pln_cuda_array pln_cuda_array_of(const pln_buffer *buffer);
pln_cuda_epilogue pln_cuda_epilogue_of(const pln_epilogue *epilogue); /* not for a map's */
pln_cuda_norm pln_cuda_norm_of(const pln_norm *norm);
pln_cuda_weight pln_cuda_weight_of(const pln_weight *weight, pln_address address);
pln_cuda_heads pln_cuda_heads_of(const pln_cuda_recorder *recorder, const pln_kernel *kernel);

/* A buffer's last axis, and the product of the others. */
int64_t pln_cuda_columns(const pln_buffer *buffer);
int64_t pln_cuda_rows(const pln_buffer *buffer);

#endif
