/* What attention's two files share: attention.c cuts up the work, and page.c does the arithmetic.
 */
#ifndef PLANISH_CPU_PASS_H
#define PLANISH_CPU_PASS_H

#include "backends/cpu/attention/heads.h"

enum { MOST_TASK_ROWS = 16 };

typedef pln_attention_shape geometry;

/* Neighbouring rows of one sequence, on their way through its pages. */
typedef struct pass {
    const pln_work *work;
    const geometry *g;
    const int32_t *table;
    int64_t key_head, row, rows;
    int64_t first[MOST_TASK_ROWS], end[MOST_TASK_ROWS]; /* the keys that each row may see */
    float *queries, *sums, *scores;                     /* a row for each query */
    pln_softmax_state *states;
    float *folded; /* a partial result for each query, of the segments so far */
    char *spread;  /* room for a page's 4-bit keys or values, as bytes */
    /* With value queries: a page's values laid out as keys, and their part of the scores. */
    char *values_as_keys;
    float *value_scores;
} pass;

/* Where the plain op has put its keys and values. */
static inline char *copied_kv_tile(const pln_work *work, const geometry *g, int64_t key_head,
                                   int64_t page) {
    int64_t index = key_head * pln_ceil_div(g->keys, PLN_PAGE_TOKENS) + page;
    return (char *)pln_queries_at(work, g->key_heads, 0) + index * g->kv_tile.bytes;
}

static inline int64_t position_of(const geometry *g, int64_t row) {
    return g->cached ? pln_i32s(g->cached->positions)[row] : g->keys - g->rows + row;
}

static inline bool is_latent(const geometry *g) {
    return g->cached && g->cached->value_queries;
}

/* What makes up for spread codes being 16 times too large. */
static inline float code_factor(const geometry *g) {
    return g->layout.bits == 4 ? 0x1p-4f : 1;
}

/* Takes the pass's queries through one page, and prefetches the next unless this is the last. */
void pln_attend_to_page(const pass *p, pln_worker *worker, int64_t page, bool is_last);

#endif
