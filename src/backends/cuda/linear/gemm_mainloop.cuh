/* A GEMM's main loop: one segment of a warp's panels, against the tile's rows of x.
 *
 * The weights are the operand that comes from registers, so a dequantised weight never reaches
 * memory, and the rows of x may be any multiple of eight. On Hopper the products are wgmma's and
 * run while the next weights are dequantised. Elsewhere they are mma.sync's, as they are for the
 * fewest rows, where the time is the latency of one product after another. */
#pragma once

#include "backends/cuda/device/ring.cuh"
#include "backends/cuda/linear/gemm_tile.cuh"
#if __CUDA_ARCH__ >= 900
#include "backends/cuda/device/wgmma.cuh"
#endif

/* A Dequantizer's like, for a plain bf16 weight. Here `lane` is the panel's slot. */
template <int FORMAT>
struct PlainWeights {
    const pln_cuda_weight &weight;
    const uint8_t *boxes;
    int slot;

    DEVICE void start(const uint8_t *data) {
        boxes = data;
    }

    DEVICE void load_tile(int) {}

    DEVICE uint32_t word(int row, int column) const {
        return *reinterpret_cast<const uint32_t *>(boxes + slot / BOX_PANELS * BOX_BYTES +
                                                   row * 128 + (2 * column ^ row % 8 * 16));
    }

    DEVICE void fragment(int step, uint32_t (&a)[4]) const {
        int n = slot % BOX_PANELS * PLN_PANEL_ROWS + 2 * fragment_row();
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            int k = 16 * step + 4 * i + 2 * fragment_pair();
            if constexpr (FORMAT == PLN_PLAIN_LINEAR) {
                a[i] = word(n, k), a[i + 1] = word(n + 1, k);
            } else {
                uint32_t first = word(k, n), second = word(k + 1, n);
                a[i] = __byte_perm(first, second, 0x5410);
                a[i + 1] = __byte_perm(first, second, 0x7632);
            }
        }
    }
};

/* Where a lane finds its weights for a slot: an offset into the stage, and whose share to read.
 *
 * With a gate, two slots hold a panel of the gate weight and of the up weight. Each is then read as
 * eight rows of both, by the two halves of the warp, so that a gate and its up are a shuffle apart.
 */
struct Source {
    int offset, lane;
};

template <typename S>
DEVICE Source find_source(const pln_cuda_gemm &args, const pln_cuda_part &part, int slot) {
    int first = slots_offset<S>(args), lane = lane_index();
    if (S::IS_PLAIN)
        return {first, slot};
    if (!is_gated(part))
        return {first + slot * args.slot_bytes, lane};
    return {first + (slot / 2 * 2 + lane / 16) * args.slot_bytes, slot % 2 * 16 + lane % 16};
}

/* One K-block by mma.sync. A warp's panels share each fragment of x that it loads. */
template <typename S, typename F, typename Reader>
struct WarpProducts {
    const pln_cuda_weight &weight;
    const Source (&sources)[S::PANELS];

    /* Two steps, which is as deep as one load of eight rows goes. */
    static DEVICE void multiply_steps(const uint32_t (&a)[S::PANELS][2][4], uint32_t x,
                                      typename S::Sums &sums) {
#pragma unroll
        for (int group = 0; group < S::ROWS / 8; group++) {
            uint32_t b[4];
            load_matrices(b, x + group * 8 * 128);
#pragma unroll
            for (int i = 0; i < 2 * S::PANELS; i++) {
                int panel = i % S::PANELS, step = i / S::PANELS;
                multiply_add<PLN_BF16>(reinterpret_cast<float(&)[4]>(sums[panel][4 * group]),
                                       a[panel][step], b[2 * step], b[2 * step + 1]);
            }
        }
    }

    DEVICE void multiply_kblock(const uint8_t *kblocks, uint32_t x, typename S::Sums &sums) const {
        Reader readers[2] = {{weight, nullptr, sources[0].lane},
                             {weight, nullptr, sources[S::PANELS - 1].lane}};
#pragma unroll
        for (int i = 0; i < F::TILES * TILE_STEPS; i += 2) {
            int tile = i / TILE_STEPS, step = i % TILE_STEPS;
            uint32_t a[S::PANELS][2][4];
#pragma unroll
            for (int panel = 0; panel < S::PANELS; panel++) {
                if (i == 0)
                    readers[panel].start(kblocks + sources[panel].offset);
                if (step == 0)
                    readers[panel].load_tile(tile);
                readers[panel].fragment(step, a[panel][0]),
                    readers[panel].fragment(step + 1, a[panel][1]);
            }
            multiply_steps(a,
                           x + tile * S::X_TILE_BYTES +
                               swizzled_offset(0, lane_index() % 8, 2 * step + lane_index() / 8),
                           sums);
        }
    }

    DEVICE void start_stage(const pln_cuda_gemm &) const {}

    DEVICE void end_stage(uint64_t *emptied) const {
        arrive(emptied);
    }

    DEVICE void finish(typename S::Sums &) const {}
};

#if __CUDA_ARCH__ >= 900
/* One K-block by wgmma. Steps are dequantised in batches, each while those before are multiplied.
 */
