/* Linears of few columns and f32 weights whose sums are added to something: an adapter's B.
 *
 * There is so little to multiply that the time is all latency, or with many rows all the traffic of
 * addends and outputs. So nothing goes through shared memory: a warp has one panel, and after the
 * wait it asks for all that it needs at once. The sums are in order.h's order, with one segment. */
#include "backends/cuda/linear/linear_parts.cuh"
#include "backends/cuda/linear/shallow_arguments.h"

constexpr int GROUPS = PLN_SHALLOW_ROWS / 8, VALUES = 4 * GROUPS;

using Reader = DenseReader<Format<PLN_CUDA_F32, 32, 1>>;

struct Weights {
    uint32_t fragments[TILE_STEPS][4];

    DEVICE void load(const pln_cuda_part &part, int panel, int tile, int depth) {
        uint64_t address = panel_address(part, panel) + tile * plane_bytes(32);
        Reader reader = {part.weight, reinterpret_cast<const uint8_t *>(address), lane_index()};
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++) {
            if (tile * PLN_TILE_COLUMNS + 16 * step < depth)
                reader.fragment(step, fragments[step]);
        }
    }
};

DEVICE void multiply_tile(const pln_cuda_linear &args, const Weights &weights, int first_row,
                          int tile, float (&sums)[GROUPS][4]) {
    int first_column = tile * PLN_TILE_COLUMNS, left = args.depth - first_column;
    uint32_t x[GROUPS][2 * TILE_STEPS];
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        int row = first_row + 8 * group + fragment_row();
        auto pairs = reinterpret_cast<const uint32_t *>(args.x.address) +
                     (int64_t{row} * args.depth + first_column) / 2 + fragment_pair();
#pragma unroll
        for (int i = 0; i < 2 * TILE_STEPS; i++)
            x[group][i] = row < args.rows && 8 * i + 2 * fragment_pair() < left ? pairs[4 * i] : 0;
    }
#pragma unroll
    for (int step = 0; step < TILE_STEPS; step++) {
#pragma unroll
        for (int group = 0; group < GROUPS && 16 * step < left; group++)
            multiply_add<PLN_BF16>(sums[group], weights.fragments[step], x[group][2 * step],
                                   x[group][2 * step + 1]);
    }
}

/* A lane's outputs: pairs of neighbouring columns, in two rows of each group. */
struct Outputs {
    int first_row, end_row, column;

    DEVICE int row_of(int pair) const {
        return first_row + pair / 2 * 8 + 2 * fragment_pair() + pair % 2;
    }

    DEVICE void load(const pln_cuda_step &step, bool exists, float (&values)[VALUES]) const {
        auto source = reinterpret_cast<const float *>(step.operand.address) + column;
#pragma unroll
        for (int i = 0; i < VALUES / 2; i++) {
            float2 pair = {};
            if (exists && row_of(i) < end_row)
                pair = *reinterpret_cast<const float2 *>(source + row_of(i) * step.row_stride);
            values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
        }
    }

    DEVICE void store(const pln_cuda_part &part, const float (&values)[VALUES]) const {
#pragma unroll
        for (int i = 0; i < VALUES / 2; i++) {
            int64_t index = (int64_t{row_of(i)} * part.columns + column) / 2;
            float2 pair = {values[2 * i], values[2 * i + 1]};
            if (row_of(i) < end_row && part.output.dtype == PLN_F32)
                reinterpret_cast<float2 *>(part.output.address)[index] = pair;
            else if (row_of(i) < end_row)
                reinterpret_cast<uint32_t *>(part.output.address)[index] =
                    pack_pair(PLN_BF16, pair.x, pair.y);
        }
    }
};

/* The epilogue is an addend, and then at most another or a gate. `weights` has the first tile,
 * before and after. */
DEVICE void run_rows(const pln_cuda_linear &args, const pln_cuda_part &part, int panel,
                     Weights &weights, int first_row) {
    int column = panel * PLN_PANEL_ROWS + 2 * fragment_row();
    Outputs outputs = {first_row, column < part.columns ? args.rows : 0, column};
    const pln_cuda_step &last = part.epilogue.steps[1];
    bool has_last = part.epilogue.count > 1;
    float values[VALUES], operands[VALUES], sums[GROUPS][4] = {};
    outputs.load(part.epilogue.steps[0], true, values);
    outputs.load(last, has_last, operands);
#pragma unroll 1
    for (int tile = 0, tiles = part.weight.tiles; tile < tiles; tile++) {
        multiply_tile(args, weights, first_row, tile, sums);
        if (tiles > 1)
            weights.load(part, panel, tile + 1 < tiles ? tile + 1 : 0, args.depth);
    }
#pragma unroll
    for (int i = 0; i < VALUES; i++) {
        float value = sums[i / 4][i % 4 / 2 + i % 2 * 2] + values[i];
        float gate = last.operand_is_first ? operands[i] : value;
        float up = last.operand_is_first ? value : operands[i];
        float logit = last.op == PLN_OP_SILU_MUL ? gate : gelu_tanh_logit(gate);
        values[i] = !has_last               ? value
                    : last.op == PLN_OP_ADD ? gate + up
                                            : gate * sigmoid(logit) * up;
    }
    outputs.store(part, values);
}

/* With these registers, two blocks fit beside one of the kernel before. */
KERNEL __maxnreg__(80) shallow(ARGUMENTS pln_cuda_shallow args) {
    let_next_kernel_start();
    const pln_cuda_linear &linear = args.linear;
    const pln_cuda_part &part = find_part(linear, blockIdx.x);
    int panel = (blockIdx.x - part.first) * PLN_SHALLOW_WARPS + warp_index();
    Weights weights;
    weights.load(part, panel, 0, linear.depth);
    for (int at = plane_bytes(32) + 128 * lane_index(); at < part.weight.panel_bytes;
         at += 128 * WARP)
        prefetch_line(panel_address(part, panel) + at);
    wait_for_inputs();
    int first_row = blockIdx.y * args.block_rows,
        end_row = min(first_row + args.block_rows, linear.rows);
#pragma unroll 1
    for (int row = first_row; row < end_row; row += PLN_SHALLOW_ROWS)
        run_rows(linear, part, panel, weights, row);
}
