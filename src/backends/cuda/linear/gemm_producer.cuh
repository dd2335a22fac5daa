/* A GEMM's producer warps, which fill the ring with weights and with the matching columns of x.
 *
 * One warp cannot start copies fast enough. So each consumer warpgroup has a producer for its
 * weights, and one more has TMA fetch x. Where TMA cannot, they all gather x between them. */
#pragma once

#include "backends/cuda/device/ring.cuh"
#include "backends/cuda/linear/gemm_tile.cuh"

template <typename S>
struct Producer {
    static constexpr int SLOTS = 4 * S::PANELS; /* of a warpgroup */

    const pln_cuda_gemm &args;
    Ring ring;
    int number;  /* the warpgroup that it serves, or one past the last */
    int *x_rows; /* shared memory: the row of x for each of the tile's, when they are gathered */

    /* Lane i looks after the warpgroup's slot i. */
    Tile tile;
    uint64_t panel;
    int kblock_bytes; /* 0 for a lane with no slot */
    int started = 0;  /* stages */

    DEVICE const pln_cuda_part &any_part() const {
        return args.linear.parts[0];
    }

    DEVICE bool has_weights() const {
        return number < args.warpgroups;
    }

    /* Eight lanes gather a row. */
    DEVICE int first_gathered_row() const {
        return 4 * number + lane_index() / 8;
    }

    DEVICE int gathered_row_step() const {
        return 4 * (args.warpgroups + 1);
    }

    DEVICE void start_tile(int unit) {
        tile = find_tile<S::ROWS>(args, unit);
        const pln_cuda_part &part = find_part(args.linear, tile.first_warpgroup + number);
        int index = (tile.first_warpgroup + number - part.first) * SLOTS + lane_index();
        panel = panel_address(part, index) + expert_offset(part, tile.expert);
        bool exists = lane_index() < SLOTS && index >> is_gated(part) < part.panels;
        kblock_bytes = exists ? part.weight.kblock_bytes : 0;
        if (args.is_x_mapped)
            return;
        __syncwarp();
        for (int i = first_gathered_row() + lane_index() % 8 * gathered_row_step(); i < tile.rows;
             i += 8 * gathered_row_step()) {
            int row = tile.first_row + i;
            x_rows[i] =
                args.groups.tiles ? __ldcg(&args.groups.sorted[row]) / args.groups.x_sharing : row;
        }
        __syncwarp();
    }

    DEVICE void fetch_weights(int kblock, int count) const {
        int offset = slots_offset<S>(args) + number * SLOTS * args.slot_bytes;
        if constexpr (S::IS_PLAIN) {
            fetch_plain_weights(offset, kblock);
        } else {
#pragma unroll
            for (int first = 0; first < SLOTS; first += HAS_TMA ? SLOTS : 4)
                ring.start_copies(offset, args.slot_bytes, panel + int64_t{kblock} * kblock_bytes,
                                  count * kblock_bytes, args.is_read_once, first);
        }
    }

    /* A plain weight's "address" counts rows of its tensor map. */
    DEVICE void fetch_plain_weights(int offset, int kblock) const {
#if __CUDA_ARCH__ >= 900
        int slot = lane_index(), n = panel, k = kblock * PLN_TILE_COLUMNS;
        if (!kblock_bytes || slot % BOX_PANELS)
            return;
        bool is_linear = S::FORMAT == PLN_PLAIN_LINEAR;
        expect_bytes(ring.filled(), BOX_BYTES);
        start_box_copy(ring.stage() + offset + slot / BOX_PANELS * BOX_BYTES, args.weight_map,
                       is_linear ? n : k, is_linear ? k : n, ring.filled());
#endif
    }

    DEVICE uint8_t *x_target(int row) const {
        return ring.stage() + swizzled_offset(0, row, lane_index() % 8);
    }

