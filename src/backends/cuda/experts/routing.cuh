/* Choosing a row's experts, by one warp, and finding their weights. */
#pragma once

#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/experts/experts_arguments.h"
#include "backends/cuda/select/ranking.cuh"

struct Choice {
    int expert;
    float share;
};

/* A lane holds every 32nd logit, as its rank: the high half of its key, which is never 0. */
template <int HELD>
DEVICE Choice route_among(const pln_cuda_routing &routing, int64_t row) {
    int index[HELD];
    float logits[HELD];
    uint32_t ranks[HELD], picked = 0;
#pragma unroll
    for (int i = 0; i < HELD; i++)
        index[i] = min(i * WARP + lane_index(), routing.expert_count - 1);
    widen(routing.logits.dtype,
          fetch<1>(advanced(routing.logits, row * routing.expert_count), index), logits);
#pragma unroll
    for (int i = 0; i < HELD; i++)
        ranks[i] =
            i * WARP + lane_index() < routing.expert_count ? make_key(logits[i], 0) >> 32 : 0;

    Choice choice = {};
#pragma unroll 1
    for (int turn = 0; turn < routing.k; turn++) {
        uint32_t best = 0, expert = UINT32_MAX;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            best = max(best, ranks[i]);
        best = __reduce_max_sync(ALL_LANES, best);
#pragma unroll
        for (int i = HELD - 1; i >= 0; i--)
            expert = ranks[i] == best ? i * WARP + lane_index() : expert;
        expert = __reduce_min_sync(ALL_LANES, expert);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            ranks[i] = i * WARP + lane_index() == expert ? 0 : ranks[i];
        if (lane_index() == turn)
            choice.expert = expert, picked = best;
    }

    float logit = key_value(Key{picked} << 32), largest = __shfl_sync(ALL_LANES, logit, 0);
    float weight = lane_index() < routing.k ? expf(logit - largest) : 0.0f, total = weight;
    if (!routing.renormalize) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            total += ranks[i] ? expf(key_value(Key{ranks[i]} << 32) - largest) : 0.0f;
    }
    choice.share = weight / warp_sum(total);
    return choice;
}

/* Lane j gets the row's choice j. */
DEVICE Choice route_row(const pln_cuda_routing &routing, int64_t row) {
    if (routing.expert_count <= 4 * WARP)
        return route_among<4>(routing, row);
    if (routing.expert_count <= 8 * WARP)
        return route_among<8>(routing, row);
    return route_among<PLN_EXPERTS_MOST / WARP>(routing, row);
}

DEVICE void save_choice(const pln_cuda_routing &routing, int64_t row, Choice choice) {
    if (lane_index() >= routing.k)
        return;
    routing.experts[row * routing.k + lane_index()] = choice.expert;
    routing.shares[row * routing.k + lane_index()] = choice.share;
}

/* A choice's expert, or -1 for none. */
DEVICE int checked_expert(const pln_cuda_experts &args, int64_t choice) {
    int expert = args.routing.experts[choice];
    if (expert < args.routing.expert_count)
        return max(expert, -1);
    report_fault(args.faults, PLN_FAULT_EXPERT, expert, args.routing.expert_count);
    return -1;
}
