/* Linears for many rows on Hopper.
 *
 * A block takes one patch of the output after another: ROWS rows of x against one item for each of
 * its multiplying warps. One further warp has the copy engine fill a ring of stages, each with one
 * record of every strip and the matching columns of x. The other warps dequantise their records in
 * registers, which the warpgroup product reads directly, so a dequantised weight never reaches
 * memory. Every output is summed in column order whatever the size of the patch. */
#pragma once

#include "backends/cuda/linear/hopper.cuh"
#include "backends/cuda/linear/linear_store.cuh"

/* A plain weight arrives in swizzled boxes of 64 by 64 elements, four strips each. */
constexpr int BOX_STRIPS = 4, BOX_BYTES = 64 * 64 * 2;

DEVICE uint32_t box_word(const uint8_t *box, int row, int column) {
    return *reinterpret_cast<const uint32_t *>(box + row * 128 + (2 * column ^ row % 8 * 16));
}

template <int FORMAT>
DEVICE void load_plain_tile(const uint8_t *boxes, int strip, uint32_t (&a)[TILE_STEPS][4]) {
    const uint8_t *box = boxes + strip / BOX_STRIPS * BOX_BYTES;
    int n = strip % BOX_STRIPS * PLN_STRIP_ROWS + 2 * fragment_row();
#pragma unroll
    for (int i = 0; i < 2 * TILE_STEPS; i++) {
        int k = 8 * i + 2 * fragment_pair();
        uint32_t *pairs = &a[i / 2][i % 2 * 2];
        if constexpr (FORMAT == PLN_PLAIN_LINEAR) {
            pairs[0] = box_word(box, n, k), pairs[1] = box_word(box, n + 1, k);
        } else {
            uint32_t first = box_word(box, k, n), second = box_word(box, k + 1, n);
            pairs[0] = __byte_perm(first, second, 0x5410),
            pairs[1] = __byte_perm(first, second, 0x7632);
        }
    }
}

template <int ROWS, int WARPGROUPS, int FORMAT>
struct HopperLinear {
    static constexpr int WARPS = 4 * WARPGROUPS, X_TILE_BYTES = ROWS * PLN_TILE_COLUMNS * 2;
    static constexpr bool IS_PLAIN = FORMAT == PLN_PLAIN_LINEAR || FORMAT == PLN_PLAIN_MATMUL;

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

    static DEVICE void fetch_boxes(const pln_cuda_mapped_linear &mapped, const Patch &patch,
                                   int record, const Ring &ring) {
        int box = lane_index(), k = record * PLN_TILE_COLUMNS;
        int n =
            patch.part.weight.address + (2 * patch.first_item + box * BOX_STRIPS) * PLN_STRIP_ROWS;
        if (box >= 2 * WARPS / BOX_STRIPS)
            return;
        expect_bytes(ring.filled(), BOX_BYTES);
        start_box_copy(ring.stage() + X_TILE_BYTES + box * BOX_BYTES, mapped.weight_map,
                       FORMAT == PLN_PLAIN_LINEAR ? n : k, FORMAT == PLN_PLAIN_LINEAR ? k : n,
                       ring.filled());
    }

    static DEVICE void fetch_patch(const pln_cuda_mapped_linear &mapped, const Patch &patch,
                                   Ring &ring) {
        int lane = lane_index(), records = record_count(patch.part.weight);
        int tiles = patch.part.weight.record_tiles, bytes = patch.part.weight.record_bytes;
        uint64_t source = strip_address(patch.part, patch.first_item + lane / 2, lane % 2);
        for (int record = 0; record < records; record++, source += bytes, ring.advance()) {
            ring.wait_until_emptied();
            if (lane < tiles) {
                expect_bytes(ring.filled(), X_TILE_BYTES);
                start_box_copy(ring.stage() + lane * X_TILE_BYTES, mapped.x_map, patch.first_row,
                               (record * tiles + lane) * PLN_TILE_COLUMNS, ring.filled());
            }
            if constexpr (IS_PLAIN)
                fetch_boxes(mapped, patch, record, ring);
            else
                ring.start_copies(tiles * X_TILE_BYTES, bytes, 2 * WARPS, bytes,
                                  [&](int) { return source; });
            ring.finish_filling();
        }
    }

    /* Leaves this product running, having waited for the one before it: the other strip's. The
     * choice of format must enclose no product, or ptxas makes every product wait. */
    static DEVICE void multiply_tile(const pln_cuda_part &part, int format, const uint8_t *stage,
                                     int strip, int tile, uint32_t (&a)[TILE_STEPS][4],
                                     float (&sums)[ROWS / 2]) {
        if constexpr (IS_PLAIN)
            load_plain_tile<FORMAT>(stage + X_TILE_BYTES, 2 * warp_index() + strip, a);
        else
            with_format(format, part.weight, [&](auto kind, const pln_cuda_weight &weight) {
                using F = decltype(kind);
                const uint8_t *records = stage + F::RECORD_TILES * X_TILE_BYTES;
                dequantise_tile<F>(
                    weight, records + (2 * warp_index() + strip) * weight.record_bytes, tile, a);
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

    static DEVICE void multiply_patch(const pln_cuda_part &part, Ring &ring,
                                      float (&sums)[2][ROWS / 2]) {
        constexpr int UNROLLED = FORMAT == PLN_ANY_FORMAT ? 1 : 2;
        int format = FORMAT == PLN_ANY_FORMAT ? part.format : FORMAT;
        int tiles = IS_PLAIN || (format >= PLN_CUDA_BF16 && format <= PLN_CUDA_F32) ? 1 : 2;
        uint32_t a[2][TILE_STEPS][4];
        uint64_t *finished = nullptr; /* the previous stage, once its last product has ended */
        pin(sums[0]), pin(sums[1]);
#pragma unroll 1
        for (int left = record_count(part.weight); left; left--, ring.advance()) {
            ring.wait_until_filled();
#pragma unroll UNROLLED
            for (int tile = 0; tile < tiles; tile++) {
                multiply_tile(part, format, ring.stage(), 0, tile, a[0], sums[0]);
                if (tile == 0 && finished)
                    arrive(finished);
                multiply_tile(part, format, ring.stage(), 1, tile, a[1], sums[1]);
            }
            finished = ring.emptied();
        }
        wait_for_products<0>();
        pin(sums[0]), pin(sums[1]);
        arrive(finished);
    }

    static DEVICE void compute_patch(const pln_cuda_linear &args, const Patch &patch, Ring &ring) {
        int item = patch.first_item + warp_index();
        float sums[2][ROWS / 2] = {};
        prefetch_operands<ROWS>(args, patch.part, item, patch.first_row);
        multiply_patch(patch.part, ring, sums);
        store_item<ROWS>(args, patch.part, item, patch.first_row, sums);
    }

    static DEVICE void run(const pln_cuda_mapped_linear &mapped) {
        extern __shared__ uint8_t shared[];
        __shared__ Barriers barriers;
        const pln_cuda_linear &args = mapped.linear;
        Ring ring = {shared + -shared_address(shared) % 1024, &barriers, args.stages,
                     args.stage_bytes};
        barriers.init(WARPS);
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

#define HOPPER_LINEAR(NAME, FORMAT)                                                                \
    KERNEL __launch_bounds__(THREADS, BLOCKS) NAME(ARGUMENTS pln_cuda_mapped_linear args) {        \
        HopperLinear<ROWS, WARPGROUPS, FORMAT>::run(args);                                         \
    }
