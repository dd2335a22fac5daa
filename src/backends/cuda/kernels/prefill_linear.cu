/* Linears for many rows on any card, and on Hopper when x is not aligned for the copy engine.
 *
 * A block computes 64 rows of x against one item for each of its warps. A stage in shared memory
 * holds one record of every strip and the matching columns of x. Weights are dequantised in
 * registers, and every output is summed in column order. */
#include "linear_store.cuh"

constexpr int ROWS = PLN_PORTABLE_ROWS, WARPS = PLN_PORTABLE_WARPS;

DEVICE int x_pitch(const pln_cuda_weight &weight) {
    return 2 * weight.record_tiles * PLN_TILE_COLUMNS + PLN_ROW_PADDING;
}

DEVICE int records_offset(const pln_cuda_weight &weight) {
    return ROWS * x_pitch(weight) + 2 * warp_index() * weight.record_bytes;
}

/* Starts copying 8 elements of x, with zeros for what it lacks. */
DEVICE void start_x_copy(const pln_cuda_linear &args, uint8_t *target, int row, int column) {
    if (is_x_aligned(args)) {
        bool exists = row < args.rows && column < args.depth;
        int64_t index = exists ? int64_t{row} * args.depth + column : 0;
        return start_copy(shared_address(target), args.x.address + 2 * index, exists);
    }
#pragma unroll 1
    for (int i = 0; i < 8; i++)
        reinterpret_cast<uint16_t *>(target)[i] = x_element(args, row, column + i);
}

DEVICE void fetch_stage(const pln_cuda_linear &args, const pln_cuda_part &part, int item,
                        int first_row, int record, uint8_t *stage) {
    const pln_cuda_weight &weight = part.weight;
    int columns = weight.record_tiles * PLN_TILE_COLUMNS, column = threadIdx.x % 16 * 8;
    if (record < record_count(weight)) {
        for (int row = threadIdx.x / 16; row < ROWS && column < columns; row += WARPS * WARP / 16)
            start_x_copy(args, stage + row * x_pitch(weight) + 2 * column, first_row + row,
                         record * columns + column);
        for (int which = 0; which < 2; which++)
            start_warp_copy(
                shared_address(stage) + records_offset(weight) + which * weight.record_bytes,
                strip_address(part, item, which) + int64_t{record} * weight.record_bytes,
                weight.record_bytes);
    }
    end_copy_group();
}

DEVICE void multiply_tile(const uint32_t (&a)[2][TILE_STEPS][4], uint32_t x_address, int pitch,
                          float (&sums)[2][ROWS / 2]) {
#pragma unroll
    for (int step = 0; step < TILE_STEPS; step += 2) {
#pragma unroll
        for (int j = 0; j < ROWS / 8; j++) {
            uint32_t x[4];
            load_matrices(x, x_address + 8 * j * pitch + 32 * step);
#pragma unroll
            for (int i = 0; i < 4; i++)
                multiply_add<PLN_BF16>(reinterpret_cast<float(&)[4]>(sums[i % 2][4 * j]),
                                       a[i % 2][step + i / 2], x[i / 2 * 2], x[i / 2 * 2 + 1]);
        }
    }
}

KERNEL __launch_bounds__(WARPS *WARP, 3) prefill_linear(ARGUMENTS pln_cuda_linear args) {
    extern __shared__ __align__(16) uint8_t shared[];
    begin_kernel();
    int row_runs = (args.rows + ROWS - 1) / ROWS, block = blockIdx.x / row_runs;
    const pln_cuda_part &part = find_part(args, block);
    const pln_cuda_weight &weight = part.weight;
    int item = (block - part.first_block) * WARPS + warp_index();
    int first_row = blockIdx.x % row_runs * ROWS, pitch = x_pitch(weight);

    float sums[2][ROWS / 2] = {};
    fetch_stage(args, part, item, first_row, 0, shared);
    for (int record = 0; record < record_count(weight); record++) {
        wait_for_copies<0>();
        __syncthreads();
        fetch_stage(args, part, item, first_row, record + 1,
                    shared + (record + 1) % 2 * args.stage_bytes);
        const uint8_t *stage = shared + record % 2 * args.stage_bytes;
        uint32_t x_address =
            shared_address(stage) + lane_index() % 8 * pitch + lane_index() / 8 * 16;
#pragma unroll 1
        for (int tile = 0; tile < weight.record_tiles; tile++) {
            uint32_t a[2][TILE_STEPS][4];
            const uint8_t *records = stage + records_offset(weight);
            with_format(part.format, part.weight, [&](auto format, const pln_cuda_weight &layout) {
                dequantise_tile<decltype(format)>(layout, records, tile, a[0]);
                dequantise_tile<decltype(format)>(layout, records + layout.record_bytes, tile,
                                                  a[1]);
            });
            multiply_tile(a, x_address + tile * 2 * PLN_TILE_COLUMNS, pitch, sums);
        }
    }
    store_item<ROWS>(args, part, item, first_row, sums);
}
