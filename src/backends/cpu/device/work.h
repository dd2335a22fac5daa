/* A kernel, cut into stages of tasks for the thread pool. */
#ifndef PLANISH_CPU_WORK_H
#define PLANISH_CPU_WORK_H

#include <stdatomic.h>

#include "backends/cpu/device/cache.h"
#include "backends/cpu/device/thread_pool.h"
#include "core/kernel.h"

enum { PLN_MAX_STAGES = 4 };

/* How a product is cut up. Its tasks are too short to work this out each time. */
typedef struct pln_product_shape {
    int64_t rows, depth;
    int64_t batch_rows;            /* the rows that share a matmul's b: all, for a linear */
    int64_t task_rows, row_tiles;  /* the rows of a task, and how many such row tiles a batch has */
    int64_t task_tiles;            /* the tiles of a task */
    int64_t tasks[PLN_MAX_PARTS];  /* for each part, in one row tile */
    int64_t column_tasks;          /* their sum */
    int64_t stride;                /* between rows of the prepared input, as f32 */
    int64_t floats, halves, spans; /* where each form of that input starts; -1 if not needed */
    int64_t codes;                 /* the same for the spans' codes as bf16 */
    int64_t input_bytes, row_bytes; /* of all forms; of one row of the largest */
    int64_t kblock_columns;
    int64_t sums; /* where they start in a thread's scratch */
} pln_product_shape;

/* The same for attention. */
typedef struct pln_attention_shape {
    const pln_params *params;
    const pln_heads_kernel *cached; /* NULL for the plain op */
    const pln_buffer *output, *sinks, *bias;
    pln_cache_layout layout; /* of the KV tiles */
    pln_kv_tile_layout kv_tile;
    int64_t rows, key_heads, group;
    int64_t size, value_size, width; /* the last is the value size, padded */
    int64_t query_width;             /* a padded query, and then its value query if it has one */
    int64_t keys;                    /* of the plain op */
    int64_t task_rows, splits;
    int64_t segment_pages, segments; /* the second is the most that a split row has */
    bool is_lone;                    /* one row, whose tasks prepare their own heads */
} pln_attention_shape;

/* The context of every task of a kernel. */
typedef struct pln_work {
    const pln_kernel *kernel;
    const pln_device *device;
    const pln_isa *isa;
    int threads;
    /* The kernel's scratch is a shared part, and then a part for each thread. */
    int64_t shared_bytes, worker_bytes;
    pln_cpu_stage stages[PLN_MAX_STAGES]; /* one with no tasks is skipped */
    /* Unlike the scratch, these start at zero, and a kernel must leave them so. */
    int64_t counter_count;
    atomic_int *counters;
    union {
        pln_product_shape product;
        pln_attention_shape attention;
    };
} pln_work;

static inline void *pln_shared_scratch(const pln_work *work) {
    return pln_pointer(work->kernel->scratch);
}

static inline void *pln_worker_scratch(const pln_work *work, const pln_worker *worker) {
    return pln_pointer(work->kernel->scratch) + work->shared_bytes +
           worker->index * work->worker_bytes;
}

/* Each fills in the scratch sizes and the stages, from shapes alone. */
void pln_schedule_map(pln_work *work);
void pln_schedule_norm(pln_work *work);
void pln_schedule_embed(pln_work *work);
void pln_schedule_product(pln_work *work);
void pln_schedule_experts(pln_work *work);
void pln_schedule_combine(pln_work *work);
void pln_schedule_conv(pln_work *work);
void pln_schedule_delta(pln_work *work);
void pln_schedule_heads(pln_work *work);

/* A file of plain ops lists them, and ends with a row of zeros. An op that is in no list runs its
 * reference, and so does one whose `schedule` makes no stage. */
typedef struct pln_cpu_op {
    pln_op op;
    void (*schedule)(pln_work *work);
} pln_cpu_op;

extern const pln_cpu_op pln_cpu_attention_ops[], pln_cpu_softmax_ops[], pln_cpu_selection_ops[],
    pln_cpu_resize_ops[];

#endif
