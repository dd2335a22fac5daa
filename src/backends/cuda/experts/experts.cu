/* The small kernels of a mixture of experts, and its exact linear. */
#include "backends/cuda/device/walk.cuh"
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/linear/linear_parts.cuh"

/* A warp takes a row. */
KERNEL __launch_bounds__(PLN_EXPERTS_THREADS) route(ARGUMENTS pln_cuda_routing args) {
    begin_kernel();
    int64_t row = grid_thread() / WARP;
    if (row < args.rows)
        save_choice(args, row, route_row<PLN_EXPERTS_MOST>(args, row));
}

/* A thread takes a quad. */
KERNEL __launch_bounds__(PLN_EXPERTS_THREADS) combine(ARGUMENTS pln_cuda_combine_arguments args) {
    int64_t row = grid_thread(), column = split_off(row, args.quads) * 4;
    int64_t count = args.columns - column;
    begin_kernel();
    if (row >= args.rows)
        return;
    Quad sums = {};
#pragma unroll 4
    for (int j = 0; j < args.k; j++) {
        Quad x = load_quad(args.x, (row * args.k + j) * args.columns + column, count);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums.at[i] = fmaf(args.shares[row * args.k + j], x.at[i], sums.at[i]);
    }
    round_all(args.x.dtype, sums.at);
    apply_epilogue(args.epilogue, sums, row, column, count);
    store_quad(args.output, row * args.columns + column, sums, count);
}

/* The same for aligned f32 quads with at most an addend, and with a thread's loads all in flight at
 * once. */
KERNEL __launch_bounds__(PLN_EXPERTS_THREADS)
    usual_combine(ARGUMENTS pln_cuda_combine_arguments args) {
    constexpr int AT_ONCE = 8;
    int64_t row = grid_thread(), quads = args.quads.value, quad = split_off(row, args.quads);
    begin_kernel();
    if (row >= args.rows)
        return;
    const float4 *x =
        reinterpret_cast<const float4 *>(args.x.address) + row * args.k * quads + quad;
    float4 addend =
        args.addend ? reinterpret_cast<const float4 *>(args.addend)[row * quads + quad] : float4{};
    float4 sum = {};
#pragma unroll 1
    for (int first = 0; first < args.k; first += AT_ONCE) {
        float4 terms[AT_ONCE];
        float shares[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int j = min(first + i, args.k - 1);
            terms[i] = x[j * quads], shares[i] = args.shares[row * args.k + j];
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i < args.k)
                sum = {fmaf(shares[i], terms[i].x, sum.x), fmaf(shares[i], terms[i].y, sum.y),
                       fmaf(shares[i], terms[i].z, sum.z), fmaf(shares[i], terms[i].w, sum.w)};
        }
    }
    if (args.addend)
        sum = {sum.x + addend.x, sum.y + addend.y, sum.z + addend.z, sum.w + addend.w};
    store_aligned_quad(args.output, row * quads + quad, {{sum.x, sum.y, sum.z, sum.w}});
}

/* One block sorts the choices by expert, and cuts each expert's into tiles. Thread e counts for
 * expert e; the choices with no expert come last. Their order within an expert differs from run to
 * run, but no result depends on it. */
KERNEL __launch_bounds__(PLN_EXPERTS_MOST) sort_choices(ARGUMENTS pln_cuda_experts args) {
    static_assert(PLN_EXPERTS_MOST == PLN_SELECTION_THREADS, "block_sums needs this many");
    __shared__ int places[PLN_EXPERTS_MOST + 1];
    int choices = args.routing.rows * args.routing.k;
    auto place_of = [&](int choice) {
        int expert = checked_expert(args, choice);
        return &places[expert < 0 ? PLN_EXPERTS_MOST : expert];
    };
    auto cut = [&](int expert, int first, int count, int tile) {
        for (; count > 0; first += args.tile_rows, count -= args.tile_rows)
            args.groups.tiles[tile++] = {expert, first, min(count, args.tile_rows)};
    };
    auto tiles_of = [&](int count) { return (count + args.tile_rows - 1) / args.tile_rows; };
    for (int i = threadIdx.x; i <= PLN_EXPERTS_MOST; i += blockDim.x)
        places[i] = 0;
    __syncthreads();
    begin_kernel();
    for (int choice = threadIdx.x; choice < choices; choice += blockDim.x)
        atomicAdd(place_of(choice), 1);
    __syncthreads();

    /* The tiles are counted in the high half of the sums, and the choices in the low. */
    int count = places[threadIdx.x];
    Sums<Weight> sums = block_sums(static_cast<Weight>(tiles_of(count)) << 32 | count);
    places[threadIdx.x] = static_cast<int>(sums.before);
    cut(threadIdx.x, places[threadIdx.x], count, sums.before >> 32);
    if (threadIdx.x == 0) {
        int first = places[PLN_EXPERTS_MOST] = static_cast<int>(sums.total);
        cut(-1, first, choices - first, sums.total >> 32);
        *args.groups.tile_count = (sums.total >> 32) + tiles_of(choices - first);
    }
    __syncthreads();
    for (int choice = threadIdx.x; choice < choices; choice += blockDim.x)
        args.groups.sorted[atomicAdd(place_of(choice), 1)] = choice;
}

/* In f32, with every weight decoded exactly. A warp takes one column of a tile of sorted choices,
 * and lane i finishes its row i. */
KERNEL __launch_bounds__(PLN_EXPERTS_THREADS) exact_experts(ARGUMENTS pln_cuda_experts args) {
    constexpr int ROWS = PLN_EXACT_EXPERT_ROWS;
    const pln_cuda_part &part = args.gemv.linear.parts[0];
    int64_t number = grid_thread() / WARP / part.columns, depth = args.gemv.linear.depth;
    int column = grid_thread() / WARP % part.columns;
    begin_kernel();
    if (number >= *args.groups.tile_count)
        return;
    const pln_cuda_expert_tile tile = args.groups.tiles[number];
    const int32_t *choices = args.groups.sorted + tile.first;
    int64_t starts[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        starts[row] = choices[min(row, tile.count - 1)] / args.x_sharing * depth;
    auto product = [&](bool is_up) {
        pln_cuda_weight weight = part.weight;
        weight.address =
            (is_up ? part.up_address : weight.address) + expert_offset(part, tile.expert);
        float sums[ROWS] = {}, own = 0.0f;
#pragma unroll 1
        for (int i = lane_index(); tile.expert >= 0 && i < depth; i += WARP) {
            float x[ROWS], element = weight_element(weight, column, i);
            widen(args.gemv.linear.x.dtype, fetch<1>(advanced(args.gemv.linear.x, i), starts), x);
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                sums[row] = fmaf(x[row], element, sums[row]);
        }
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            float sum = warp_sum(sums[row]);
            own = lane_index() == row ? sum : own;
        }
        return with_bias(part, is_up, tile.expert, column, own);
    };
    float sum = product(false), up = is_gated(part) ? product(true) : 0.0f;
    if (lane_index() < tile.count)
        finish_output(part, sum, up, choices[lane_index()], column);
}
