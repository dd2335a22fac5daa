/* The norm in front of a decode linear. Every block works it out for itself, and leaves it in
 * shared memory as bf16, padded with zeros to whole records. A team of NORM_LANES threads takes a
 * row, and a block's teams work in step. */
#pragma once

#include "backends/cuda/device/norm.cuh"
#include "backends/cuda/linear/linear_arguments.h"

template <int TEAMS>
DEVICE void sync_teams() {
    asm volatile("bar.sync 1, %0;" ::"n"(TEAMS * NORM_LANES) : "memory");
}

struct Prologue {
    const pln_cuda_linear &args;
    uint8_t *resident;
    float *partials; /* one for each warp of the teams */

    static DEVICE int column_of(int quad) {
        return (quad * NORM_LANES + threadIdx.x % NORM_LANES) * 4;
    }

    DEVICE int padded_depth() const {
        return (args.resident_pitch - PLN_ROW_PADDING) / 2;
    }

    template <int TEAMS>
    static DEVICE int team() {
        return TEAMS == 1 ? 0 : threadIdx.x / NORM_LANES;
    }

    /* A barrier must come before the next call. */
    template <int TEAMS>
    DEVICE float find_factor(float squares) const {
        squares = warp_sum(squares);
        if (lane_index() == 0)
            partials[warp_index()] = squares;
        sync_teams<TEAMS>();
        squares = add_warp_sums(partials + team<TEAMS>() * (NORM_LANES / WARP));
        return norm_factor(args.norm, squares, args.depth);
    }

    DEVICE void store(int row, int column, const Quad &y) const {
        if (row < args.rows)
            *reinterpret_cast<uint2 *>(resident + row * args.resident_pitch + 2 * column) = {
                pack_pair(PLN_BF16, y.at[0], y.at[1]), pack_pair(PLN_BF16, y.at[2], y.at[3])};
    }

    /* Zeros past the end of the row, and for a row that does not exist. */
    template <int QUADS>
    DEVICE void load_floats(uint64_t address, int row, Quad (&quads)[QUADS]) const {
        const float4 *source = reinterpret_cast<const float4 *>(address) + row * (args.depth / 4);
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            bool exists = row < args.rows && column_of(q) < args.depth;
            float4 x = exists ? source[column_of(q) / 4] : float4{};
            quads[q] = {{x.x, x.y, x.z, x.w}};
        }
    }

    template <int TEAMS, int QUADS>
    DEVICE void normalise_row(int row, const Quad (&x)[QUADS], const Quad (&weights)[QUADS]) const {
        float squares = 0.0f;
#pragma unroll
        for (int q = 0; q < QUADS; q++)
            squares = add_squares(squares, x[q]);
        float factor = find_factor<TEAMS>(squares);
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            Quad y;
#pragma unroll
            for (int i = 0; i < 4; i++)
                y.at[i] = normalise(x[q].at[i], factor, weights[q].at[i]);
            if (column_of(q) < padded_depth())
                store(row, column_of(q), column_of(q) < args.depth ? y : Quad{});
        }
        sync_teams<TEAMS>();
    }

    /* Aligned f32 rows that fit in registers, with the weights fetched before the wait. Where
     * there are many rows and registers to spare, the next row is on its way meanwhile. */
    template <int TEAMS, int QUADS>
    DEVICE void run_in_registers() const {
        constexpr bool READS_AHEAD = TEAMS > 1 && QUADS <= 4;
        Quad weights[QUADS], x[QUADS], next[QUADS];
        load_floats(args.norm.weight.address, 0, weights);
        if (args.norm.one_plus_weight) {
#pragma unroll
            for (int i = 0; i < 4 * QUADS; i++)
                weights[i / 4].at[i % 4] += 1.0f;
        }
        wait_for_inputs();
        if constexpr (READS_AHEAD)
            load_floats(args.x.address, team<TEAMS>(), next);
#pragma unroll 1
        for (int first = 0; first < args.rows; first += TEAMS) {
            int row = first + team<TEAMS>();
            if constexpr (READS_AHEAD) {
                memcpy(x, next, sizeof x);
                load_floats(args.x.address, row + TEAMS, next);
            } else {
                load_floats(args.x.address, row, x);
            }
            normalise_row<TEAMS>(row, x, weights);
        }
    }

    template <int TEAMS>
    DEVICE void run_in_two_passes(int row) const {
        int64_t first = int64_t{min(row, args.rows - 1)} * args.depth;
        float squares = 0.0f;
#pragma unroll 1
        for (int q = 0; column_of(q) < args.depth; q++)
            squares = add_squares(squares, load_quad(args.x, first + column_of(q)));
        float factor = find_factor<TEAMS>(squares);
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
        sync_teams<TEAMS>();
    }

    template <int TEAMS = 1>
    DEVICE void run() const {
        const pln_cuda_array &x = args.x, &weight = args.norm.weight;
        bool is_plain = args.norm_is_steady && x.dtype == PLN_F32 && weight.dtype == PLN_F32 &&
                        weight.address && (x.address | weight.address) % 16 == 0;
        int quads = (args.depth + 4 * NORM_LANES - 1) / (4 * NORM_LANES);
        if (is_plain && quads <= 8)
            return quads == 1   ? run_in_registers<TEAMS, 1>()
                   : quads <= 4 ? run_in_registers<TEAMS, 4>()
                                : run_in_registers<TEAMS, 8>();
        wait_for_inputs();
        for (int first = 0; first < args.rows; first += TEAMS)
            run_in_two_passes<TEAMS>(first + team<TEAMS>());
    }
};
