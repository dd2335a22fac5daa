/* The row counts that programs are compiled for. Few keep compiling rare, and close ones keep
 * padding cheap: an eighth at most, once past the size at which reading the weights takes longer.
 */
#ifndef PLANISH_ENGINE_BUCKETS_H
#define PLANISH_ENGINE_BUCKETS_H

#include "common/arithmetic.h"

#include <stdbool.h>
#include <stddef.h>

/* The distance between the buckets near `rows`. */
static inline size_t pln_bucket_gap(size_t rows, bool on_host) {
    if (rows <= 1 || (!on_host && rows <= 4))
        return rows <= 2 ? 1 : 4;
    size_t gap = on_host ? 2 : rows <= 64 ? 8 : 16;
    while (16 * gap < rows)
        gap *= 2;
    return gap;
}

static inline size_t pln_bucket_above(size_t rows, bool on_host) {
    return pln_round_up(rows, pln_bucket_gap(rows, on_host));
}

/* Rounds down, unless that leaves nothing. */
static inline size_t pln_bucket_below(size_t rows, bool on_host) {
    size_t gap = pln_bucket_gap(rows, on_host);
    return rows < gap ? rows : rows - rows % gap;
}

#endif
