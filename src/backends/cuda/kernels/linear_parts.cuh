/* What the tensor-core linears share: finding an item's strips, and fetching rows of x. */
#pragma once

#include "elementwise.cuh"
#include "weight_tiles.cuh"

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

/* Starts copying a record to shared memory, by one warp. */
DEVICE void start_record_copy(uint32_t target, uint64_t record, int bytes) {
#pragma unroll 2
    for (int offset = lane_index() * 16; offset < bytes; offset += WARP * 16)
        start_copy(target + offset, record + offset);
}

/* Starts copying 8 elements of bf16 x to shared memory, with zeros for what x lacks. */
DEVICE void start_x_copy(const pln_cuda_linear &args, uint8_t *target, int row, int column) {
    const uint16_t *x = reinterpret_cast<const uint16_t *>(args.x.address);
    int64_t index = int64_t{row} * args.depth + column;
    if ((args.x.address | 2 * args.depth) % 16 == 0) {
        bool exists = row < args.rows && column < args.depth;
        start_copy(shared_address(target), reinterpret_cast<uint64_t>(x + (exists ? index : 0)),
                   exists);
        return;
    }
#pragma unroll 1
    for (int i = 0; i < 8; i++)
        reinterpret_cast<uint16_t *>(target)[i] =
            row < args.rows && column + i < args.depth ? x[index + i] : 0;
}

/* Rounds a part's sums and applies its gate, if it has one; `up` is spoilt. */
template <int N>
DEVICE void apply_gate(const pln_cuda_part &part, float (&sums)[N], float (&up)[N]) {
    apply_op(PLN_OP_CAST, sums, sums, 0.0f, part.dtype);
    if (part.gate == PLN_OP_NONE)
        return;
    apply_op(PLN_OP_CAST, up, up, 0.0f, part.dtype);
    apply_op(part.gate, sums, up, 0.0f, part.dtype);
}
