/* Attention over sheets (see cache.h), as the heads family shares it with the plain op. */
#ifndef PLANISH_CPU_ATTENTION_H
#define PLANISH_CPU_ATTENTION_H

#include "backends/cpu/work.h"

/* Adds stages 1 and 2, and the scratch that they need. Stage 0 must fill in the queries. */
void pln_schedule_attending(pln_work *work);

/* Where one head of one row of q goes, as padded floats. */
float *pln_query_at(const pln_work *work, int64_t row, int64_t head);

/* A row's page table; NULL for padding, and after a fault. */
const int32_t *pln_page_table_of(const pln_heads_kernel *kernel, pln_worker *worker, int64_t row);

#endif
