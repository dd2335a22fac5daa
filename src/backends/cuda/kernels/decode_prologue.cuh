/* The norm in front of a decode linear. Every block works it out for itself, and leaves it in
 * shared memory as bf16, padded with zeros to whole records. */
#pragma once

#include "linear_arguments.h"
#include "norm.cuh"

struct Prologue {
    const pln_cuda_linear &args;
    uint8_t *resident;
    float *partials;

    static DEVICE int column_of(int quad) {
        return (quad * NORM_LANES + threadIdx.x) * 4;
    }

    DEVICE int padded_depth() const {
        return (args.resident_pitch - PLN_ROW_PADDING) / 2;
    }

    DEVICE void store(int row, int column, const Quad &y) const {
        *reinterpret_cast<uint2 *>(resident + row * args.resident_pitch + 2 * column) = {
            pack_pair(PLN_BF16, y.at[0], y.at[1]), pack_pair(PLN_BF16, y.at[2], y.at[3])};
    }

    template <int QUADS>
    DEVICE void load_floats(uint64_t address, Quad (&quads)[QUADS]) const {
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            const float4 *source = reinterpret_cast<const float4 *>(address) + column_of(q) / 4;
            float4 x = column_of(q) < args.depth ? *source : float4{};
            quads[q] = {{x.x, x.y, x.z, x.w}};
        }
    }

    /* Aligned f32 rows that fit in registers, with the weights fetched before the wait. */
    template <int QUADS>
    DEVICE void run_in_registers() const {
        Quad weights[QUADS], x[QUADS];
        load_floats(args.norm.weight.address, weights);
        wait_for_inputs();
#pragma unroll 1
        for (int row = 0; row < args.rows; row++) {
            load_floats(args.x.address + sizeof(float) * row * args.depth, x);
            float squares = 0.0f;
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                squares = add_squares(squares, x[q]);
            float factor = norm_factor(args.norm, block_sum(squares, partials), args.depth);
#pragma unroll
            for (int q = 0; q < QUADS; q++) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    float weight =
                        args.norm.one_plus_weight ? weights[q].at[i] + 1.0f : weights[q].at[i];
                    x[q].at[i] = normalise(x[q].at[i], factor, weight);
                }
                if (column_of(q) < padded_depth())
                    store(row, column_of(q), column_of(q) < args.depth ? x[q] : Quad{});
            }
            sync_lanes();
        }
    }

    DEVICE void run_in_two_passes(int row) const {
        int64_t first = int64_t{row} * args.depth;
        float squares = 0.0f;
#pragma unroll 1
        for (int q = 0; column_of(q) < args.depth; q++)
            squares = add_squares(squares, load_quad(args.x, first + column_of(q)));
        float factor = norm_factor(args.norm, block_sum(squares, partials), args.depth);
#pragma unroll 1
        for (int q = 0; column_of(q) < padded_depth(); q++) {
            Quad y = {};
            if (column_of(q) < args.depth) {
                Quad weights = load_norm_weights(args.norm, column_of(q), 4);
                y = load_quad(args.x, first + column_of(q));
#pragma unroll
                for (int i = 0; i < 4; i++)
                    y.at[i] = round_to(args.x.dtype, normalise(y.at[i], factor, weights.at[i]));
            }
            store(row, column_of(q), y);
        }
        sync_lanes();
    }

    DEVICE void run() const {
        const pln_cuda_array &x = args.x, &weight = args.norm.weight;
        bool is_plain = args.norm_is_steady && x.dtype == PLN_F32 && weight.dtype == PLN_F32 &&
                        weight.address && (x.address | weight.address) % 16 == 0;
        int quads = (args.depth + 4 * NORM_LANES - 1) / (4 * NORM_LANES);
        if (is_plain && quads <= 8)
            return quads == 1   ? run_in_registers<1>()
                   : quads <= 4 ? run_in_registers<4>()
                                : run_in_registers<8>();
        wait_for_inputs();
        for (int row = 0; row < args.rows; row++)
            run_in_two_passes(row);
    }
};
