/* Streaming attention in f32, over a cache or plain keys, for any dtypes and head size.
 *
 * A block takes one head of one row. Its warps take turns at groups of keys, which stand at fixed
 * positions; each keeps a running softmax, and the first warp merges them. */
#include "backends/cuda/attention/cache_codes.cuh"
#include "backends/cuda/attention/sight.cuh"
#include "backends/cuda/device/batch.cuh"

using Arguments = pln_cuda_attention_arguments;
constexpr int WARPS = PLN_F32_ATTENTION_THREADS / WARP, GROUP = 4;
static_assert(PLN_CODE_ROWS % GROUP == 0);

/* A group's first key and value, and how many heads apart the next ones lie. */
struct Group {
    pln_cuda_array keys, values;
    int stride;
};

DEVICE Group find_group(const Arguments &args, const Sight &sight, int64_t position, int row_head) {
    const pln_cuda_heads &heads = args.heads;
    if (args.is_cached) {
        int head = row_head / (heads.q.heads / heads.pages.heads);
        uint64_t key = find_key(heads, sight.table, position, head);
        pln_dtype dtype = heads.pages.layer.dtype;
        return {{key, dtype}, {find_value(heads.pages, key, position, head), dtype}, 1};
    }
    int head = row_head / (heads.q.heads / heads.k.heads);
    int64_t index = (position * heads.k.heads + head) * heads.head_size;
    return {advanced(heads.k.source, index), advanced(heads.v, index), heads.k.heads};
}

/* Sums of values and of their weights, both relative to the largest score so far. */
template <int QUADS>
struct Softmax {
    Head<QUADS> sum;
    float largest, total;

    DEVICE void add(float score, float weight, const Head<QUADS> &value) {
        float peak = fmaxf(largest, score), base = peak == -INFINITY ? 0.0f : peak;
        float kept = expf(largest - base), added = expf(score - base);
        largest = peak;
        total = fmaf(added, weight, total * kept);
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++) {
            float &x = sum.quads[i / 4].at[i % 4];
            x = fmaf(added, value.quads[i / 4].at[i % 4], x * kept);
        }
    }
};

template <int QUADS>
DEVICE float add_products(float dot, const Head<QUADS> &q, const Head<QUADS> &key) {
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++)
        dot = fmaf(q.quads[i / 4].at[i % 4], key.quads[i / 4].at[i % 4], dot);
    return dot;
}

DEVICE float find_score(const pln_cuda_heads &args, float dot) {
    float score = warp_sum(dot) * args.scale;
    return args.soft_cap > 0.0f ? soft_cap(score, args.soft_cap) : score;
}

template <int QUADS>
DEVICE void attend(const Arguments &args) {
    __shared__ Softmax<QUADS> partials[WARPS][WARP];
    const pln_cuda_heads &heads = args.heads;
    int size = heads.head_size, value_size = heads.value_size, head = blockIdx.x % heads.q.heads;
    int64_t row = blockIdx.x / heads.q.heads;
    begin_kernel();
    Sight sight = find_sight(args, row);
    int segment = args.segments ? args.segments[args.keys - heads.rows + row] : 0;
    Head<QUADS> q = load_head<QUADS>(heads.q.source, blockIdx.x, size);
    Head<QUADS> value_query = {};
    if (args.is_latent)
        value_query = load_head<QUADS>(args.value_queries, blockIdx.x, value_size);
    if (heads.pages.bits)
        turn_for_codes(size, q), turn_for_codes(value_size, value_query);
    Softmax<QUADS> softmax = {{}, -INFINITY, 0.0f};

    for (int64_t start = (sight.first / GROUP + warp_index()) * GROUP; start <= sight.last;
         start += WARPS * GROUP) {
        Group group = find_group(args, sight, start, head);
        if (!group.keys.address)
            continue;
        Head<QUADS> keys[GROUP], values[GROUP];
        bool is_seen[GROUP];
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
            is_seen[i] = start + i >= sight.first && start + i <= sight.last &&
                         (!args.segments || args.segments[start + i] == segment);
            if (is_seen[i] && heads.pages.bits) {
                auto decode = [&](const pln_cuda_pages &pages, uint64_t first) {
                    return load_codes<QUADS>(pages, first + i * code_bytes(pages), start + i);
                };
                keys[i] = decode(heads.pages, group.keys.address);
                values[i] = decode(as_values(heads.pages), group.values.address);
            } else if (is_seen[i]) {
                keys[i] = load_head<QUADS>(group.keys, i * group.stride, size);
                values[i] = load_head<QUADS>(group.values, i * group.stride, value_size);
            }
        }
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
            if (!is_seen[i])
                continue;
            float dot = add_products(0.0f, q, keys[i]);
            float score =
                find_score(heads, args.is_latent ? add_products(dot, value_query, values[i]) : dot);
            softmax.add(args.has_bias ? score + bias_at(args.bias, head, row, start + i) : score,
                        1.0f, values[i]);
        }
    }

    partials[warp_index()][lane_index()] = softmax;
    __syncthreads();
    if (warp_index() != 0)
        return;
    for (int warp = 1; warp < WARPS; warp++) {
        const Softmax<QUADS> &other = partials[warp][lane_index()];
        softmax.add(other.largest, other.total, other.sum);
    }
    if (heads.sinks)
        softmax.add(heads.sinks[head], 1.0f, {});
    if (heads.pages.bits)
        turn_for_codes(value_size, softmax.sum);
#pragma unroll
    for (Quad &quad : softmax.sum.quads) {
#pragma unroll
        for (float &x : quad.at)
            x = softmax.total == 0.0f ? 0.0f : x / softmax.total;
        round_all(heads.attention_dtype, quad.at);
    }
    store_head(heads.output, blockIdx.x, value_size, softmax.sum);
}

KERNEL __launch_bounds__(PLN_F32_ATTENTION_THREADS) attention_128(ARGUMENTS Arguments args) {
    attend<1>(args);
}

KERNEL __launch_bounds__(PLN_F32_ATTENTION_THREADS) attention_256(ARGUMENTS Arguments args) {
    attend<2>(args);
}

KERNEL __launch_bounds__(PLN_F32_ATTENTION_THREADS) attention_512(ARGUMENTS Arguments args) {
    attend<4>(args);
}
