/* What the tensor-core linears share: finding a part's panels, fetching x, and the epilogue. */
#pragma once

#include "backends/cuda/device/elementwise.cuh"
#include "backends/cuda/linear/dequantize.cuh"

/* The part of a GEMV's block, or of a GEMM's warpgroup. */
DEVICE const pln_cuda_part &find_part(const pln_cuda_linear &args, int number) {
    int index = 0;
#pragma unroll
    for (int i = 1; i < PLN_LINEAR_PARTS; i++)
        index += i < args.part_count && number >= args.parts[i].first;
    return args.parts[index];
}

DEVICE bool is_gated(const pln_cuda_part &part) {
    return part.gate != PLN_OP_NONE;
}

/* A part's panels in the order that warps take them: with a gate, each is followed by the same
 * panel of the up weight. Past the end it is the last panel, whose sums go unused. */
DEVICE uint64_t panel_address(const pln_cuda_part &part, int index) {
    uint64_t first = is_gated(part) && index % 2 ? part.up_address : part.weight.address;
    return first + min(index >> is_gated(part), part.panels - 1) * part.weight.panel_bytes;
}

/* From the first expert's panels to another's. */
DEVICE int64_t expert_offset(const pln_cuda_part &part, int expert) {
    return int64_t{expert} * part.panels * part.weight.panel_bytes;
}

/* A sum plus its expert's bias, if there are both. */
DEVICE float with_bias(const pln_cuda_part &part, bool is_up, int expert, int column, float sum) {
    const float *bias = part.biases[is_up];
    return bias && expert >= 0 ? sum + bias[int64_t{expert} * part.columns + column] : sum;
}

/* The last segment may be the shorter. */
DEVICE int segment_length(const pln_cuda_part &part, int segment) {
    return min(part.segment_kblocks, part.kblocks - segment * part.segment_kblocks);
}

DEVICE bool is_x_aligned(const pln_cuda_linear &args) {
    return (args.x.address | 2 * args.depth) % 16 == 0;
}

/* Starts copying 8 elements of a row of bf16 x to shared memory, with zeros past the row's end. */
DEVICE void start_x_copy(const pln_cuda_linear &args, uint8_t *target, int64_t row, int column) {
    const uint16_t *x = reinterpret_cast<const uint16_t *>(args.x.address) + row * args.depth;
    if (is_x_aligned(args)) {
        bool exists = column < args.depth;
        return start_copy(shared_address(target),
                          reinterpret_cast<uint64_t>(x + (exists ? column : 0)), exists);
    }
#pragma unroll 1
    for (int i = 0; i < 8; i++)
        reinterpret_cast<uint16_t *>(target)[i] = column + i < args.depth ? x[column + i] : 0;
}

/* The address of a common part's addend. */
DEVICE uint64_t addend_at(const pln_cuda_part &part, int64_t row, int column, int bytes) {
    const pln_cuda_step &step = part.epilogue.steps[0];
    return step.operand.address + (row * step.row_stride + column) * bytes;
}

DEVICE float apply_common_gate(const pln_cuda_part &part, float gate, float up) {
    return gate * sigmoid(part.gate == PLN_OP_SILU_MUL ? gate : gelu_tanh_logit(gate)) * up;
}

/* Rounds, gates, finishes and stores one output of any part. */
DEVICE void finish_output(const pln_cuda_part &part, float sum, float up, int64_t row, int column) {
    float value[1] = {round_to(part.dtype, sum)};
    if (part.gate != PLN_OP_NONE)
        apply_op(part.gate, value, {round_to(part.dtype, up)}, part.gate_scalar, part.dtype);
    store(part.output, row * part.columns + column,
          apply_epilogue(part.epilogue, value[0], row, column));
}
