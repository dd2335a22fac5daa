/* Linears for many rows on Hopper.
 *
 * A block takes one patch of the output after another: ROWS rows of x against one item for each of
 * its multiplying warps. One further warp has the copy engine fill a ring of stages, each with one
 * record of every strip and the matching columns of x. The other warps dequantise their records in
 * registers, which the warpgroup product reads directly, so a dequantised weight never reaches
 * memory. Every output is summed in column order whatever the size of the patch. */
#pragma once

#include "hopper.cuh"
#include "linear_store.cuh"

/* The stages, and this thread's place in them. */
struct Ring {
    uint8_t *memory;
    uint64_t *filled, *emptied;
    int stage, parity;

    DEVICE void advance(const pln_cuda_linear &args) {
        if (++stage == args.stages)
            stage = 0, parity ^= 1;
    }
};

template <int ROWS, int WARPGROUPS>
struct HopperLinear {
    static constexpr int WARPS = 4 * WARPGROUPS, X_TILE_BYTES = ROWS * PLN_TILE_COLUMNS * 2;

    /* Blocks that run together share weights, and take different rows. */
    struct Patch {
        const pln_cuda_part &part;
        int first_item, first_row;
    };

    static DEVICE int row_runs(const pln_cuda_linear &args) {
        return (args.rows + ROWS - 1) / ROWS;
    }

    static DEVICE Patch find_patch(const pln_cuda_linear &args, int index) {
        int block = index / row_runs(args);
        const pln_cuda_part &part = find_part(args, block);
        return {part, (block - part.first_block) * WARPS, index % row_runs(args) * ROWS};
    }

    /* A lane a strip, and the last lanes a tile of x each. */
    static DEVICE void fetch_patch(const pln_cuda_mapped_linear &mapped, const Patch &patch,
                                   Ring &ring) {
        const pln_cuda_weight &weight = patch.part.weight;
        int lane = lane_index(), x_tile = WARP - 1 - lane,
            x_bytes = weight.record_tiles * X_TILE_BYTES;
        uint64_t strip = strip_address(patch.part, patch.first_item + lane / 2, lane % 2);
        for (int record = 0; record < record_count(weight); record++, ring.advance(mapped.linear)) {
            uint8_t *stage = ring.memory + ring.stage * mapped.linear.stage_bytes;
            uint64_t *filled = ring.filled + ring.stage;
            wait_for_phase(ring.emptied + ring.stage, ring.parity ^ 1);
            if (lane == 0)
                arrive_expecting(filled, x_bytes + 2 * WARPS * weight.record_bytes);
            __syncwarp();
            if (x_tile < weight.record_tiles)
                start_box_copy(stage + x_tile * X_TILE_BYTES, mapped.x_map, patch.first_row,
                               (record * weight.record_tiles + x_tile) * PLN_TILE_COLUMNS, filled);
            if (lane < 2 * WARPS)
                start_bulk_copy(stage + x_bytes + lane * weight.record_bytes,
                                strip + int64_t{record} * weight.record_bytes, weight.record_bytes,
                                filled);
        }
    }

    /* Leaves this product running, having waited for the one before it: the other strip's. */
    static DEVICE void multiply_tile(const pln_cuda_weight &weight, const uint8_t *stage, int strip,
                                     int tile, uint32_t (&a)[TILE_STEPS][4],
                                     float (&sums)[ROWS / 2]) {
        const uint8_t *records = stage + weight.record_tiles * X_TILE_BYTES;
        const uint8_t *record = records + (2 * warp_index() + strip) * weight.record_bytes;
        with_format(weight, [&](auto format) {
            dequantise_tile<decltype(format)>(weight, record, tile, a);
        });
        uint64_t x = swizzled_operand(shared_address(stage) + tile * X_TILE_BYTES);
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++)
            pin(a[step]);
        begin_products();
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++)
            start_product(sums, a[step], x + step * 32 / 16);
        end_product_group();
        wait_for_products<1>();
    }

    static DEVICE void multiply_patch(const pln_cuda_linear &args, const pln_cuda_weight &weight,
                                      Ring &ring, float (&sums)[2][ROWS / 2]) {
        uint32_t a[2][TILE_STEPS][4];
        uint64_t *finished = nullptr; /* the previous stage, once its last product has ended */
        pin(sums[0]), pin(sums[1]);
#pragma unroll 1
        for (int record = 0; record < record_count(weight); record++, ring.advance(args)) {
            const uint8_t *stage = ring.memory + ring.stage * args.stage_bytes;
            wait_for_phase(ring.filled + ring.stage, ring.parity);
#pragma unroll 1
            for (int tile = 0; tile < weight.record_tiles; tile++) {
                multiply_tile(weight, stage, 0, tile, a[0], sums[0]);
                if (tile == 0 && finished && lane_index() == 0)
                    arrive(finished);
                multiply_tile(weight, stage, 1, tile, a[1], sums[1]);
            }
            finished = ring.emptied + ring.stage;
        }
        wait_for_products<0>();
        pin(sums[0]), pin(sums[1]);
        if (lane_index() == 0)
            arrive(finished);
    }

    static DEVICE void compute_patch(const pln_cuda_linear &args, const Patch &patch, Ring &ring) {
        int item = patch.first_item + warp_index();
        float *staged = reinterpret_cast<float *>(ring.memory + args.stages * args.stage_bytes);
        float sums[2][ROWS / 2] = {};
        prefetch_operand<ROWS>(args, patch.part, item, patch.first_row);
        multiply_patch(args, patch.part.weight, ring, sums);
        store_item<ROWS>(args, patch.part, item, patch.first_row, sums,
                         staged + warp_index() * STORE_FLOATS);
    }

    static DEVICE void run(const pln_cuda_mapped_linear &mapped) {
        extern __shared__ uint8_t shared[];
        __shared__ uint64_t filled[PLN_PREFILL_MAX_STAGES], emptied[PLN_PREFILL_MAX_STAGES];
        const pln_cuda_linear &args = mapped.linear;
        Ring ring = {shared + -shared_address(shared) % 1024, filled, emptied, 0, 0};
        if (threadIdx.x < args.stages) {
            init_barrier(filled + threadIdx.x, 1);
            init_barrier(emptied + threadIdx.x, WARPS);
        }
        __syncthreads();
        begin_kernel();

        /* With two warpgroups multiplying, the fetching one must hand over its registers. */
        int patches = args.blocks * row_runs(args);
        if (__shfl_sync(ALL_LANES, warp_index(), 0) >= WARPS) {
            if constexpr (WARPGROUPS == 2)
                asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
            for (int index = blockIdx.x; warp_index() == WARPS && index < patches;
                 index += gridDim.x)
                fetch_patch(mapped, find_patch(args, index), ring);
        } else {
            if constexpr (WARPGROUPS == 2)
                asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
            for (int index = blockIdx.x; index < patches; index += gridDim.x)
                compute_patch(args, find_patch(args, index), ring);
        }
    }
};
