/* What the tensor-core linears share: finding an item's strips, and fetching rows of x. */
#pragma once

#include "backends/cuda/device/elementwise.cuh"
#include "backends/cuda/linear/weight_tiles.cuh"

DEVICE const pln_cuda_part &find_part(const pln_cuda_linear &args, int block) {
    int index = 0;
    while (index + 1 < args.part_count && block >= args.parts[index + 1].first_block)
        index++;
    return args.parts[index];
}

DEVICE int record_count(const pln_cuda_weight &weight) {
    return weight.record_tiles == 2 ? (weight.tiles + 1) / 2 : weight.tiles;
}

/* One of an item's two strips. Past the end it is the last strip, whose sums go unused. */
DEVICE uint64_t strip_address(const pln_cuda_part &part, int item, int which) {
    bool is_gated = part.gate != PLN_OP_NONE;
    int strip = min(is_gated ? item : 2 * item + which, part.strips - 1);
    uint64_t first = is_gated && which ? part.up_address : part.weight.address;
    return first + strip * part.weight.strip_bytes;
}

/* An item's first output column, which is negative if the part starts within a strip. */
DEVICE int item_column(const pln_cuda_part &part, int item) {
    return item * (part.gate != PLN_OP_NONE ? 1 : 2) * PLN_STRIP_ROWS - part.skipped;
}

DEVICE bool is_x_aligned(const pln_cuda_linear &args) {
    return (args.x.address | 2 * args.depth) % 16 == 0;
}

/* An element of bf16 x, or zero for one that it lacks. */
DEVICE uint16_t x_element(const pln_cuda_linear &args, int row, int column) {
    const uint16_t *x = reinterpret_cast<const uint16_t *>(args.x.address);
    return row < args.rows && column < args.depth ? x[int64_t{row} * args.depth + column] : 0;
}

/* Starts copying 8 elements of x, with zeros for what it lacks. */
DEVICE void start_x_copy(const pln_cuda_linear &args, uint8_t *target, int row, int column) {
    if (is_x_aligned(args)) {
        bool exists = row < args.rows && column < args.depth;
        int64_t index = exists ? int64_t{row} * args.depth + column : 0;
        return start_copy(shared_address(target), args.x.address + 2 * index, exists);
    }
#pragma unroll 1
    for (int i = 0; i < 8; i++)
        reinterpret_cast<uint16_t *>(target)[i] = x_element(args, row, column + i);
}

/* The address of a common part's addend. */
DEVICE uint64_t addend_at(const pln_cuda_part &part, int64_t row, int column, int bytes) {
    const pln_cuda_step &step = part.epilogue.steps[0];
    return step.operand.address + (row * step.row_stride + column) * bytes;
}

/* Rounds, gates, finishes and stores one output of any part. */
DEVICE void finish_output(const pln_cuda_part &part, float sum, float up, int64_t row, int column) {
    float value[1] = {round_to(part.dtype, sum)};
    if (part.gate != PLN_OP_NONE)
        apply_op(part.gate, value, {round_to(part.dtype, up)}, 0.0f, part.dtype);
    store(part.output, row * part.columns + column,
          apply_epilogue(part.epilogue, value[0], row, column));
}
