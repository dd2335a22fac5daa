/* A few rows' choices, sorted by expert in a block's own shared memory. Every block of a grouped
 * GEMV does this for itself, which is quicker than waiting for a kernel that does it once. */
#pragma once

#include "backends/cuda/experts/routing.cuh"

/* The choices of one expert. Their order differs from block to block and from run to run, but no
 * result depends on it. */
struct ExpertRun {
    int expert; /* -1 for the choices with none */
    const uint16_t *choices;
    int count;
};

template <int THREADS>
struct ExpertRuns {
    static constexpr int THREAD_CHOICES = (PLN_GROUPED_CHOICES + THREADS - 1) / THREADS;

    int count, longest;                    /* of those with an expert */
    short2 heads[PLN_GROUPED_EXPERTS + 2]; /* each run's expert and first place, and then the end */
    uint16_t choices[PLN_GROUPED_CHOICES];

    DEVICE ExpertRun operator[](int run) const {
        auto uniform = [](int x) { return __shfl_sync(ALL_LANES, x, 0); };
        short2 head = heads[run];
        return {uniform(head.x), choices + head.y, uniform(heads[run + 1].y - head.y)};
    }

    /* By one warp. Lists the bins that are not empty, and leaves in each its first place. A lane
     * counts its bins' runs in the high half of a word, and their choices in the low. */
    DEVICE void list_runs(int *bins, int bin_count) {
        int share = (bin_count + WARP - 1) / WARP, first = lane_index() * share;
        int end = min(first + share, bin_count), own = 0, most = 0;
        for (int bin = first; bin < end; bin++)
            own += (bins[bin] > 0) << 16 | bins[bin], most = max(most, bin ? bins[bin] : 1);
        int through = own;
#pragma unroll
        for (int distance = 1; distance < WARP; distance *= 2) {
            int before = __shfl_up_sync(ALL_LANES, through, distance);
            through += lane_index() >= distance ? before : 0;
        }
        int run = (through - own) >> 16, place = (through - own) & 0xffff;
        for (int bin = first; bin < end; bin++) {
            int size = bins[bin];
            if (size)
                heads[run++] = make_short2(bin - 1, place);
            bins[bin] = place, place += size;
        }
        most = __reduce_max_sync(ALL_LANES, most);
        if (lane_index() == WARP - 1)
            heads[run].y = place, count = run, longest = most;
    }

    /* By the whole block, when the choices are ready. `bins` are zeros: one for each expert, after
     * one for the lack of any. */
    DEVICE void sort(const pln_cuda_experts &args, int *bins) {
        int all = args.routing.rows * args.routing.k, experts[THREAD_CHOICES],
            ranks[THREAD_CHOICES];
        auto for_each_choice = [&](auto work) {
#pragma unroll
            for (int i = 0; i < THREAD_CHOICES; i++) {
                if (i * THREADS + threadIdx.x < all)
                    work(i * THREADS + threadIdx.x, experts[i], ranks[i]);
            }
        };
        for_each_choice(
            [&](int choice, int &expert, int &) { expert = args.routing.experts[choice]; });
        for_each_choice([&](int choice, int &expert, int &rank) {
            if (static_cast<unsigned>(expert) >= args.routing.expert_count)
                expert = checked_expert(args, choice);
            rank = atomicAdd(&bins[expert + 1], 1);
        });
        __syncthreads();
        if (warp_index() == 0)
            list_runs(bins, args.routing.expert_count + 1);
        __syncthreads();
        for_each_choice(
            [&](int choice, int expert, int rank) { choices[bins[expert + 1] + rank] = choice; });
    }
};