    /* A lone warp waits out every instruction, so this looks up several rows at once, and uses each
     * for all the tiles. */
    DEVICE void gather_whole_tiles(int column, int tiles) const {
        constexpr int AT_ONCE = S::ROWS <= 32 ? 2 : 4, MOST_TILES = S::ROWS <= 64 ? 4 : 2;
        uint64_t first = args.linear.x.address + 2 * int64_t{column};
        int step = gathered_row_step();
#pragma unroll 1
        for (int row = first_gathered_row(); row < tile.rows; row += AT_ONCE * step) {
            unsigned sources[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                sources[i] = x_rows[row + i * step < tile.rows ? row + i * step : row];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                uint32_t target = shared_address(x_target(row + i * step));
                uint64_t source = first + uint64_t{2u * args.linear.depth} * sources[i];
                int count = row + i * step < tile.rows ? tiles : 0;
#pragma unroll
                for (int t = 0; t < MOST_TILES; t++) {
                    if (t < count)
                        start_copy(target + t * S::X_TILE_BYTES, source + t * 2 * PLN_TILE_COLUMNS);
                }
            }
        }
    }

    /* The rows past the tile's last stay as they are: their sums go unused. */
    DEVICE void gather_x(int first_column, int tiles) const {
        const pln_cuda_linear &linear = args.linear;
        int column = first_column + lane_index() % 8 * 8;
        if (is_x_aligned(linear) && first_column + tiles * PLN_TILE_COLUMNS <= linear.depth)
            return gather_whole_tiles(column, tiles);
#pragma unroll 1
        for (int i = 0; i < tiles; i++, column += PLN_TILE_COLUMNS) {
#pragma unroll 1
            for (int row = first_gathered_row(); row < tile.rows; row += gathered_row_step())
                start_x_copy(linear, x_target(row) + i * S::X_TILE_BYTES, x_rows[row], column);
        }
    }

    DEVICE void fetch_x(int kblock, int count) const {
        int tiles = count * any_part().weight.kblock_tiles;
        int first_column = kblock * any_part().weight.kblock_tiles * PLN_TILE_COLUMNS;
        if (!args.is_x_mapped)
            return gather_x(first_column, tiles);
#if __CUDA_ARCH__ >= 900
        if (!has_weights() && lane_index() < tiles) {
            expect_bytes(ring.filled(), S::X_TILE_BYTES);
            start_box_copy(ring.stage() + lane_index() * S::X_TILE_BYTES, args.x_map,
                           tile.first_row, first_column + lane_index() * PLN_TILE_COLUMNS,
                           ring.filled());
        }
#endif
    }

    /* If every block asked for its whole ring at once, a late block's first stage would queue in
     * memory behind the others' last. */
    DEVICE void pace() {
        if (started >= args.first_in_flight && started < ring.stages)
            wait_for_phase(ring.filled() - args.first_in_flight, 0);
        started++;
    }

    DEVICE void fetch_segment(int segment, bool is_last) {
        int kblock = segment * any_part().segment_kblocks, step = any_part().stage_kblocks;
#pragma unroll 1
        for (int left = segment_length(any_part(), segment); left > 0;
             left -= step, kblock += step, ring.advance()) {
            if (is_last && left <= args.linear.lead_stages * step)
                let_next_kernel_start();
            pace();
            ring.wait_until_emptied();
            if (has_weights())
                fetch_weights(kblock, min(left, step));
            fetch_x(kblock, min(left, step));
            ring.finish_filling(!args.is_x_mapped);
        }
    }

    /* Packed weights do not depend on the previous kernel, so their first stages come while that
     * still runs. */
    DEVICE void run() {
#if __CUDA_ARCH__ >= 900
        if (args.is_x_mapped && !has_weights() && lane_index() == 0)
            prefetch_tensor_map(args.x_map);
#endif
        if (args.groups.tiles)
            wait_for_inputs();
        int units = count_units(args);
#pragma unroll 1
        for (int unit = blockIdx.x; unit < units; unit += gridDim.x) {
            start_tile(unit);
            if (!has_weights() || !args.is_x_mapped || S::IS_PLAIN)
                wait_for_inputs();
#pragma unroll 1
            for (int segment = tile.first_segment; segment < tile.end_segment; segment++)
                fetch_segment(segment,
                              unit + gridDim.x >= units && segment + 1 == tile.end_segment);
        }
        wait_for_all_copies();
    }
};
