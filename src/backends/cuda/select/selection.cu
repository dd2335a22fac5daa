/* Argmax, top-k, log-probabilities and the repeat penalty. For the first two, and for sampling,
 * many blocks find the maximum of each chunk; then one block finishes each row. */
#include "backends/cuda/device/walk.cuh"
#include "backends/cuda/select/ranking.cuh"

using Arguments = pln_cuda_selection_arguments;

DEVICE Key chunk_maximum(const Row &row, int chunk) {
    Key largest = 0;
    visit_chunk(row, chunk, [&](Key key) { largest = max(largest, key); });
    return warp_largest(largest);
}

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
    Key largest = chunk_maximum(find_row(args, row), chunk);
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

/* The block lists a row's `count` largest keys, in no order. */
DEVICE void list_largest(const Row &row, Key largest, int count, Key *keys) {
    __shared__ int listed;
    if (threadIdx.x == 0)
        listed = 0;
    __syncthreads();
    Key last = find_crossing(row, {}, {1, largest, static_cast<Weight>(count - 1)});
    visit_row(row, last, [&](Key key) { keys[atomicAdd(&listed, 1)] = key; });
}

DEVICE int count_above(Key key, const Key *keys, int count) {
    int above = 0;
    for (int i = 0; i < count; i++)
        above += keys[i] > key;
    return above;
}

/* Lists the k largest keys, or all of a row no longer than the block. Each thread then counts the
 * keys above its own. */
KERNEL __launch_bounds__(PLN_SELECTION_THREADS, 1) top_k(ARGUMENTS Arguments args) {
    __shared__ Key keys[PLN_SELECTION_THREADS];
    Row row = find_row(args, blockIdx.x);
    int count = row.length <= blockDim.x ? row.length : args.k;
    begin_kernel();
    if (count < row.length)
        list_largest(row, largest_key(row), count, keys);
    else if (threadIdx.x < count)
        keys[threadIdx.x] = make_key(load(row.x, threadIdx.x), threadIdx.x);
    __syncthreads();
    if (threadIdx.x >= count)
        return;
    Key key = keys[threadIdx.x];
    int rank = count_above(key, keys, count);
    if (rank >= args.k)
        return;
    int64_t place = int64_t{blockIdx.x} * args.k + rank;
    args.indices[place] = key_index(key);
    copy_element(args.values, place, row.x, key_index(key));
}

/* A block takes a row, and finds its chunks' maxima itself, so that a row which asks for nothing
 * costs one block. */
KERNEL __launch_bounds__(PLN_SELECTION_THREADS, 1) log_probabilities(ARGUMENTS Arguments args) {
    __shared__ Key keys[PLN_SELECTION_THREADS];
    begin_kernel();
    int64_t number = blockIdx.x;
    float *values = reinterpret_cast<float *>(args.values.address) + number * (1 + args.k);
    int32_t *top = args.indices + number * args.k;
    int thread = threadIdx.x, count = min(max(args.counts[number], 0), 1 + args.k),
        tops = count - 1;
    if (thread >= tops && thread < args.k)
        values[1 + thread] = 0.0f, top[thread] = -1;
    if (count == 0) {
        if (thread == 0)
            values[0] = 0.0f;
        return;
    }

    Row row = find_row(args, number);
    for (int chunk = warp_index(); chunk < row.chunks; chunk += PLN_SELECTION_THREADS / WARP) {
        Key maximum = chunk_maximum(row, chunk);
        if (lane_index() == 0)
            args.maxima[number * row.chunks + chunk] = maximum;
    }
    __syncthreads();
    Key likeliest = largest_key(row);
    Scale scale = {unit_for(row), key_value(likeliest), 1.0f};
    float log_total = NAN;
    if (isfinite(scale.largest))
        log_total = logf(static_cast<float>(total_weight(row, scale, 1)) / scale.unit);
    if (thread == 0) {
        int token = args.tokens[number];
        float logit = token >= 0 && token < row.length ? load(row.x, token) : -INFINITY;
        values[0] = logit - scale.largest - log_total;
    }
    if (tops == 0)
        return;
    list_largest(row, likeliest, tops, keys);
    __syncthreads();
    if (thread >= tops)
        return;
    int rank = count_above(keys[thread], keys, tops);
    top[rank] = key_index(keys[thread]);
    values[1 + rank] = key_value(keys[thread]) - scale.largest - log_total;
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
