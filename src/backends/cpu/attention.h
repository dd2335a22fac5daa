/* Attention over sheets (see cache.h), as the heads kind shares it with the plain op. */
#ifndef PLANISH_CPU_ATTENTION_H
#define PLANISH_CPU_ATTENTION_H

#include "backends/cpu/work.h"

/* Sets the shape and adds stage 1, and the scratch that it needs. Unless the row is lone, stage 0
 * must fill in the queries and write the cache. */
void pln_schedule_attending(pln_work *work);

/* Where a row's queries for one key head go, each as padded floats. */
float *pln_queries_at(const pln_work *work, int64_t key_head, int64_t row);

/* Does for a lone row what stage 0 would: one key head's queries, and if asked its cache write. */
void pln_prepare_lone_row(const pln_work *work, pln_worker *worker, int64_t key_head, bool writes,
                          float *queries);

/* How much of the start of a thread's scratch that needs. */
int64_t pln_preparing_bytes(const pln_heads_kernel *kernel);

/* A row's page table; NULL for padding, and after a fault. */
const int32_t *pln_page_table_of(const pln_heads_kernel *kernel, pln_worker *worker, int64_t row);

#endif
