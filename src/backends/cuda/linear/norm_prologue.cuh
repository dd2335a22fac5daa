/* The norm in front of a GEMV. Every block works it out for itself, with its first NORM_LANES
 * threads, and leaves it in shared memory as bf16, padded with zeros to whole K-blocks. */
#pragma once

#include "backends/cuda/device/norm.cuh"
#include "backends/cuda/linear/linear_arguments.h"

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

    DEVICE void store(int row, int column, const Quad &y) const {
        *reinterpret_cast<uint2 *>(x_rows + row * args.x_pitch + 2 * column) = {
            pack_pair(PLN_BF16, y.at[0], y.at[1]), pack_pair(PLN_BF16, y.at[2], y.at[3])};
    }

    /* Zeros past the end of the row. */
    template <int QUADS>
    DEVICE void load_floats(uint64_t address, int row, Quad (&quads)[QUADS]) const {
        int depth = args.linear.depth;
        const float4 *source = reinterpret_cast<const float4 *>(address) + row * (depth / 4);
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            float4 x = column_of(q) < depth ? source[column_of(q) / 4] : float4{};
            quads[q] = {{x.x, x.y, x.z, x.w}};
        }
    }

    template <int QUADS>
    DEVICE void load_weights(Quad (&weights)[QUADS]) const {
        load_floats(args.norm.weight.address, 0, weights);
#pragma unroll
        for (int i = 0; i < 4 * QUADS && args.norm.one_plus_weight; i++)
            weights[i / 4].at[i % 4] += 1.0f;
    }

    /* Aligned f32 rows that fit in registers, with the weights fetched before the wait. */
    template <int QUADS>
    DEVICE void run_in_registers() const {
        Quad weights[QUADS], x[QUADS];
        load_weights(weights);
        wait_for_inputs();
#pragma unroll 1
        for (int row = 0; row < args.linear.rows; row++) {
            load_floats(args.linear.x.address, row, x);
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
                if (column_of(q) < padded_depth())
                    store(row, column_of(q), column_of(q) < args.linear.depth ? y : Quad{});
            }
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
            store(row, column_of(q), y);
        }
    }

    /* A barrier must follow. */
    DEVICE void run() const {
        const pln_cuda_array &x = args.linear.x, &weight = args.norm.weight;
        bool is_plain = args.norm_is_steady && x.dtype == PLN_F32 && weight.dtype == PLN_F32 &&
                        weight.address && (x.address | weight.address) % 16 == 0;
        int quads = (args.linear.depth + 4 * NORM_LANES - 1) / (4 * NORM_LANES);
        if (is_plain && quads <= USUAL_QUADS)
            return quads == 1 ? run_in_registers<1>() : run_in_registers<USUAL_QUADS>();
        if (is_plain && quads <= MOST_QUADS)
            return run_in_registers<MOST_QUADS>();
        wait_for_inputs();
#pragma unroll 1
        for (int row = 0; row < args.linear.rows; row++)
            run_in_two_passes(row);
    }
};
