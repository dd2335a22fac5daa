/* How a GEMM's work is cut up. An output tile is ROWS rows of x against PANELS panels for each
 * consumer warp. With split-K a block takes one segment of a tile, and otherwise all of them. */
#pragma once

#include "backends/cuda/device/walk.cuh"
#include "backends/cuda/linear/linear_parts.cuh"

/* What a kernel is compiled for. */
template <int ROWS_, int PANELS_, bool FOLDS_IN_REGISTERS_, int FORMAT_>
struct Shape {
    static constexpr int ROWS = ROWS_, PANELS = PANELS_, FORMAT = FORMAT_;
    static constexpr bool FOLDS_IN_REGISTERS = FOLDS_IN_REGISTERS_;
    static constexpr bool IS_PLAIN = FORMAT == PLN_PLAIN_LINEAR || FORMAT == PLN_PLAIN_MATMUL;
    static constexpr bool HAS_MAILBOXES = ROWS * PANELS <= PLN_MAILBOX_ROWS;
    static constexpr int X_TILE_BYTES = ROWS * PLN_TILE_COLUMNS * 2;
    /* A warp's sums. [panel][4 * j + c] belongs to row 8 * j + 2 * fragment_pair() + c % 2 of x,
     * and to the lane's first or second column, by c / 2. */
    using Sums = float[PANELS][ROWS / 2];
};

struct Tile {
    int index;
    int first_warpgroup;
    int first_row, rows; /* of x, or in a grouped GEMM of the sorted choices */
    int first_segment, end_segment;
    int expert;
};

DEVICE int count_units(const pln_cuda_gemm &args) {
    int row_tiles = args.groups.tiles ? *args.groups.tile_count : args.row_tiles;
    return row_tiles * args.column_tiles * args.splits;
}

/* A unit is what a block takes at a time. Blocks that run together take different rows and share
 * their weights, or in a grouped GEMM the reverse. */
template <int ROWS>
DEVICE Tile find_tile(const pln_cuda_gemm &args, int unit) {
    int index = unit >> args.splits / 2, segment = unit & (args.splits - 1);
    int64_t quotient = index;
    int inner = split_off(quotient, args.inner_tiles), outer = quotient;
    if (args.groups.tiles) {
        const pln_cuda_expert_tile *rows = &args.groups.tiles[outer];
        auto uniform = [](const int &x) { return __shfl_sync(ALL_LANES, x, 0); };
        int expert = uniform(rows->expert);
        /* Rows without an expert have no segment, and so sums of zero. */
        return {index,
                inner * args.warpgroups,
                uniform(rows->first),
                uniform(rows->count),
                0,
                expert >= 0,
                expert};
    }
    return {index,
            outer * args.warpgroups,
            inner * ROWS,
            min(args.linear.rows - inner * ROWS, ROWS),
            segment,
            args.splits > 1 ? segment + 1 : args.linear.parts[0].segments,
            0};
}

/* A stage holds its tiles of x, swizzled, and then a slot for each panel. */
template <typename S>
DEVICE int slots_offset(const pln_cuda_gemm &args) {
    const pln_cuda_part &part = args.linear.parts[0];
    return part.stage_kblocks * part.weight.kblock_tiles * S::X_TILE_BYTES;
}

/* A plain weight arrives in swizzled boxes of 64 by 64 elements, four panels each. */
constexpr int BOX_PANELS = 4, BOX_BYTES = 64 * 64 * 2;
