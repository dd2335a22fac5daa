/* The end of a GEMM: from a warp's sums to the output, a few groups of eight rows at a time. */
#pragma once

#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/linear/gemm_tile.cuh"

/* The first of the lane's two output columns, for panel `index` in the order of panel_address. */
DEVICE int first_column(const pln_cuda_part &part, int index) {
    int column = is_gated(part) ? 8 * index + 2 * (fragment_row() % 4)
                                : PLN_PANEL_ROWS * index + 2 * fragment_row();
    return column - part.skipped;
}

DEVICE bool holds_up() {
    return lane_index() >= WARP / 2;
}

/* A lane's outputs, as pairs of neighbouring columns. It has two rows of each group, or with a gate
 * one, since the lane that holds their up values finishes the other. */
template <int GROUPS_>
struct Outputs {
    static constexpr int GROUPS = GROUPS_, PAIRS = 2 * GROUPS;

    const pln_cuda_part &part;
    int column;
    int biased_expert; /* -1 if there is no bias to add */
    int rows[PAIRS];   /* -1 for none */

    DEVICE void start(const pln_cuda_gemm &args, const Tile &tile, int first_group, int step) {
        bool has_columns = column >= -1 && column < part.columns;
        biased_expert = has_columns && (part.biases[0] || part.biases[1]) ? tile.expert : -1;
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            int row = 8 * (first_group + i % GROUPS * step) + 2 * fragment_pair() +
                      (is_gated(part) ? holds_up() : i / GROUPS);
            bool exists = has_columns && row < tile.rows && (i < GROUPS || !is_gated(part));
            rows[i] = exists ? tile.first_row + row : -1;
        }
#pragma unroll
        for (int i = 0; i < PAIRS && args.groups.tiles; i++)
            rows[i] = rows[i] < 0 ? -1 : args.groups.sorted[rows[i]];
    }

    DEVICE void finish(const float4 (&sums)[GROUPS]) {
        float2 values[PAIRS]; /* with a gate, the second half holds the up values */
#pragma unroll
        for (int i = 0; i < GROUPS; i++)
            values[i] = {sums[i].x, sums[i].z}, values[GROUPS + i] = {sums[i].y, sums[i].w};
#pragma unroll
        for (int i = 0; i < GROUPS && is_gated(part); i++) {
            float2 given = holds_up() ? values[i] : values[GROUPS + i];
            float2 taken = {__shfl_xor_sync(ALL_LANES, given.x, WARP / 2),
                            __shfl_xor_sync(ALL_LANES, given.y, WARP / 2)};
            values[i] = holds_up() ? taken : values[i];
            values[GROUPS + i] = holds_up() ? values[GROUPS + i] : taken;
        }
        if (biased_expert >= 0)
            add_biases(values);
        finish_any(values);
    }

    DEVICE void add_biases(float2 (&values)[PAIRS]) const {
        /* Adding minus zero changes nothing. */
        auto biases_of = [&](bool is_up) {
            return float2{with_bias(part, is_up, biased_expert, column, -0.0f),
                          with_bias(part, is_up, biased_expert, column + 1, -0.0f)};
        };
        float2 biases[2] = {biases_of(false), biases_of(is_gated(part))};
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            values[i] = {values[i].x + biases[i / GROUPS].x, values[i].y + biases[i / GROUPS].y};
    }

    /* Any gate and epilogue, on the first half of the pairs at once, so that the operands' loads
     * overlap. The gate is a step before the first, whose operand is the second half. */
    DEVICE void finish_half(const float2 (&pairs)[PAIRS]) const {
        constexpr int COUNT = 2 * GROUPS;
        float values[COUNT], operand[COUNT];
        int64_t index[COUNT];
        bool exists[COUNT];
        auto place = [&](int64_t row_stride, int64_t column_stride) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                int at = max(min(column + i % 2, part.columns - 1), 0);
                index[i] = max(rows[i / 2], 0) * row_stride + at * column_stride;
                exists[i] = rows[i / 2] >= 0 && at == column + i % 2;
            }
        };
        memcpy(values, pairs, sizeof values), memcpy(operand, pairs + GROUPS, sizeof operand);
        round_all(part.dtype, values), round_all(part.dtype, operand);
        const pln_cuda_step gate = {{}, 0, 0, part.gate, part.dtype, part.gate_scalar};
#pragma unroll 1
        for (int s = is_gated(part) ? -1 : 0; s < part.epilogue.count; s++) {
            const pln_cuda_step step = s < 0 ? gate : part.epilogue.steps[s];
            if (step.operand.address) {
                place(step.row_stride, step.column_stride);
                widen(step.operand.dtype, fetch<1>(step.operand, index), operand);
            }
            apply_step<COUNT, true>(step, values, operand);
        }
        place(part.columns, 1);
        store_rounded<1>(part.output, index, exists, values);
    }

    /* The second half moves up for its turn, since registers cannot be indexed. */
    DEVICE void finish_any(float2 (&values)[PAIRS]) {
#pragma unroll 1
        for (int half = 0; half < (is_gated(part) ? 1 : 2); half++) {
            finish_half(values);
#pragma unroll
            for (int i = 0; i < GROUPS; i++)
                values[i] = values[GROUPS + i], rows[i] = rows[GROUPS + i];
        }
    }
};

/* Brings the operands that differ from row to row, such as the residual, into L2 while the product
 * runs. */
DEVICE void prefetch_operands(const pln_cuda_part &part, const Tile &tile, int index) {
    int column = max((index * PLN_PANEL_ROWS >> is_gated(part)) - part.skipped, 0);
#pragma unroll 1
    for (int s = 0; s < part.epilogue.count && column < part.columns; s++) {
        const pln_cuda_step &step = part.epilogue.steps[s];
        if (!step.operand.address || step.row_stride == 0 || step.column_stride != 1)
            continue;
#pragma unroll 1
        for (int row = tile.first_row + lane_index(); row < tile.first_row + tile.rows; row += WARP)
            prefetch_line(advanced(step.operand, row * step.row_stride + column).address);
    }
}

/* Brings into L1 where the tile's rows go, and what the block's next tile is. */
DEVICE void prefetch_groups(const pln_cuda_gemm &args, const Tile &tile) {
    auto prefetch = [](const void *address) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
    };
    prefetch(args.groups.sorted + tile.first_row + min(4 * lane_index(), tile.rows - 1));
    int64_t next = tile.index + gridDim.x;
    split_off(next, args.inner_tiles);
    prefetch(args.groups.tiles + next);
}
