/* Folding a GEMM's segments through the L2 cache. A lane's four sums for eight rows of x are a
 * float4, and a warp's lie side by side, so they come back to the lane that would have had them. */
#pragma once

#include "backends/cuda/linear/gemm_tile.cuh"

DEVICE float4 fold(float4 sum, float4 segment) {
    return {fold(sum.x, segment.x), fold(sum.y, segment.y), fold(sum.z, segment.z),
            fold(sum.w, segment.w)};
}

/* The lane's first float4 among the partial sums that have this number. */
template <typename S>
DEVICE float4 *find_partials(const pln_cuda_gemm &args, int number) {
    int64_t warp = int64_t{number} * args.warpgroups * 4 + warp_index();
    return reinterpret_cast<float4 *>(args.partials) + warp * S::PANELS * (S::ROWS / 8) * WARP +
           lane_index();
}

/* Calls work(the four sums, their place among the partials) for the rows that exist. */
template <typename S, typename Work>
DEVICE void for_each_quad(typename S::Sums &sums, float4 *partials, int rows, Work work) {
#pragma unroll
    for (int i = 0; i < S::PANELS * S::ROWS / 8; i++) {
        int group = i % (S::ROWS / 8);
        if (8 * group < rows)
            work(&sums[i / (S::ROWS / 8)][4 * group], partials + i * WARP);
    }
}

template <typename S>
DEVICE void store_partials(typename S::Sums &sums, float4 *partials, int rows) {
    for_each_quad<S>(sums, partials, rows, [](const float *x, float4 *place) {
        __stcg(place, float4{x[0], x[1], x[2], x[3]});
    });
}

/* L2 does the fold, so the thread need not wait. Only this thread adds there, in program order. */
DEVICE void fold_into(float4 *place, const float *x) {
#if __CUDA_ARCH__ >= 900
    asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(place),
                 "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3])
                 : "memory");
#else
#pragma unroll
    for (int i = 0; i < 4; i++)
        atomicAdd(&place->x + i, x[i]);
#endif
}

/* For a block that takes all the segments in turn, and has no registers for a second set of sums.
 * After the last segment, the sums are whole. */
template <typename S>
DEVICE void fold_in_turn(const pln_cuda_gemm &args, const Tile &tile, int segment,
                         typename S::Sums &sums) {
    float4 *partials = find_partials<S>(args, blockIdx.x);
    if (segment == 0)
        return store_partials<S>(sums, partials, S::ROWS);
    if (segment + 1 < tile.end_segment)
        return for_each_quad<S>(sums, partials, S::ROWS,
                                [](const float *x, float4 *place) { fold_into(place, x); });
    for_each_quad<S>(sums, partials, S::ROWS, [](float *x, const float4 *place) {
        float4 sum = fold(__ldcg(place), {x[0], x[1], x[2], x[3]});
        x[0] = sum.x, x[1] = sum.y, x[2] = sum.z, x[3] = sum.w;
    });
}

/* Counts the warp in, and returns how many came before it. The last of `count` leaves zero. */
DEVICE uint32_t count_in(uint32_t *counter, uint32_t count) {
    uint32_t before = 0;
    __syncwarp();
    if (lane_index() == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(count - 1)
                     : "memory");
    __syncwarp();
    return __shfl_sync(ALL_LANES, before, 0);
}

/* The groups of eight rows that a warp finishes: every `step`th from `first`. */
struct FoldRows {
    int first, step;
};

/* Blocks that all run at once need no counter and no fence. Their partial sums go to mailboxes,
 * which hold PLN_EMPTY_MAILBOX until then. The warp that folds them waits until they do not, and
 * empties them again. */
DEVICE void post(float4 *mailbox, uint4 words) {
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(mailbox),
                 "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
}

/* The mark is a NaN, and so is the word below it. */
DEVICE uint32_t unlike_empty(float sum) {
    return min(__float_as_uint(sum), PLN_EMPTY_MAILBOX - 1);
}

DEVICE float4 look_in(const float4 *mailbox) {
    float4 x;
    asm volatile("ld.relaxed.gpu.global.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w)
                 : "l"(mailbox)
                 : "memory");
    return x;
}

DEVICE bool is_empty(float4 x) {
    return max(max(__float_as_uint(x.x), __float_as_uint(x.y)),
               max(__float_as_uint(x.z), __float_as_uint(x.w))) == PLN_EMPTY_MAILBOX;
}

