/* Which keys a row sees, over a cache or plain keys, and what a bias adds to their scores. */
#pragma once

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/attention/heads.cuh"

/* None if last < first. Without a cache there is no table. */
struct Sight {
    int64_t first, last;
    const int32_t *table;
};

DEVICE int horizon_of(const pln_cuda_attention_arguments &all, int64_t row, Place place) {
    if (!all.horizons || !place.table)
        return place.position;
    int horizon = max(all.horizons[row], place.position);
    int64_t positions = int64_t{all.heads.pages.table_columns} * PLN_PAGE_TOKENS;
    if (horizon < positions)
        return horizon;
    report_fault(all.heads.faults, PLN_FAULT_POSITION, horizon, positions);
    return place.position;
}

DEVICE Sight find_sight(const pln_cuda_attention_arguments &all, int64_t row) {
    int window = all.heads.window;
    Sight sight = {};
    int64_t position;
    if (all.is_cached) {
        Place place = find_place(all.heads, row);
        position = place.position;
        sight.table = place.table, sight.last = horizon_of(all, row, place);
    } else {
        position = all.keys - all.heads.rows + row;
        sight.last = all.is_full ? all.keys - 1 : position;
        if (window > 0)
            sight.last = min(sight.last, position + window - 1);
    }
    if (window > 0)
        sight.first = max(position - window + 1, int64_t{0});
    return sight;
}

DEVICE float bias_at(const pln_cuda_bias &bias, int head, int64_t row, int64_t key) {
    return load(bias.values,
                head * bias.head_stride + row * bias.row_stride + key * bias.key_stride);
}
