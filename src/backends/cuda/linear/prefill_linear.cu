/* Linears for many rows on any card, and on Hopper when x is not aligned for the copy engine. */
#include "backends/cuda/linear/linear_store.cuh"
#include "backends/cuda/linear/warp_linear.cuh"

KERNEL __launch_bounds__(WARPS *WARP, 3) prefill_linear(ARGUMENTS pln_cuda_linear args) {
    begin_kernel();
    int row_runs = (args.rows + ROWS - 1) / ROWS, block = blockIdx.x / row_runs;
    const pln_cuda_part &part = find_part(args, block);
    int item = (block - part.first_block) * WARPS + warp_index();
    int first_row = blockIdx.x % row_runs * ROWS;
    float sums[2][ROWS / 2] = {};
    multiply_patch(
        args, part, item, 0, min(args.rows - first_row, ROWS), [&](int i) { return first_row + i; },
        sums);
    store_item<ROWS>(args, part, item, first_row, sums);
}