/* `each(work)` calls work(where the sums go, their mailbox). */
template <typename Each>
DEVICE void collect_mail(Each each) {
    constexpr uint32_t EMPTY = PLN_EMPTY_MAILBOX;
    bool is_early;
    do {
        is_early = false;
        each([](float4 &x, float4 *mailbox) { x = look_in(mailbox); });
        each([&](float4 &x, float4 *) { is_early |= is_empty(x); });
    } while (__any_sync(ALL_LANES, is_early));
    each([](float4 &, float4 *mailbox) { post(mailbox, {EMPTY, EMPTY, EMPTY, EMPTY}); });
}

/* Attention may have pushed them out of L2. */
template <typename S>
DEVICE void prefetch_mailboxes(const pln_cuda_gemm &args, const Tile &tile) {
    if (lane_index() == 0)
        prefetch_bytes(reinterpret_cast<uint64_t>(
                           find_partials<S>(args, tile.index * args.splits + tile.first_segment)),
                       S::PANELS * S::ROWS / 8 * WARP * sizeof(float4));
}

/* After a warp has stored its partial sums, this meets the same warp of the tile's other blocks.
 * If they all run at once they wait for each other, and share the rows. Otherwise waiting could
 * block one that has yet to start, so the last to come takes them all. */
template <typename S>
DEVICE FoldRows meet_other_splits(const pln_cuda_gemm &args, const Tile &tile) {
    uint32_t *counter = args.counters + tile.index * PLN_LINEAR_WARPS + warp_index();
    uint32_t splits = args.splits;
    if (!args.is_one_wave)
        return {count_in(counter, splits) == splits - 1 ? 0 : S::ROWS, 1};
    /* The counter goes on to count those that leave, and so returns to zero. */
    for (uint32_t arrived = count_in(counter, 2 * splits) + 1; arrived < splits;) {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                     : "=r"(arrived)
                     : "l"(counter)
                     : "memory");
        arrived = __reduce_min_sync(ALL_LANES, arrived);
    }
    if (lane_index() == 0)
        asm volatile("red.relaxed.gpu.global.inc.u32 [%0], %1;" ::"l"(counter), "r"(2 * splits - 1)
                     : "memory");
    return {tile.first_segment, args.splits};
}

template <typename S>
DEVICE FoldRows share_with_other_splits(const pln_cuda_gemm &args, const Tile &tile,
                                        typename S::Sums &sums) {
    float4 *partials = find_partials<S>(args, tile.index * args.splits + tile.first_segment);
    if (!S::HAS_MAILBOXES || !args.uses_mailboxes) {
        store_partials<S>(sums, partials, tile.rows);
        return meet_other_splits<S>(args, tile);
    }
    for_each_quad<S>(sums, partials, tile.rows, [](const float *x, float4 *mailbox) {
        post(mailbox,
             {unlike_empty(x[0]), unlike_empty(x[1]), unlike_empty(x[2]), unlike_empty(x[3])});
    });
    /* With warp_index(), ptxas would keep the main loop out of uniform registers. */
    return {(tile.first_segment + uniform_warp_index()) & (args.splits - 1), args.splits};
}

/* The whole sums of GROUPS groups from `first`, every `step`th. */
template <typename S, int GROUPS>
DEVICE void gather_splits(const pln_cuda_gemm &args, const Tile &tile, int panel, int first,
                          int step, float4 (&sums)[GROUPS]) {
    float4 *partials =
        find_partials<S>(args, tile.index * args.splits) + panel * S::ROWS / 8 * WARP;
    int pitch = args.warpgroups * 4 * S::PANELS * (S::ROWS / 8) * WARP;
    float4 segments[GROUPS][PLN_MAX_SEGMENTS] = {};
    auto for_each_partial = [&](auto work) {
#pragma unroll
        for (int i = 0; i < GROUPS * PLN_MAX_SEGMENTS; i++) {
            int group = first + i / PLN_MAX_SEGMENTS * step, segment = i % PLN_MAX_SEGMENTS;
            if (8 * group < tile.rows && segment < args.splits)
                work(segments[i / PLN_MAX_SEGMENTS][segment],
                     partials + segment * pitch + group * WARP);
        }
    };
    if (S::HAS_MAILBOXES && args.uses_mailboxes)
        collect_mail(for_each_partial);
    else
        for_each_partial([](float4 &x, float4 *place) { x = __ldcg(place); });
#pragma unroll
    for (int i = 0; i < GROUPS; i++) {
        sums[i] = segments[i][0];
#pragma unroll
        for (int segment = 1; segment < PLN_MAX_SEGMENTS; segment++)
            sums[i] = segment < args.splits ? fold(sums[i], segments[i][segment]) : sums[i];
    }
}
