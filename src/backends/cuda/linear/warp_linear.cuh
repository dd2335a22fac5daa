/* A patch of a linear, with the warp-wide products that every card has.
 *
 * A block computes up to 64 rows of x against one item for each of its warps. A stage in shared
 * memory holds one record of every strip and the matching columns of x. Weights are dequantised in
 * registers, and every output is summed in column order. */
#pragma once

#include "backends/cuda/linear/linear_parts.cuh"

constexpr int ROWS = PLN_PORTABLE_ROWS, WARPS = PLN_PORTABLE_WARPS;
constexpr int BAND = 16; /* rows are multiplied, or left out, this many at a time */

/* row_of(i) is the row of x for each i below `rows`. */
template <typename RowOf>
struct WarpLinear {
    const pln_cuda_linear &args;
    const pln_cuda_part &part;
    uint64_t strips[2]; /* the warp's */
    int rows;
    RowOf row_of;

    DEVICE int x_pitch() const {
        return 2 * part.weight.record_tiles * PLN_TILE_COLUMNS + PLN_ROW_PADDING;
    }

    DEVICE int records_offset() const {
        return ROWS * x_pitch() + 2 * warp_index() * part.weight.record_bytes;
    }

    /* The rest of the last band stays as it is: its sums go unused. */
    DEVICE void fetch_stage(int record, uint8_t *stage) const {
        const pln_cuda_weight &weight = part.weight;
        int columns = weight.record_tiles * PLN_TILE_COLUMNS, column = threadIdx.x % 16 * 8;
        if (record < record_count(weight)) {
#pragma unroll
            for (int which = 0; which < 2; which++)
                start_warp_copy(
                    shared_address(stage) + records_offset() + which * weight.record_bytes,
                    strips[which] + int64_t{record} * weight.record_bytes, weight.record_bytes);
#pragma unroll 1
            for (int i = threadIdx.x / 16; i < rows && column < columns; i += WARPS * WARP / 16)
                start_x_copy(args, stage + i * x_pitch() + 2 * column, row_of(i),
                             record * columns + column);
        }
        end_copy_group();
    }

    DEVICE void multiply_tile(const uint32_t (&a)[2][TILE_STEPS][4], uint32_t x_address,
                              float (&sums)[2][ROWS / 2]) const {
#pragma unroll
        for (int band = 0; band < ROWS / BAND; band++) {
            if (band * BAND >= rows)
                break;
            uint32_t x[TILE_STEPS][4]; /* two registers for each half of the band */
#pragma unroll
            for (int step = 0; step < TILE_STEPS; step++)
                load_matrices(x[step], x_address + band * BAND * x_pitch() + 32 * step);
#pragma unroll
            for (int i = 0; i < 4 * TILE_STEPS; i++) {
                int strip = i % 2, half = i / 2 % 2, step = i / 4;
                multiply_add<PLN_BF16>(
                    reinterpret_cast<float(&)[4]>(sums[strip][4 * (2 * band + half)]),
                    a[strip][step], x[step][2 * half], x[step][2 * half + 1]);
            }
        }
    }

    /* Leaves the sums as linear_store.cuh describes them. */
    DEVICE void multiply(uint8_t *shared, float (&sums)[2][ROWS / 2]) const {
        int lane = lane_index();
        int own_x = (lane / 16 * 8 + lane % 8) * x_pitch() + lane / 8 % 2 * 16;
        fetch_stage(0, shared);
        for (int record = 0; record < record_count(part.weight); record++) {
            wait_for_copies<0>();
            __syncthreads();
            fetch_stage(record + 1, shared + (record + 1) % 2 * args.stage_bytes);
            const uint8_t *stage = shared + record % 2 * args.stage_bytes;
#pragma unroll 1
            for (int tile = 0; tile < part.weight.record_tiles; tile++) {
                uint32_t a[2][TILE_STEPS][4];
                const uint8_t *records = stage + records_offset();
                with_format(
                    part.format, part.weight, [&](auto format, const pln_cuda_weight &layout) {
                        using F = decltype(format);
                        dequantise_tile<F>(layout, records, tile, a[0]);
                        dequantise_tile<F>(layout, records + layout.record_bytes, tile, a[1]);
                    });
                multiply_tile(a, shared_address(stage) + own_x + tile * 2 * PLN_TILE_COLUMNS, sums);
            }
        }
    }
};

/* `offset` moves the warp's item to another matrix of a stack. */
template <typename RowOf>
DEVICE void multiply_patch(const pln_cuda_linear &args, const pln_cuda_part &part, int item,
                           int64_t offset, int rows, RowOf row_of, float (&sums)[2][ROWS / 2]) {
    extern __shared__ __align__(16) uint8_t shared[];
    uint64_t first = strip_address(part, item, 0), second = strip_address(part, item, 1);
    WarpLinear<RowOf>{args, part, {first + offset, second + offset}, rows, row_of}.multiply(shared,
                                                                                            sums);
}
