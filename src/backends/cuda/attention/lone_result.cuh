/* The results of lone attention's segments, on their way to being folded. They pass between blocks
 * through mailboxes, as split_k.cuh's sums do, which takes no counter and no fence. */
#pragma once

#include "backends/cuda/attention/lone_attention_arguments.h"
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/device/tensor_core.cuh"

/* A warp's 16 columns, with a head for each row of a fragment. A lane has two pairs of them. */
struct LoneResult {
    static constexpr uint32_t EMPTY = 0xffffffff; /* a NaN, as is the word below it */

    float sums[4] = {};
    Softmax softmax;

    static DEVICE LoneResult empty() {
        float mark = __uint_as_float(EMPTY);
        return {{mark, mark, mark, mark}, {mark, mark}};
    }

    /* A NaN in the cache might have the mark's bits. */
    DEVICE LoneResult unlike_empty() const {
        LoneResult result = *this;
#pragma unroll
        for (float &sum : result.sums)
            sum = __uint_as_float(min(__float_as_uint(sum), EMPTY - 1));
        return result;
    }

    DEVICE bool is_empty() const {
        uint32_t highest = max(__float_as_uint(softmax.peak), __float_as_uint(softmax.total));
#pragma unroll
        for (float sum : sums)
            highest = max(highest, __float_as_uint(sum));
        return highest == EMPTY;
    }

    DEVICE void post(pln_cuda_lone_mailbox *box) const {
        asm volatile(
            "st.relaxed.gpu.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(box->sums[lane_index()]),
            "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3])
            : "memory");
        if (fragment_pair() == 0)
            asm volatile("st.relaxed.gpu.global.v2.f32 [%0], {%1, %2};" ::"l"(
                             box->softmaxes[fragment_row()]),
                         "f"(softmax.peak), "f"(softmax.total)
                         : "memory");
    }

    DEVICE void look_in(const pln_cuda_lone_mailbox *box) {
        asm volatile("ld.relaxed.gpu.global.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3])
                     : "l"(box->sums[lane_index()])
                     : "memory");
        asm volatile("ld.relaxed.gpu.global.v2.f32 {%0, %1}, [%2];"
                     : "=f"(softmax.peak), "=f"(softmax.total)
                     : "l"(box->softmaxes[fragment_row()])
                     : "memory");
    }

    DEVICE void fold_in(const LoneResult &segment) {
        Fold fold(softmax, segment.softmax);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = fold(sums[i], segment.sums[i]);
    }

    /* Waits for `count` segments, and folds them in. It is for the lanes that have a head, which
     * `lanes` names. */
    DEVICE void collect(pln_cuda_lone_mailbox *box, int pitch, int count, unsigned lanes) {
        constexpr int AT_ONCE = 4;
#pragma unroll 1
        for (; count > 0; count -= AT_ONCE, box += AT_ONCE * pitch) {
            LoneResult segments[AT_ONCE];
            bool is_early;
            do {
                is_early = false;
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++)
                    segments[i].look_in(box + min(i, count - 1) * pitch);
#pragma unroll
                for (const LoneResult &segment : segments)
                    is_early |= segment.is_empty();
            } while (__any_sync(lanes, is_early));
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                LoneResult folded = *this; /* without a branch, so that the folds overlap */
                folded.fold_in(segments[i]);
                *this = i < count ? folded : *this;
            }
        }
    }

    DEVICE void save(const pln_cuda_lone_attention &all, int head, int segment,
                     int first_column) const {
        auto *partial =
            reinterpret_cast<float2 *>(all.partials + (head * all.most_segments + segment) *
                                                          (PLN_LONE_WIDE + PLN_PARTIAL_EXTRA));
        partial[first_column / 2 + fragment_pair()] = {sums[0], sums[1]};
        partial[first_column / 2 + fragment_pair() + 4] = {sums[2], sums[3]};
        if (first_column == 0 && fragment_pair() == 0)
            partial[PLN_LONE_WIDE / 2] = {softmax.peak, softmax.total};
    }

    DEVICE void store_output(const pln_cuda_heads &args, int head, int first_column) const {
        float inverse = softmax.inverse(args, head);
        int first = head * args.value_size + first_column + 2 * fragment_pair();
        float x[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            x[i] = normalised(sums[i], inverse);
        apply_op(PLN_OP_CAST, x, x, 0.0f, args.attention_dtype);
        auto store_as = [&](pln_dtype dtype) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                store({args.output.address, dtype}, first + i / 2 * 8 + i % 2, x[i]);
        };
        args.output.dtype == PLN_BF16 ? store_as(PLN_BF16) : store_as(args.output.dtype);
    }
};
