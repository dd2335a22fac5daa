/* Choosing a row's experts, by one warp, and finding their weights. */
#pragma once

#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/elementwise.cuh"
#include "backends/cuda/experts/experts_arguments.h"
#include "backends/cuda/select/ranking.cuh"

struct Choice {
    int expert;
    float share;
};

/* The high half of a score's key, which is never 0. */
DEVICE uint32_t rank_of(float score) {
    return make_key(score, 0) >> 32;
}

DEVICE float score_of(uint32_t rank) {
    return key_value(Key{rank} << 32);
}

/* Gives the experts outside the best groups a score of minus infinity. Lane g ranks group g. */
template <int HELD>
DEVICE void keep_best_groups(const pln_cuda_routing &routing, uint32_t (&ranks)[HELD]) {
    unsigned size = routing.expert_count / routing.groups;
    auto is_member = [&](int i, int group) {
        return i * WARP + lane_index() - group * size < size;
    };
    Key merit = 0;
#pragma unroll 1
    for (int group = 0; group < routing.groups; group++) {
        uint32_t first = 0, second = 0;
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            uint32_t rank = is_member(i, group) ? ranks[i] : 0;
            second = max(second, min(first, rank)), first = max(first, rank);
        }
        uint32_t best = __reduce_max_sync(ALL_LANES, first);
        bool holds_best = lane_index() == __ffs(__ballot_sync(ALL_LANES, first == best)) - 1;
        uint32_t next = __reduce_max_sync(ALL_LANES, holds_best ? second : first);
        if (lane_index() == group)
            merit = make_key(score_of(best) + score_of(next), group);
    }
#pragma unroll 1
    for (int group = 0; group < routing.groups; group++) {
        Key own = __shfl_sync(ALL_LANES, merit, group);
        bool is_left_out = __popc(__ballot_sync(ALL_LANES, merit > own)) >= routing.groups_used;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            ranks[i] = is_left_out && is_member(i, group) ? rank_of(-INFINITY) : ranks[i];
    }
}

/* Lane j's share of choice j, where scores are sigmoids. */
DEVICE float sigmoid_share(const pln_cuda_routing &routing, int64_t row, int expert) {
    float logit = load(routing.logits, row * routing.expert_count + expert);
    float score = lane_index() < routing.k ? sigmoid(logit) : 0.0f;
    return routing.renormalize ? score / (warp_sum(score) + 1e-20f) : score;
}

/* Takes the best expert out of the ranks, and returns it. */
template <int HELD>
DEVICE int take_best(uint32_t (&ranks)[HELD], uint32_t &best) {
    uint32_t expert = UINT32_MAX;
    best = 0;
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
    return expert;
}

/* One choice of a usual routing, without its share: the shortest way from logits to weights. */
struct QuickRouter {
    static constexpr int HELD = 4;

    const float *logits, *biases; /* the lane's first */
    int left;                     /* experts from there */

    static DEVICE bool can_take(const pln_cuda_routing &routing) {
        return routing.logits.dtype == PLN_F32 && routing.expert_count <= HELD * WARP &&
               routing.groups_used == routing.groups;
    }

    DEVICE QuickRouter(const pln_cuda_routing &routing, int row)
        : logits(reinterpret_cast<const float *>(routing.logits.address) +
                 row * routing.expert_count + lane_index()),
          biases(routing.bias + lane_index()), left(routing.expert_count - lane_index()) {}

    DEVICE int find(const pln_cuda_routing &routing, int choice) const {
        float scores[HELD], added[HELD];
        uint32_t ranks[HELD], best;
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            scores[i] = i * WARP < left ? logits[i * WARP] : 0.0f;
            added[i] = routing.bias && i * WARP < left ? biases[i * WARP] : 0.0f;
        }
#pragma unroll
        for (int i = 0; i < HELD && routing.sigmoid; i++)
            scores[i] = sigmoid(scores[i]) + added[i];
#pragma unroll
        for (int i = 0; i < HELD; i++)
            ranks[i] = i * WARP < left ? rank_of(scores[i]) : 0;
        int expert;
#pragma unroll 1
        do
            expert = take_best(ranks, best);
        while (choice-- > 0);
        return expert;
    }
};

/* A lane holds every 32nd expert's score, as its rank. */
template <int HELD>
DEVICE Choice route_among(const pln_cuda_routing &routing, int64_t row) {
    int index[HELD];
    float scores[HELD], biases[HELD];
    uint32_t ranks[HELD], picked = 0;
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        index[i] = min(i * WARP + lane_index(), routing.expert_count - 1);
        biases[i] = routing.bias ? routing.bias[index[i]] : 0.0f;
    }
    widen(routing.logits.dtype,
          fetch<1>(advanced(routing.logits, row * routing.expert_count), index), scores);
    if (routing.sigmoid) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            scores[i] = sigmoid(scores[i]) + biases[i];
    }
#pragma unroll
    for (int i = 0; i < HELD; i++)
        ranks[i] = i * WARP + lane_index() < routing.expert_count ? rank_of(scores[i]) : 0;
    if (routing.groups_used < routing.groups)
        keep_best_groups(routing, ranks);

    Choice choice = {};
#pragma unroll 1
    for (int turn = 0; turn < routing.k; turn++) {
        uint32_t best;
        int expert = take_best(ranks, best);
        if (lane_index() == turn)
            choice.expert = expert, picked = best;
    }

    if (routing.sigmoid)
        return {choice.expert, sigmoid_share(routing, row, choice.expert) * routing.scale};
    float logit = score_of(picked), largest = __shfl_sync(ALL_LANES, logit, 0);
    float weight = lane_index() < routing.k ? expf(logit - largest) : 0.0f, total = weight;
    if (!routing.renormalize) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            total += ranks[i] ? expf(score_of(ranks[i]) - largest) : 0.0f;
    }
    choice.share = weight / warp_sum(total) * routing.scale;
    return choice;
}

/* Lane j gets the row's choice j. */
template <int MOST_EXPERTS>
DEVICE Choice route_row(const pln_cuda_routing &routing, int64_t row) {
    if (routing.expert_count <= 4 * WARP)
        return route_among<4>(routing, row);
    if (routing.expert_count <= 8 * WARP)
        return route_among<8>(routing, row);
    return route_among<MOST_EXPERTS / WARP>(routing, row);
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