template <typename S, typename F, typename Reader>
struct WarpgroupProducts {
    /* If products ran on from one K-block into the next, ptxas would keep registers apart for each
     * format. So a kernel for every format waits for them, and only the others do not. */
    static constexpr bool DRAINS = S::FORMAT == PLN_ANY_FORMAT;
    /* As measured best, where ptxas allows it. */
    static constexpr int STEPS = S::ROWS <= 32 ? 2 : DRAINS || S::PANELS == 2 ? 4 : 1;
    static constexpr int RUNNING = STEPS == 1 ? 2 : 1, BATCHES = TILE_STEPS / STEPS;
    static_assert(DRAINS || F::TILES * S::PANELS * BATCHES > RUNNING,
                  "the next K-block would overwrite registers that a product still reads");

    const pln_cuda_weight &weight;
    const Source (&sources)[S::PANELS];
    uint32_t stage_before = 0; /* its barrier, to be freed once its last products have ended */

    /* Starts a batch, and waits until only the latest RUNNING are left. */
    static DEVICE void multiply_steps(uint32_t (&a)[STEPS][4], uint32_t x_tile, int first_step,
                                      float (&sums)[S::ROWS / 2]) {
#pragma unroll
        for (int i = 0; i < STEPS; i++)
            pin(a[i]);
        begin_products();
#pragma unroll
        for (int i = 0; i < STEPS; i++)
            start_product(sums, a[i], swizzled_operand(x_tile, (first_step + i) * 32));
        end_product_group();
        wait_for_products<RUNNING>();
    }

    static DEVICE void drain(typename S::Sums &sums) {
        wait_for_products<0>();
#pragma unroll
        for (int i = 0; i < S::PANELS; i++)
            pin(sums[i]);
    }

    DEVICE void multiply_kblock(const uint8_t *kblocks, uint32_t x, typename S::Sums &sums) {
        Reader first = {weight, nullptr, sources[0].lane};
        Reader second = {weight, nullptr, sources[S::PANELS - 1].lane};
#pragma unroll
        for (int i = 0; i < F::TILES * S::PANELS * BATCHES; i++) {
            int step = i % BATCHES * STEPS, panel = i / BATCHES % S::PANELS;
            int tile = i / BATCHES / S::PANELS;
            Reader &reader = panel ? second : first;
            if (tile == 0 && step == 0)
                reader.start(kblocks + sources[panel].offset);
            if (step == 0)
                reader.load_tile(tile);
            uint32_t a[STEPS][4];
#pragma unroll
            for (int s = 0; s < STEPS; s++)
                reader.fragment(step + s, a[s]);
            multiply_steps(a, x + tile * S::X_TILE_BYTES, step, sums[panel]);
            if (!DRAINS && i == RUNNING - 1 && stage_before)
                arrive(stage_before), stage_before = 0;
        }
        if constexpr (DRAINS)
            drain(sums);
    }

    DEVICE void start_stage(const pln_cuda_gemm &args) const {
        if (!args.is_x_mapped)
            fence_async_proxy();
    }

    DEVICE void end_stage(uint64_t *emptied) {
        if constexpr (DRAINS)
            arrive(emptied);
        else
            stage_before = shared_address(emptied);
    }

    DEVICE void finish(typename S::Sums &sums) const {
        if constexpr (!DRAINS)
            drain(sums), arrive(stage_before);
    }
};

template <typename S, typename F, typename Reader>
using Products =
    std::conditional_t<(S::ROWS > 16), WarpgroupProducts<S, F, Reader>, WarpProducts<S, F, Reader>>;
#else
template <typename S, typename F, typename Reader>
using Products = WarpProducts<S, F, Reader>;
#endif

/* Neither loop may be skipped, or ptxas moves the sums about while products run. */
template <typename S, typename F, typename Reader>
DEVICE void run_mainloop(const pln_cuda_gemm &args, Products<S, F, Reader> products, Ring &ring,
                         int kblocks, typename S::Sums &sums) {
#pragma unroll 1
    do {
        const uint8_t *weights = ring.stage();
        uint32_t x = shared_address(ring.stage());
        int left = min(kblocks, args.linear.parts[0].stage_kblocks);
        kblocks -= left;
        ring.wait_until_filled();
        products.start_stage(args);
#pragma unroll 1
        do {
            products.multiply_kblock(weights, x, sums);
            weights += products.weight.kblock_bytes, x += F::TILES * S::X_TILE_BYTES;
        } while (--left);
        products.end_stage(ring.emptied());
        ring.advance();
    } while (kblocks);
    products.finish(sums);
#pragma unroll
    for (int i = 0; i < S::PANELS; i++)
        grow_back<F>(sums[i]);
}

/* The sums must start as zeros. */
template <typename S>
DEVICE void multiply_segment(const pln_cuda_gemm &args, const pln_cuda_part &part, Ring &ring,
                             int segment, typename S::Sums &sums) {
    Source sources[S::PANELS];
#pragma unroll
    for (int i = 0; i < S::PANELS; i++)
        sources[i] = find_source<S>(args, part, warp_index() * S::PANELS + i);
    int kblocks = segment_length(args.linear.parts[0], segment);
    if constexpr (S::IS_PLAIN) {
        using F = Format<PLN_CUDA_BF16, 16, 1>;
        run_mainloop<S, F, PlainWeights<S::FORMAT>>(args, {part.weight, sources}, ring, kblocks,
                                                    sums);
    } else {
        with_format<S::FORMAT>(part, [&](auto format, const pln_cuda_weight &weight) {
            using F = decltype(format);
            run_mainloop<S, F, WeightReader<F>>(args, {weight, sources}, ring, kblocks, sums);
        });
    }
}
