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

template <bool IS_WGMMA>
struct Products;

#if __CUDA_ARCH__ >= 900
template <>
struct Products<true> {
    /* Starts these products, and waits until only the latest RUNNING calls' are left. */
    template <int RUNNING, int SUMS, int STEPS>
    static DEVICE void multiply(float (&sums)[SUMS], uint32_t (&a)[STEPS][4], uint32_t x_tile,
                                int first_step) {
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

    template <int PANELS, int SUMS>
    static DEVICE void finish(float (&sums)[PANELS][SUMS]) {
        wait_for_products<0>();
#pragma unroll
        for (int i = 0; i < PANELS; i++)
            pin(sums[i]);
    }
};
#endif

template <>
struct Products<false> {
    template <int RUNNING, int SUMS, int STEPS>
    static DEVICE void multiply(float (&sums)[SUMS], uint32_t (&a)[STEPS][4], uint32_t x_tile,
                                int first_step) {
#pragma unroll
        for (int i = 0; i < STEPS; i += 2) {
            uint32_t x = x_tile + swizzled_offset(0, lane_index() % 8,
                                                  2 * (first_step + i) + lane_index() / 8);
#pragma unroll
            for (int j = 0; j < SUMS / 4; j++) {
                uint32_t b[4];
                auto &eight_rows = reinterpret_cast<float(&)[4]>(sums[4 * j]);
                load_matrices(b, x + j * 8 * 128);
                multiply_add<PLN_BF16>(eight_rows, a[i], b[0], b[1]);
                multiply_add<PLN_BF16>(eight_rows, a[i + 1], b[2], b[3]);
            }
        }
    }

    template <typename Sums>
    static DEVICE void finish(Sums &) {}
};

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

/* Steps are dequantised in batches, each while those before are multiplied. */
template <typename S, typename F, typename Reader>
struct Mainloop {
    static constexpr bool IS_WGMMA = HAS_TMA && S::ROWS > 16;
    using P = Products<IS_WGMMA>;
    /* If products ran on from one K-block into the next, ptxas would keep registers apart for each
     * format. So a kernel for every format waits for them, and only the others do not. */
    static constexpr bool DRAINS = S::FORMAT == PLN_ANY_FORMAT || !IS_WGMMA;
    /* As measured best, where ptxas allows it. */
    static constexpr int STEPS = S::ROWS <= 32 ? 2 : DRAINS || S::PANELS == 2 ? 4 : 1;
    static constexpr int RUNNING = STEPS == 1 ? 2 : 1, BATCHES = TILE_STEPS / STEPS;
    static_assert(DRAINS || F::TILES * S::PANELS * BATCHES > RUNNING,
                  "the next K-block would overwrite registers that a product still reads");

    const pln_cuda_weight &weight;
    const Source (&sources)[S::PANELS];
    uint64_t *stage_before = nullptr; /* to be freed once its last products have ended */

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
            P::template multiply<RUNNING>(sums[panel], a, x + tile * S::X_TILE_BYTES, step);
            if (!DRAINS && i == RUNNING - 1 && stage_before)
                arrive(stage_before), stage_before = nullptr;
        }
        if constexpr (DRAINS)
            P::finish(sums);
    }

    /* Neither loop may be skipped, or ptxas moves the sums about while products run. */
    DEVICE void run(const pln_cuda_gemm &args, Ring &ring, int kblocks, typename S::Sums &sums) {
#pragma unroll 1
        do {
            const uint8_t *weights = ring.stage();
            uint32_t x = shared_address(ring.stage());
            int left = min(kblocks, args.linear.parts[0].stage_kblocks);
            kblocks -= left;
            ring.wait_until_filled();
            if (IS_WGMMA && !args.is_x_mapped)
                fence_async_proxy();
#pragma unroll 1
            do {
                multiply_kblock(weights, x, sums);
                weights += weight.kblock_bytes, x += F::TILES * S::X_TILE_BYTES;
            } while (--left);
            if constexpr (DRAINS)
                arrive(ring.emptied());
            else
                stage_before = ring.emptied();
            ring.advance();
        } while (kblocks);
        if constexpr (!DRAINS)
            P::finish(sums), arrive(stage_before);
#pragma unroll
        for (int i = 0; i < S::PANELS; i++)
            grow_back<F>(sums[i]);
    }
};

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
        Mainloop<S, F, PlainWeights<S::FORMAT>>{part.weight, sources}.run(args, ring, kblocks,
                                                                          sums);
    } else {
        with_format<S::FORMAT>(part, [&](auto format, const pln_cuda_weight &weight) {
            using F = decltype(format);
            Mainloop<S, F, WeightReader<F>>{weight, sources}.run(args, ring, kblocks, sums);
        });
    }
}
