/* Turning the compiler's kernels into CUDA launches. */
#ifndef PLANISH_CUDA_LAUNCH_H
#define PLANISH_CUDA_LAUNCH_H

#include "backends/cuda/device/arguments.h"
#include "common/arithmetic.h"
#include "core/backend.h"

/* What launch code may know about the card. */
typedef struct pln_cuda_card {
    int sm_count;
    size_t shared_bytes; /* the most that one block may have */
    size_t window_bytes; /* the longest range for which a launch may set L2's policy */
    bool is_hopper;      /* its sm_90a kernels are in use */
} pln_cuda_card;

enum {
    PLN_CUDA_COUNTERS = 1 << 16,
    PLN_CUDA_WORK_LISTS = 2,
    PLN_CUDA_WORK_LIST_BYTES = 400 << 10,
    PLN_CUDA_SORTED_WORDS = 1 << 16,
    PLN_CUDA_MAILBOX_BYTES = 7 << 20,
};

/* Memory that all of a device's programs use, one after another. */
typedef struct pln_cuda_workspace {
    uint8_t mailboxes[PLN_CUDA_MAILBOX_BYTES]; /* all ones, which a kernel must leave so */
    uint32_t counters[PLN_CUDA_COUNTERS];      /* zeros, which a kernel must leave as zeros */
    uint8_t work_lists[PLN_CUDA_WORK_LISTS][PLN_CUDA_WORK_LIST_BYTES];
    int32_t sorted_choices[PLN_CUDA_SORTED_WORDS];
} pln_cuda_workspace;

/* The attention kernel whose work a list holds, for later layers to use again. */
typedef struct pln_cuda_listed {
    const pln_kernel *kernel;
    bool has_all_rows;
} pln_cuda_listed;

/* Where launches go: into a plan's graph, or straight onto a stream. */
typedef struct pln_cuda_recorder {
    struct pln_cuda *cuda;
    const pln_cuda_card *card;
    struct CUstream_st *stream;
    bool is_chained;       /* kernels may start before the previous one ends */
    bool has_broken_chain; /* but the next may not, after a collective or a fetch of experts */
    char *relay; /* host memory for collectives without NCCL, if the launches are to run at once */
    pln_cuda_fault_sink *faults;
    pln_cuda_workspace *workspace; /* on the device */
    bool took_half;                /* of the shared memory: see pln_cuda_overlap_bytes */
    pln_cuda_listed listed[PLN_CUDA_WORK_LISTS];
    int lists_made;
    const char *slow_path; /* why a launch of the present kernel is slow, or NULL */
    /* Likewise the choices of experts that the workspace holds sorted, in tiles of so many rows. */
    const pln_buffer *sorted;
    int sorted_rows, sorted_experts;
    const pln_buffer *scanned; /* the choices that a grouped GEMV has already waited for */
} pln_cuda_recorder;

typedef struct pln_cuda_launch {
    const char *module;   /* a .cu file, without its folder and extension */
    const char *function; /* a KERNEL in it */
    int64_t grid[3];      /* 0 means 1 */
    int threads;
    size_t shared_bytes;
    bool keeps_apart;     /* see pln_cuda_overlap_bytes */
    bool is_unchained;    /* it starts only when the previous kernel has ended */
    pln_address streamed; /* what it reads only once, and L2 should give up first */
    size_t streamed_bytes;
    void *arguments; /* the kernel's one struct, copied at once */
} pln_cuda_launch;

pln_status pln_cuda_emit(pln_cuda_recorder *recorder, const pln_cuda_launch *launch);

/* The shared memory, fixed arrays included, within which a block leaves room on its SM for one of
 * the kernel before or after.
 *
 * A chained kernel's blocks go wherever there is room when the previous kernel lets it start. If it
 * has a block for each SM and two land on one, they take twice as long, and all the others wait. So
 * kernels that ask to keep apart, and have PLN_OVERLAP_REGISTERS, take in turn over half of an SM's
 * shared memory, and over half of its registers by way of idle warps. A block then fits beside one
 * of the previous kernel, but never beside one of its own. */
int pln_cuda_overlap_bytes(const pln_cuda_card *card);

/* How one kind of kernel runs. The first two members may be NULL: see pln_backend for them. */
typedef struct pln_cuda_lowering {
    const char *(*refuses)(const pln_cuda_card *card, const pln_kernel *kernel);
    size_t (*scratch_bytes)(const pln_cuda_card *card, const pln_kernel *kernel);
    pln_status (*emit)(pln_cuda_recorder *recorder, const pln_kernel *kernel);
} pln_cuda_lowering;

/* NULL for a kernel that this back end lacks. */
const pln_cuda_lowering *pln_cuda_choose_lowering(const pln_kernel *kernel);

/* PLN_FAST linears of packed weights, on the tensor cores: for a few rows, and for any number. */
extern const pln_cuda_lowering pln_cuda_gemv_linear, pln_cuda_gemm_linear;

/* The first of those that can run the kernel. */
extern const pln_cuda_lowering pln_cuda_packed_linear;

/* PLN_FAST products of a plain bf16 input and a plain bf16 matrix. */
extern const pln_cuda_lowering pln_cuda_plain_product;

/* The device's form of the compiler's descriptions. A NULL buffer gives address 0. */
pln_cuda_array pln_cuda_array_of(const pln_buffer *buffer);
pln_cuda_epilogue pln_cuda_epilogue_of(const pln_epilogue *epilogue); /* not for a map's */
pln_cuda_norm pln_cuda_norm_of(const pln_norm *norm);
pln_cuda_weight pln_cuda_weight_of(const pln_weight *weight, pln_address address);
pln_cuda_heads pln_cuda_heads_of(pln_cuda_fault_sink *faults, const pln_kernel *kernel);

/* A buffer's last axis, and the product of the others. */
int64_t pln_cuda_columns(const pln_buffer *buffer);
int64_t pln_cuda_rows(const pln_buffer *buffer);

#endif
