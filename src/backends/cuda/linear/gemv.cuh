/* What the GEMVs of a linear and of experts share.
 *
 * All of x waits in shared memory, and the weights stream past it. Each consumer warp has a chain:
 * one segment of one panel, which it multiplies with mma.sync, the panel as the 16 x 16 operand and
 * up to eight rows of x as the other. A stage of the ring holds the next K-blocks of every chain.
 */
#pragma once

#include "backends/cuda/device/ring.cuh"
#include "backends/cuda/linear/linear_parts.cuh"
#include "backends/cuda/linear/norm_prologue.cuh"
#include "backends/cuda/linear/staged_codebook.cuh"

constexpr int CONSUMERS = PLN_LINEAR_WARPS * WARP;
constexpr int PRODUCER_WARPS = HAS_TMA ? 1 : PLN_COPYING_WARPS;

DEVICE bool is_producer(int warp) {
    return warp >= PLN_LINEAR_WARPS && warp < PLN_LINEAR_WARPS + PRODUCER_WARPS;
}

DEVICE void sync_consumers() {
    asm volatile("bar.sync 2, %0;" ::"n"(CONSUMERS) : "memory");
}

struct Chain {
    uint64_t source;
    int kblocks; /* that are left; none for an idle warp */
};

/* Lane i of a producer has warp i's chain, and the producers fetch a stage's worth of them. */
DEVICE void fetch_stage(const pln_cuda_part &part, const Ring &ring, Chain &chain,
                        bool is_read_once) {
    int slot_bytes = part.stage_kblocks * part.weight.kblock_bytes;
    int bytes = max(min(chain.kblocks, part.stage_kblocks), 0) * part.weight.kblock_bytes;
    ring.start_copies(0, slot_bytes, chain.source, bytes, is_read_once,
                      warp_index() % PRODUCER_WARPS, PRODUCER_WARPS);
    chain = {chain.source + slot_bytes, chain.kblocks - part.stage_kblocks};
}

/* `x` is where the lane's row of x has the K-block's first columns, for load_matrices. */
template <typename F>
DEVICE void multiply_kblock(GemvReader<F> weights, const uint8_t *kblock, uint32_t x,
                            float (&sums)[4]) {
    weights.start(kblock);
#pragma unroll
    for (int tile = 0; tile < F::TILES; tile++) {
        uint32_t a[4], b[2][4];
        weights.load_tile(tile);
        load_matrices(b[0], x + 2 * PLN_TILE_COLUMNS * tile);
        load_matrices(b[1], x + 2 * PLN_TILE_COLUMNS * tile + PLN_TILE_COLUMNS);
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++) {
            weights.fragment(step, a);
            multiply_add<PLN_BF16>(sums, a, b[step / 2][step % 2 * 2],
                                   b[step / 2][step % 2 * 2 + 1]);
        }
    }
}

/* The warp goes through every stage of a segment, even if its own chain has fewer K-blocks. */
template <typename F>
DEVICE void multiply_chain(const pln_cuda_part &part, const pln_cuda_weight &weight, Ring &ring,
                           int kblocks, uint32_t x, float (&sums)[4]) {
    int stage_kblocks = part.stage_kblocks,
        slot = warp_index() * stage_kblocks * weight.kblock_bytes;
    GemvReader<F> weights = {weight, nullptr, lane_index()};
    if constexpr (IS_STAGED<F>)
        weights.codes.prepare(weight);
#pragma unroll 1
    for (int done = 0; done < part.segment_kblocks; done += stage_kblocks, ring.advance()) {
        const uint8_t *kblock = ring.stage() + slot;
        ring.wait_until_filled();
#pragma unroll 1
        for (int left = min(kblocks - done, stage_kblocks); left > 0; left--) {
            multiply_kblock<F>(weights, kblock, x, sums);
            kblock += weight.kblock_bytes, x += 2 * F::TILES * PLN_TILE_COLUMNS;
        }
        arrive(ring.emptied());
    }
    grow_back<F>(sums);
}

/* Leaves x, or its norm, in shared memory: `rows` from `first_row`, or with a norm all. */
DEVICE void stage_x(const pln_cuda_gemv &args, uint8_t *x_rows, int64_t first_row, int rows) {
    __shared__ float warp_sums[PLN_GEMV_ROWS][NORM_LANES / WARP];
    if (args.norm.op == PLN_OP_NONE) {
        int chunks = (args.x_pitch - PLN_ROW_PADDING) / 16;
        /* Short rows are copied side by side, a warp each. */
        bool is_short = chunks <= 4 * WARP;
        wait_for_inputs();
#pragma unroll 1
        for (int row = is_short ? warp_index() : 0; row < rows;
             row += is_short ? PLN_LINEAR_WARPS : 1) {
#pragma unroll 1
            for (int chunk = is_short ? lane_index() : threadIdx.x; chunk < chunks;
                 chunk += is_short ? WARP : CONSUMERS)
                start_x_copy(args.linear, x_rows + row * args.x_pitch + 16 * chunk, first_row + row,
                             8 * chunk);
        }
        wait_for_all_copies();
    } else if (threadIdx.x < NORM_LANES) {
        NormPrologue{args, x_rows, warp_sums}.run();
    } else {
        wait_for_inputs();
    }
    sync_consumers();
}

/* Out of line, to keep it out of the usual path's instruction cache. */
static __device__ __noinline__ void finish_uncommon(const pln_cuda_part &part, float sum, float up,
                                                    int64_t row, int column) {
    finish_output(part, sum, up, row, column);
}

/* A whole word, which nothing looks at until the end, so that the warp need not wait for it. */
DEVICE uint32_t fetch_addend(const pln_cuda_part &part, int64_t row, int column) {
    if (!part.is_common || !part.has_addend)
        return 0;
    return *reinterpret_cast<const uint32_t *>(
        addend_at(part, row, column, element_bytes(part.dtype)) & ~uint64_t{3});
}

DEVICE void finish_element(const pln_cuda_part &part, float sum, float up, uint32_t addend,
                           int64_t row, int column) {
    if (!part.is_common)
        return finish_uncommon(part, sum, up, row, column);
    if (is_gated(part))
        sum = apply_common_gate(part, sum, up);
    sum = round_to(part.dtype, sum);
    float2 halves = unpack_pair(PLN_BF16, addend);
    if (part.has_addend)
        sum += part.dtype == PLN_F32 ? __uint_as_float(addend) : column % 2 ? halves.y : halves.x;
    store(part.output, row * part.columns + column, sum);
}
