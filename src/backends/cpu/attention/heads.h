/* What attention needs of the stage that prepares its heads. */
#ifndef PLANISH_CPU_HEADS_H
#define PLANISH_CPU_HEADS_H

#include "backends/cpu/device/work.h"

/* Adds stage 0, which writes the cache and prepares the queries. If the kernel attends, its shape
 * must be set. */
void pln_schedule_preparing(pln_work *work);

/* The shared scratch starts with the queries, as floats [key heads, rows, group, query width]. */
static inline float *pln_queries_at(const pln_work *work, int64_t key_head, int64_t row) {
    const pln_attention_shape *g = &work->attention;
    return (float *)pln_shared_scratch(work) +
           (key_head * g->rows + row) * g->group * g->query_width;
}

/* Does for a lone row what stage 0 would: one key head's queries, and if asked its cache write. */
void pln_prepare_lone_row(const pln_work *work, pln_worker *worker, int64_t key_head, bool writes,
                          float *queries);

/* How much of the start of a thread's scratch that needs. */
int64_t pln_preparing_bytes(const pln_heads_kernel *kernel);

/* A row's page table; NULL for padding, and after a fault. */
const int32_t *pln_page_table_of(const pln_heads_kernel *kernel, pln_worker *worker, int64_t row);

#endif
