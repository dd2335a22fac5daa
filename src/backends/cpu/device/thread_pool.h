/* The threads that run a program. */
#ifndef PLANISH_CPU_THREAD_POOL_H
#define PLANISH_CPU_THREAD_POOL_H

#include <planish/base.h>

#include "core/fault.h"

typedef struct pln_thread_pool pln_thread_pool;

/* One thread's view of a stage. */
typedef struct pln_worker {
    int index;        /* below the thread count */
    int64_t prepared; /* the tasks' own note of what this thread's scratch holds; -1 at first */
    pln_fault fault;  /* a task reports here */
} pln_worker;

/* Tasks that may run in any order and on any thread, once every earlier stage has finished. */
typedef struct pln_cpu_stage {
    void (*run)(const void *context, pln_worker *worker, int64_t task);
    const void *context;
    int64_t tasks;
} pln_cpu_stage;

/* `threads` counts the caller of pln_thread_pool_run. */
pln_status pln_thread_pool_new(int threads, pln_thread_pool **pool);
void pln_thread_pool_free(pln_thread_pool *pool);

/* Runs the stages in order, and returns the fault of the earliest task that had one. Calls from
 * several threads take turns. */
pln_fault pln_thread_pool_run(pln_thread_pool *pool, const pln_cpu_stage *stages, size_t count);

/* Whether an index is below its limit and not negative. If not, the task has a fault. */
static inline bool pln_worker_check(pln_worker *worker, pln_fault_kind kind, int32_t index,
                                    int64_t limit) {
    bool is_inside = index >= 0 && index < limit;
    if (!is_inside && worker->fault.kind == PLN_FAULT_NONE)
        worker->fault = (pln_fault){.kind = kind, .value = index, .limit = limit};
    return is_inside;
}

#endif
