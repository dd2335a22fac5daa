/* Argmax, top-k, sampling and the repeat penalty. For the first three, many blocks find the maximum
 * of each chunk, and then one block finishes each row. */
#include <planish/ops.h>

#include <cfloat>

#include "ranking.cuh"
#include "walk.cuh"

using Arguments = pln_cuda_selection_arguments;

/* A warp takes a chunk. */
KERNEL chunk_maxima(ARGUMENTS Arguments args) {
    begin_kernel();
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

/* A key below every token whose probability is `share` of the likeliest's, or more. */
DEVICE Key bound_for_share(float largest, float temperature, float share) {
    return make_key(__fmaf_rd(temperature, __logf(share) - 0.01f, largest), UINT32_MAX);
}

DEVICE Key draw_token(const Row &row, Key likeliest, const float *settings) {
    float temperature = settings[PLN_SAMPLE_TEMPERATURE], top_k = settings[PLN_SAMPLE_TOP_K];
    float top_p = settings[PLN_SAMPLE_TOP_P], min_p = settings[PLN_SAMPLE_MIN_P];
    if (!(temperature > 0.0f) || min_p > 1.0f)
        return likeliest;
    /* The unit leaves room for a whole row of likeliest tokens in 63 bits. */
    Scale scale = {row.length < 1 << 23 ? 0x1p40f : 0x1p32f, key_value(likeliest),
                   fminf(1.0f / temperature, FLT_MAX), 0.0f};
    Key lowest = bound_for_share(scale.largest, temperature, 0.5f / scale.unit);

    if (top_k >= 1.0f && top_k < static_cast<float>(row.length))
        lowest = find_crossing(row, {}, {lowest, likeliest, static_cast<Weight>(top_k) - 1});
    if (top_p > 0.0f && top_p < 1.0f) {
        Weight enough = __double2ull_ru(double{top_p} * total_weight(row, scale, lowest));
        lowest = find_crossing(row, scale, {lowest, likeliest, enough - 1});
    }
    if (min_p > 0.0f) {
        scale.least = min_p;
        lowest = max(lowest, bound_for_share(scale.largest, temperature, min_p));
    }
    Weight total = total_weight(row, scale, lowest);
    Weight goal = __double2ull_rd(double{__saturatef(settings[PLN_SAMPLE_DRAW])} * total);
    return find_crossing(row, scale, {lowest, likeliest, min(goal, total - 1)});
}

KERNEL __launch_bounds__(PLN_SELECTION_THREADS, 1) sample(ARGUMENTS Arguments args) {
    Row row = find_row(args, blockIdx.x);
    begin_kernel();
    float settings[PLN_SAMPLE_COLUMNS];
#pragma unroll
    for (int i = 0; i < PLN_SAMPLE_COLUMNS; i++)
        settings[i] = args.settings[int64_t{blockIdx.x} * PLN_SAMPLE_COLUMNS + i];
    Key likeliest = largest_key(row);
    bool is_sound = isfinite(key_value(likeliest));
    int token = is_sound ? key_index(draw_token(row, likeliest, settings)) : 0;
    if (threadIdx.x != 0)
        return;
    if (!is_sound)
        report_fault(args.faults, PLN_FAULT_LOGITS, blockIdx.x, 0);
    args.indices[blockIdx.x] = token;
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
