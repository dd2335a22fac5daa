/* The arithmetic of order.h between the two products. Four lanes share a query, as in a fragment's
 * row, and each has 16 of a page's scores. `each(visit)` calls visit(score) on those, in order. */
#pragma once

#include "backends/cuda/attention/order.h"
#include "backends/cuda/device/elementwise.cuh"

constexpr float LOG2_E = 1.44269504f;

DEVICE float fast_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* What exponents are counted from, so that a query that has seen nothing makes no NaN. */
DEVICE float base_of(float peak) {
    return peak == -INFINITY ? 0.0f : peak;
}

/* Leaves tanh(score * scale / cap): the cap itself is applied with the exponent. */
template <typename Each>
DEVICE void cap_scores(const pln_cuda_heads &args, Each each) {
    float steepness = 2.0f * args.scale / args.soft_cap;
    each([&](float &x) { x = fmaf(2.0f, sigmoid(x * steepness), -1.0f); });
}

template <typename Each>
DEVICE float highest_score(Each each) {
    float highest = -INFINITY;
    each([&](float &x) { highest = fmaxf(highest, x); });
    highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 1));
    return fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 2));
}

/* A query's running maximum, times log2(e), and the sum of its weights. */
struct Softmax {
    float peak = -INFINITY, total = 0.0f;

    /* Turns a page's scores into weights. Returns what the sums so far must be multiplied by. */
    template <typename Each>
    DEVICE float weigh(const pln_cuda_heads &args, float highest, Each each) {
        float to_exponent = (args.soft_cap > 0.0f ? args.soft_cap : args.scale) * LOG2_E;
        highest = fmaxf(peak, highest * to_exponent);
        float base = base_of(highest), kept = fast_exp2(peak - base);
        peak = highest, total *= kept;
        each([&](float &x) { total += x = fast_exp2(fmaf(x, to_exponent, -base)); });
        return kept;
    }

    /* Until here each lane has had its own part of the total. */
    DEVICE void end_segment() {
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
    }

    /* What the sums of a head are at last multiplied by. Its sink is a score with no value. */
    DEVICE float inverse(const pln_cuda_heads &args, int head) const {
        if (total == 0.0f)
            return 0.0f;
        float sunk = args.sinks ? fast_exp2(fmaf(args.sinks[head], LOG2_E, -peak)) : 0.0f;
        return __fdividef(1.0f, total + sunk);
    }
};

/* Takes a segment's softmax into that of the segments before it, and then folds their sums. */
struct Fold {
    float kept, added;

    DEVICE Fold(Softmax &whole, Softmax segment) {
        float peak = fmaxf(whole.peak, segment.peak);
        kept = fast_exp2(whole.peak - base_of(peak)),
        added = fast_exp2(segment.peak - base_of(peak));
        whole = {peak, (*this)(whole.total, segment.total)};
    }

    DEVICE float operator()(float whole, float segment) const {
        return fmaf(whole, kept, segment * added);
    }
};

/* Adding zero gives a zero one sign, however many unseen pages came after it. */
DEVICE float normalised(float sum, float inverse) {
    return fmaf(sum, inverse, 0.0f);
}
