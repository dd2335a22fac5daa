/* The device memory that a context holds, against its memory_limit. */
#ifndef PLANISH_ENGINE_BUDGET_H
#define PLANISH_ENGINE_BUDGET_H

#include <planish/base.h>

/* Each part keeps its own figure up to date. */
typedef struct pln_budget {
    uint64_t limit; /* 0 for none */
    uint64_t cache, programs, tower;
} pln_budget;

static inline uint64_t pln_budget_used(const pln_budget *budget) {
    return budget->cache + budget->programs + budget->tower;
}

/* Fails if `extra` more bytes would pass the limit. */
static inline pln_status pln_budget_check(const pln_budget *budget, uint64_t extra) {
    unsigned long long needed = pln_budget_used(budget) + extra, limit = budget->limit;
    if (!limit || needed <= limit)
        return PLN_OK;
    return pln_fail(PLN_ERROR_LIMIT, "the context needs %llu bytes, but its memory limit is %llu",
                    needed, limit);
}

static inline bool pln_lacks_room(pln_status status) {
    return status == PLN_ERROR_MEMORY || status == PLN_ERROR_LIMIT;
}

#endif
