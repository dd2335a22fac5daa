/* Argmax, top-k and the repeat penalty. For the first two, and for sampling, many blocks find the
 * maximum of each chunk; then one block finishes each row. */
#include "backends/cuda/device/walk.cuh"
#include "backends/cuda/select/ranking.cuh"

using Arguments = pln_cuda_selection_arguments;

/* A warp takes a chunk. Sampling's tallies are cleared on the way. */
KERNEL chunk_maxima(ARGUMENTS Arguments args) {
    begin_kernel();
    int64_t words = args.tallies ? args.rows * (sizeof(pln_cuda_tally) / sizeof(uint64_t)) : 0;
    for (int64_t i = grid_thread(); i < words; i += int64_t{gridDim.x} * blockDim.x)
        reinterpret_cast<uint64_t *>(args.tallies)[i] = 0;
    int64_t number = grid_thread() / WARP, row = number;
    int chunk = split_off(row, args.chunks);
    if (row >= args.rows)
        return;
    Key largest = 0;
    visit_chunk(find_row(args, row), chunk, [&](Key key) { largest = max(largest, key); });
    largest = warp_largest(largest);
    if (lane_index() == 0)
        args.maxima[number] = largest;
}

KERNEL __launch_bounds__(PLN_SELECTION_THREADS) argmax(ARGUMENTS Arguments args) {
    begin_kernel();
    Key key = largest_key(find_row(args, blockIdx.x));
    if (threadIdx.x == 0)
        args.indices[blockIdx.x] = key_index(key);
}

DEVICE void copy_element(const pln_cuda_array &target, int64_t to, const pln_cuda_array &source,
                         int64_t from) {
    if (element_bytes(source.dtype) == 4)
        reinterpret_cast<uint32_t *>(target.address)[to] =
            reinterpret_cast<const uint32_t *>(source.address)[from];
    else
        reinterpret_cast<uint16_t *>(target.address)[to] =
            reinterpret_cast<const uint16_t *>(source.address)[from];
}

/* Lists the k largest keys, or all of a row no longer than the block. Each thread then counts the
 * keys above its own. */
KERNEL __launch_bounds__(PLN_SELECTION_THREADS, 1) top_k(ARGUMENTS Arguments args) {
    __shared__ Key keys[PLN_SELECTION_THREADS];
    __shared__ int listed;
    Row row = find_row(args, blockIdx.x);
    int count = row.length <= blockDim.x ? row.length : args.k;
    begin_kernel();
    if (count == row.length) {
        if (threadIdx.x < count)
            keys[threadIdx.x] = make_key(load(row.x, threadIdx.x), threadIdx.x);
    } else {
        if (threadIdx.x == 0)
            listed = 0;
        Key last = find_crossing(row, {}, {1, largest_key(row), static_cast<Weight>(count - 1)});
        visit_row(row, last, [&](Key key) { keys[atomicAdd(&listed, 1)] = key; });
    }
    __syncthreads();
    if (threadIdx.x >= count)
        return;
    Key key = keys[threadIdx.x];
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank += keys[i] > key;
    if (rank >= args.k)
        return;
    int64_t place = int64_t{blockIdx.x} * args.k + rank;
    args.indices[place] = key_index(key);
    copy_element(args.values, place, row.x, key_index(key));
}

/* A block marks which of the row's tokens fall in its span of logits, and then copies the span. */
KERNEL penalize(ARGUMENTS pln_cuda_penalize_arguments args) {
    __shared__ int is_penalized[PLN_PENALIZE_SPAN];
    int64_t row = blockIdx.x, first = split_off(row, args.spans) * PLN_PENALIZE_SPAN;
    for (int i = threadIdx.x; i < PLN_PENALIZE_SPAN; i += PLN_PENALIZE_THREADS)
        is_penalized[i] = 0;
    __syncthreads();
    begin_kernel();

    int64_t column = first + 4 * threadIdx.x, index = row * args.vocabulary + column;
    Quad quad = load_quad(args.logits, index, args.vocabulary - column);
    float penalty = args.penalties[row];
    for (int64_t i = threadIdx.x; i < args.token_count; i += PLN_PENALIZE_THREADS) {
        int64_t place = args.tokens[row * args.token_count + i] - first;
        if (place >= 0 && place < PLN_PENALIZE_SPAN)
            atomicOr(&is_penalized[place], 1);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float &logit = quad.at[i];
        if (is_penalized[4 * threadIdx.x + i])
            logit = logit > 0.0f ? logit / penalty : logit * penalty;
    }
    store_quad(args.output, index, quad, args.vocabulary - column);
}
