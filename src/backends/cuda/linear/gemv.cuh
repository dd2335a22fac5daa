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

/* The aim is one even stream from memory across all the kernels. So the next kernel starts just in
 * time to take over, and few stages are in flight: more would arrive no sooner, and the loads and
 * stores that link two kernels would queue behind them. */
struct Feeder {
    const pln_cuda_gemv &args;
    Ring ring, landing = ring;
    int stage = 0, landed = 0;

    /* The block has `stages` in all. */
    DEVICE void feed(const pln_cuda_part &part, Chain chain, int stages, bool is_read_once) {
#pragma unroll 1
        for (int left = part.segment_kblocks; left > 0; left -= part.stage_kblocks) {
            if (stages - stage <= args.linear.lead_stages)
                let_next_kernel_start();
            int most = stage < ring.stages ? args.first_in_flight : args.in_flight;
#pragma unroll 1
            for (; stage - landed >= most; landed++, landing.advance())
                landing.wait_until_filled();
            ring.wait_until_emptied();
            fetch_stage(part, ring, chain, is_read_once);
            ring.finish_filling();
            stage++, ring.advance();
        }
    }
};

DEVICE int stages_of_a_round(const pln_cuda_part &part) {
    return (part.segment_kblocks + part.stage_kblocks - 1) / part.stage_kblocks;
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

/* ptxas would work a shared address out afresh at each use, from a slow special register. */
template <typename T>
DEVICE T *held_in_a_register(T *shared) {
    uint32_t address = __shfl_sync(ALL_LANES, shared_address(shared), 0);
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

/* A consumer's way through the ring. */
struct ChainReader {
    Ring ring;
    int slot, stage_kblocks, segment_kblocks;

    DEVICE ChainReader(const pln_cuda_part &part, Ring given)
        : ring(given), slot(warp_index() * part.stage_kblocks * part.weight.kblock_bytes),
          stage_kblocks(part.stage_kblocks), segment_kblocks(part.segment_kblocks) {
        ring.barriers = held_in_a_register(ring.barriers);
        slot += shared_address(ring.memory);
        settle(slot);
    }

    DEVICE void skip() {
#pragma unroll 1
        for (int done = 0; done < segment_kblocks; done += stage_kblocks, ring.advance()) {
            ring.wait_until_filled();
            arrive(ring.emptied());
        }
    }

    /* The warp goes through every stage of a segment, even if its own chain has fewer K-blocks. */
    template <typename F>
    DEVICE void multiply(const pln_cuda_weight &weight, int kblocks, uint32_t x, float (&sums)[4]) {
        GemvReader<F> weights = {weight, nullptr, lane_index()};
        if constexpr (IS_STAGED<F>)
            weights.codes.prepare(weight);
        int done = 0;
#pragma unroll 1
        do {
            auto *kblock = static_cast<const uint8_t *>(
                __cvta_shared_to_generic(slot + ring.index * ring.stage_bytes));
            ring.wait_until_filled();
#pragma unroll 1
            for (int left = min(kblocks - done, stage_kblocks); left > 0; left--) {
                multiply_kblock<F>(weights, kblock, x, sums);
                kblock += weight.kblock_bytes, x += 2 * F::TILES * PLN_TILE_COLUMNS;
            }
            arrive(ring.emptied());
            done += stage_kblocks, ring.advance();
        } while (done < segment_kblocks);
        grow_back<F>(sums);
    }
};

/* Waits for the previous kernel, and starts to bring x to shared memory: `rows` from `first_row`,
 * or with a norm all. wait_for_all_copies and a barrier must follow. */
DEVICE void stage_x(const pln_cuda_gemv &args, uint8_t *x_rows, int first_row, int rows) {
    __shared__ float warp_sums[PLN_GEMV_ROWS][NORM_LANES / WARP];
    if (args.norm.op != PLN_OP_NONE) {
        threadIdx.x < NORM_LANES ? NormPrologue{args, x_rows, warp_sums}.run() : wait_for_inputs();
        return;
    }
    const pln_cuda_linear &linear = args.linear;
    int row = threadIdx.x % rows, column = threadIdx.x / rows * 8, step = CONSUMERS / rows * 8;
    int end = column < step ? (args.x_pitch - PLN_ROW_PADDING) / 2 : 0, depth = linear.depth;
    if (!is_x_aligned(linear)) {
        wait_for_inputs();
#pragma unroll 1
        for (; column < end; column += step)
            start_x_copy(linear, x_rows + row * args.x_pitch + 2 * column, first_row + row, column);
        return;
    }
    uint32_t target = shared_address(x_rows) + row * args.x_pitch;
    uint64_t source = linear.x.address + 2 * int64_t{first_row + row} * depth;
    settle(target, column, step, end);
    asm volatile("" : "+l"(source));
    wait_for_inputs();
#pragma unroll 1
    for (; column < end; column += step)
        start_copy(target + 2 * column, source + 2 * min(column, depth - 8), column < depth);
}

/* Takes one sum to its place in the output. The usual epilogues skip the interpreter: f32 sums, a
 * gate, up to two f32 addends and a cast. Their addends are fetched while the sums are made. */
struct Finisher {
    enum { EXISTS = 1, IS_USUAL = 2, IS_GATED = 4, ADDS = 8, ADDS_TWICE = 16 };
    static constexpr int MOST_OFFSET = 1 << 30;

    int traits, offset; /* in the output */
    int addend_offsets[2];
    float addends[2];

    DEVICE Finisher(const pln_cuda_part &part, bool exists, int row, int column) {
        const pln_cuda_step *steps = part.epilogue.steps;
        int count = part.epilogue.count;
        count -= count > 0 && steps[count - 1].op == PLN_OP_CAST; /* the store rounds just so */
        bool is_usual = part.dtype == PLN_F32 && count <= 2 &&
                        int64_t{row + 1} * part.columns < MOST_OFFSET &&
                        (!is_gated(part) || part.gate == PLN_OP_SILU_MUL ||
                         part.gate == PLN_OP_GELU_TANH_MUL || part.gate == PLN_OP_CLAMPED_SWIGLU);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int64_t place = row * steps[i].row_stride + column * steps[i].column_stride;
            is_usual &= i >= count || (steps[i].op == PLN_OP_ADD && steps[i].dtype == PLN_F32 &&
                                       steps[i].operand.dtype == PLN_F32 && place < MOST_OFFSET);
            addend_offsets[i] = place;
        }
        traits = !exists     ? 0
                 : !is_usual ? EXISTS
                             : EXISTS | IS_USUAL | is_gated(part) * IS_GATED | (count > 0) * ADDS |
                                   (count > 1) * ADDS_TWICE;
        offset = row * part.columns + column;
        settle(traits, offset, addend_offsets[0], addend_offsets[1]);
    }

    DEVICE void fetch(const pln_cuda_part &part) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            auto *operand = reinterpret_cast<const float *>(part.epilogue.steps[i].operand.address);
            __builtin_assume(__isGlobal(operand));
            addends[i] = traits & ADDS << i ? operand[addend_offsets[i]] : -0.0f; /* adds nothing */
        }
    }

    DEVICE void finish(const pln_cuda_part &part, float sum, float up) const {
        if (traits & IS_GATED)
            sum = part.gate == PLN_OP_CLAMPED_SWIGLU ? clamped_swiglu(sum, up, part.gate_scalar)
                                                     : apply_common_gate(part, sum, up);
        store(part.output, offset, sum + addends[0] + addends[1]);
    }
};
