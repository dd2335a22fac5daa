/* Expert linears for many rows, as one grouped product. The choices have been sorted by expert and
 * cut into patches; a block gathers a patch's rows of x, and scatters its results. */
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/linear/warp_linear.cuh"

static __device__ __noinline__ void finish_uncommon(const pln_cuda_part &part, float2 sums,
                                                    float2 up, int64_t row, int column) {
#pragma unroll 1
    for (int i = 0; i < 2; i++)
        finish_output(part, i ? sums.y : sums.x, i ? up.y : up.x, row, column + i);
}

DEVICE void finish_pair(const pln_cuda_part &part, float2 sums, float2 up, int64_t row,
                        int column) {
    if (!part.is_common || part.has_addend)
        return finish_uncommon(part, sums, up, row, column);
    if (part.gate != PLN_OP_NONE)
        sums = {silu(sums.x) * up.x, silu(sums.y) * up.y};
    int64_t pair = (row * part.columns + column) / 2;
    if (part.output.dtype == PLN_F32)
        reinterpret_cast<float2 *>(part.output.address)[pair] = sums;
    else
        reinterpret_cast<uint32_t *>(part.output.address)[pair] =
            pack_pair(PLN_BF16, sums.x, sums.y);
}

KERNEL __launch_bounds__(WARPS *WARP, 3) prefill_experts(ARGUMENTS pln_cuda_experts args) {
    __shared__ int choices[ROWS], x_rows[ROWS];
    const pln_cuda_part &part = args.linear.parts[0];
    begin_kernel();
    pln_cuda_expert_patch patch = args.patches[blockIdx.x / part.blocks];
    if (patch.count == 0)
        return;
    if (threadIdx.x < patch.count) {
        choices[threadIdx.x] = args.sorted[patch.first + threadIdx.x];
        x_rows[threadIdx.x] = choices[threadIdx.x] / args.x_sharing;
    }
    __syncthreads();

    int item = blockIdx.x % part.blocks * WARPS + warp_index();
    float sums[2][ROWS / 2] = {};
    if (patch.expert >= 0)
        multiply_patch(
            args.linear, part, item, expert_offset(part, patch.expert), patch.count,
            [&](int i) { return x_rows[i]; }, sums);

    int column = item_column(part, item) + 2 * fragment_row();
#pragma unroll
    for (int i = 0; i < ROWS / 4; i++) {
        int row = i / 2 * 8 + 2 * fragment_pair() + i % 2, at = i / 2 * 4 + i % 2;
        float2 first = {sums[0][at], sums[0][at + 2]}, second = {sums[1][at], sums[1][at + 2]};
        if (row >= patch.count || column >= part.columns)
            continue;
        finish_pair(part, first, second, choices[row], column);
        if (part.gate == PLN_OP_NONE && column + PLN_STRIP_ROWS < part.columns)
            finish_pair(part, second, {}, choices[row], column + PLN_STRIP_ROWS);
    }
}
