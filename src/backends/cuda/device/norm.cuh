/* The arithmetic of the norms, shared by the norm kernels and by the prologues that fuse them.
 *
 * A row is summed in one order everywhere. Quad q goes to lane q % NORM_LANES, which takes its
 * elements in turn; each 32 lanes meet in warp_sum; and those sums are added first to last. */
#pragma once

#include "backends/cuda/device/elementwise.cuh"

constexpr int NORM_LANES = 256;

DEVICE float add_squares(float sum, const Quad &quad) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        sum = fmaf(quad.at[i], quad.at[i], sum);
    return sum;
}

/* A barrier for a block's first NORM_LANES threads. */
DEVICE void sync_lanes() {
    asm volatile("bar.sync 1, %0;" ::"n"(NORM_LANES) : "memory");
}

DEVICE float add_warp_sums(const float *partials) {
    float sum = partials[0];
#pragma unroll
    for (int warp = 1; warp < NORM_LANES / WARP; warp++)
        sum += partials[warp];
    return sum;
}

/* Finishes a row's sum among those threads. `partials` is shared memory with a float
 * a warp, and must not be written again before the next barrier. */
DEVICE float block_sum(float lane_sum, float *partials) {
    float sum = warp_sum(lane_sum);
    if (lane_index() == 0)
        partials[warp_index()] = sum;
    sync_lanes();
    return add_warp_sums(partials);
}

DEVICE float norm_factor(const pln_cuda_norm &norm, float squares, int64_t length) {
    float spread = norm.op == PLN_OP_L2_NORM ? squares : squares / static_cast<float>(length);
    return rsqrtf(spread + norm.eps);
}

/* What a quad of the normalised row is multiplied by. */
DEVICE Quad load_norm_weights(const pln_cuda_norm &norm, int64_t column, int64_t count) {
    if (!norm.weight.address)
        return {{1.0f, 1.0f, 1.0f, 1.0f}};
    Quad weights = load_quad(norm.weight, column, count);
    if (norm.one_plus_weight) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            weights.at[i] += 1.0f;
    }
    return weights;
}

/* An element of an L2 or RMS norm, before it is rounded. */
DEVICE float normalise(float x, float factor, float weight) {
    return x * factor * weight;
}
