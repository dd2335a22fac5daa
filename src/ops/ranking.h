/* The order that every selection follows: by value, with NaN the largest, and then by lower index.
 */
#ifndef PLANISH_OPS_RANKING_H
#define PLANISH_OPS_RANKING_H

#include "ops/define.h"

enum { PLN_MAX_TOP_K = 1024 };

/* An i32 must be able to name each element of a row. */
pln_status pln_expect_indexable(const pln_buffer *x);

int32_t pln_largest_index(const pln_buffer *x, int64_t row);

/* A row's indices in falling order: a heap sort that goes only as far as it is asked. The heap is
 * at the front of `keys`, and what has left it is at the back. */
typedef struct pln_ranking {
    uint64_t *keys;
    int64_t count, heap_size;
} pln_ranking;

/* The scratch that ranking a row of the first input needs. */
size_t pln_ranking_scratch(const pln_call *call);
pln_ranking pln_rank_row(const pln_buffer *x, int64_t row, void *scratch);
int32_t pln_index_at(pln_ranking *r, int64_t place);

void pln_largest_of_row(const pln_buffer *x, int64_t row, int64_t k, void *scratch,
                        int32_t *indices);

#endif
