/* The norm in front of a GEMV. Every block works it out for itself, with its first NORM_LANES
 * threads, and leaves it in shared memory as bf16, padded with zeros to whole K-blocks. */
#pragma once

#include "backends/cuda/device/norm.cuh"
#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/linear/linear_arguments.h"

/* From the end of the previous kernel, every instruction adds to the time of a step. This makes the
 * compiler work values out where they are written, ahead of the wait, and not where they are used.
 */
template <typename... Words>
DEVICE void settle(Words &...words) {
    auto one = [](auto &word) { asm volatile("" : "+r"(word)); };
    (one(words), ...);
}

struct NormPrologue {
    /* That a thread holds, of x and of the weights. */
    static constexpr int USUAL_QUADS = 4, MOST_QUADS = 6;

    const pln_cuda_gemv &args;
    uint8_t *x_rows;
    float (*warp_sums)[NORM_LANES / WARP]; /* for each row */

    static DEVICE int column_of(int quad) {
        return (quad * NORM_LANES + threadIdx.x) * 4;
    }

    DEVICE int padded_depth() const {
        return (args.x_pitch - PLN_ROW_PADDING) / 2;
    }

    DEVICE float find_factor(int row, float squares) const {
        return norm_factor(args.norm, block_sum(squares, warp_sums[row]), args.linear.depth);
    }

    static DEVICE void store(uint32_t target, const Quad &y) {
        *static_cast<uint2 *>(__cvta_shared_to_generic(target)) = {
            pack_pair(PLN_BF16, y.at[0], y.at[1]), pack_pair(PLN_BF16, y.at[2], y.at[3])};
    }

    /* The thread's quads from its first, with zeros past the row's end, which is `left` on. */
    template <int QUADS>
    static DEVICE void load_floats(uint64_t first, int left, Quad (&quads)[QUADS]) {
        const float4 *source = reinterpret_cast<const float4 *>(first);
        __builtin_assume(__isGlobal(source));
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            float4 x = q * NORM_LANES < left ? source[q * NORM_LANES] : float4{};
            quads[q] = Quad{{x.x, x.y, x.z, x.w}};
        }
    }

    /* Aligned f32 rows that fit in registers, with the weights fetched before the wait. */
    template <int QUADS>
    DEVICE void run_in_registers() const {
        Quad weights[QUADS], x[QUADS];
        int left = args.linear.depth / 4 - threadIdx.x, room = padded_depth() / 4 - threadIdx.x;
        uint64_t source = args.linear.x.address + 16 * threadIdx.x;
        uint32_t target = shared_address(x_rows) + 8 * threadIdx.x;
        load_floats(args.norm.weight.address + 16 * threadIdx.x, left, weights);
#pragma unroll
        for (int i = 0; i < 4 * QUADS && args.norm.one_plus_weight; i++)
            weights[i / 4].at[i % 4] += 1.0f;
        settle(left, room, target);
        asm volatile("" : "+l"(source));
        wait_for_inputs();
#pragma unroll 1
        for (int row = 0;; source += 4 * args.linear.depth, target += args.x_pitch) {
            load_floats(source, left, x);
            float squares = 0.0f;
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                squares = add_squares(squares, x[q]);
            float factor = find_factor(row, squares);
#pragma unroll
            for (int q = 0; q < QUADS; q++) {
                Quad y;
#pragma unroll
                for (int i = 0; i < 4; i++)
                    y.at[i] = normalise(x[q].at[i], factor, weights[q].at[i]);
                if (q * NORM_LANES < room)
                    store(target + 8 * NORM_LANES * q, y);
            }
            if (++row == args.linear.rows)
                return;
        }
    }

    DEVICE void run_in_two_passes(int row) const {
        const pln_cuda_array &x = args.linear.x;
        int64_t first = int64_t{row} * args.linear.depth;
        float squares = 0.0f;
#pragma unroll 4
        for (int q = 0; column_of(q) < args.linear.depth; q++)
            squares = add_squares(squares, load_quad(x, first + column_of(q)));
        float factor = find_factor(row, squares);
#pragma unroll 2
        for (int q = 0; column_of(q) < padded_depth(); q++) {
            Quad y = {};
            if (column_of(q) < args.linear.depth) {
                Quad weights = load_norm_weights(args.norm, column_of(q), 4);
                y = load_quad(x, first + column_of(q));
#pragma unroll
                for (int i = 0; i < 4; i++)
                    y.at[i] = round_to(x.dtype, normalise(y.at[i], factor, weights.at[i]));
            }
            store(shared_address(x_rows) + row * args.x_pitch + 2 * column_of(q), y);
        }
    }

    /* A barrier must follow. */
    DEVICE void run() const {
        const pln_cuda_array &x = args.linear.x, &weight = args.norm.weight;
        bool is_plain = args.norm_is_steady && x.dtype == PLN_F32 && weight.dtype == PLN_F32 &&
                        weight.address && (x.address | weight.address) % 16 == 0;
        int quads = (args.linear.depth + 4 * NORM_LANES - 1) / (4 * NORM_LANES);
        if (is_plain && quads <= 2)
            return quads == 1 ? run_in_registers<1>() : run_in_registers<2>();
        if (is_plain && quads <= USUAL_QUADS)
            return run_in_registers<USUAL_QUADS>();
        if (is_plain && quads <= MOST_QUADS)
            return run_in_registers<MOST_QUADS>();
        wait_for_inputs();
#pragma unroll 1
        for (int row = 0; row < args.linear.rows; row++)
            run_in_two_passes(row);
    }
};
