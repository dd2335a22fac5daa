/* Finding a place in a row's falling order without sorting it.
 *
 * Every element has a key of its own, and a whole-number weight. Sums of whole numbers do not
 * depend on their order, so atomics leave the results the same from run to run. */
#pragma once

#include "backends/cuda/device/common.cuh"
#include "backends/cuda/select/selection_arguments.h"

using Key = uint64_t;
using Weight = uint64_t;

/* Keys order elements by value, with NaN the largest, and then by lower index. None is 0. */
DEVICE Key make_key(float value, uint32_t index) {
    uint32_t bits = __float_as_uint(value + 0.0f);
    uint32_t order = isnan(value) ? UINT32_MAX : bits >> 31 ? ~bits : bits | 0x80000000u;
    return Key{order} << 32 | ~index;
}

DEVICE float key_value(Key key) {
    uint32_t order = key >> 32;
    return __uint_as_float(order >> 31 ? order & 0x7fffffffu : ~order);
}

DEVICE int key_index(Key key) {
    return ~static_cast<uint32_t>(key);
}

DEVICE Key warp_largest(Key key) {
    uint32_t order = key >> 32, largest = __reduce_max_sync(ALL_LANES, order);
    uint32_t low = order == largest ? static_cast<uint32_t>(key) : 0;
    return Key{largest} << 32 | __reduce_max_sync(ALL_LANES, low);
}

/* A row, with the largest key of each chunk. */
struct Row {
    pln_cuda_array x;
    const Key *maxima;
    int length, chunks;
};

/* With adjustments, call it only after wait_for_inputs. */
DEVICE Row find_row(const pln_cuda_selection_arguments &args, int64_t row) {
    pln_cuda_array x = args.x;
    if (args.is_adjusted && args.is_adjusted[row])
        x = {reinterpret_cast<uint64_t>(args.adjusted), PLN_F32};
    return {{x.address + row * args.length * element_bytes(x.dtype), x.dtype},
            args.maxima + row * args.chunks.value,
            static_cast<int>(args.length),
            static_cast<int>(args.chunks.value)};
}

/* A warp calls visit(key) on each element of a chunk. */
template <typename Visit>
DEVICE void visit_chunk(const Row &row, int chunk, Visit visit) {
    int first = chunk * PLN_SELECTION_CHUNK + lane_index() * 4, count = row.length - first;
    Quad quad = load_quad(row.x, first, count);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (i < count)
            visit(make_key(quad.at[i], first + i));
    }
}

/* A block calls visit(key) on the keys from `lowest` up, skipping the chunks that have none. */
template <typename Visit>
DEVICE void visit_row(const Row &row, Key lowest, Visit visit) {
    int warps = blockDim.x / WARP;
    for (int first = warp_index(); first < row.chunks; first += blockDim.x) {
        int chunk = first + lane_index() * warps;
        unsigned wanted =
            __ballot_sync(ALL_LANES, chunk < row.chunks && row.maxima[chunk] >= lowest);
        for (; wanted; wanted &= wanted - 1) {
            visit_chunk(row, first + (__ffs(wanted) - 1) * warps, [&](Key key) {
                if (key >= lowest)
                    visit(key);
            });
        }
    }
}

/* Every thread of the block gets the row's largest key. */
DEVICE Key largest_key(const Row &row) {
    __shared__ Key of_warp[WARP];
    Key key = 0;
    for (int chunk = threadIdx.x; chunk < row.chunks; chunk += blockDim.x)
        key = max(key, row.maxima[chunk]);
    key = warp_largest(key);
    if (lane_index() == 0)
        of_warp[warp_index()] = key;
    __syncthreads();
    return warp_largest(lane_index() < blockDim.x / WARP ? of_warp[lane_index()] : 0);
}

/* A key weighs `unit` times its share. With no unit, every key weighs 1. */
struct Scale {
    float unit, largest, steepness;

    DEVICE float share(float value) const {
        return __expf((value - largest) * steepness);
    }

    DEVICE Weight weigh(Key key) const {
        return unit == 0.0f ? 1 : __float2ull_rn(fmaxf(share(key_value(key)), 0.0f) * unit);
    }
};

/* It leaves room for a whole row of likeliest tokens in 63 bits. */
DEVICE float unit_for(const Row &row) {
    return row.length < 1 << 23 ? 0x1p40f : 0x1p32f;
}

/* The rest is for blocks of PLN_SELECTION_THREADS. */

template <typename Number>
DEVICE Number warp_running_sum(Number number) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        Number earlier = __shfl_up_sync(ALL_LANES, number, distance);
        number += lane_index() >= distance ? earlier : 0;
    }
    return number;
}

template <typename Number>
struct Sums {
    Number before, total; /* of the earlier threads, and of all */
};

template <typename Number>
DEVICE Sums<Number> block_sums(Number number) {
    __shared__ Number of_warp[WARP];
    Number through = warp_running_sum(number);
    __syncthreads();
    if (lane_index() == WARP - 1)
        of_warp[warp_index()] = through;
    __syncthreads();
    Number warps = warp_running_sum(of_warp[lane_index()]);
    Number earlier = __shfl_sync(ALL_LANES, warps, warp_index()) - of_warp[warp_index()];
    return {earlier + through - number, __shfl_sync(ALL_LANES, warps, WARP - 1)};
}

DEVICE Weight total_weight(const Row &row, const Scale &scale, Key lowest) {
    Weight weight = 0;
    visit_row(row, lowest, [&](Key key) { weight += scale.weigh(key); });
    return block_sums(weight).total;
}

/* The keys still in question, and how much of their weight must be passed. */
struct Search {
    Key lowest, highest;
    Weight goal;

    DEVICE bool is_passed_by(Weight before, Weight weight) const {
        return before <= goal && goal - before < weight;
    }
};

/* What one pass learns of the keys in question: their weights by range, and the keys themselves if
 * they are few. Bins are in two words because shared memory adds only 32 bits at a time. */
constexpr int BIN_BITS = 10, LISTED = 128;
static_assert(1 << BIN_BITS == PLN_SELECTION_THREADS);

struct Census {
    uint32_t low[1 << BIN_BITS], high[1 << BIN_BITS];
    Key keys[LISTED];
    Weight weights[LISTED];
    int count;
    Search narrowed; /* all zero until a thread finds the goal in its key or bin */
};

DEVICE void take_census(Census &census, const Row &row, bool maxima_only, const Scale &scale,
                        const Search &search, int shift) {
    __syncthreads();
    census.low[threadIdx.x] = census.high[threadIdx.x] = 0;
    if (threadIdx.x == 0)
        census.count = 0, census.narrowed = {};
    __syncthreads();
    int slot = 0;
    auto count = [&](Key key) {
        Weight weight = key >= search.lowest && key <= search.highest ? scale.weigh(key) : 0;
        if (!weight)
            return;
        int bin = (search.highest - key) >> shift;
        uint32_t low = weight, carry = atomicAdd(&census.low[bin], low) + low < low;
        if (uint32_t high = (weight >> 32) + carry)
            atomicAdd(&census.high[bin], high);
        if (slot < LISTED && (slot = atomicAdd(&census.count, 1)) < LISTED)
            census.keys[slot] = key, census.weights[slot] = weight;
    };
    if (maxima_only) {
        for (int chunk = threadIdx.x; chunk < row.chunks; chunk += blockDim.x)
            count(row.maxima[chunk]);
    } else {
        visit_row(row, search.lowest, count);
    }
    __syncthreads();
}

DEVICE void narrow_to_key(Census &census, const Search &search) {
    if (threadIdx.x >= census.count)
        return;
    Key key = census.keys[threadIdx.x];
    Weight before = 0;
    for (int i = 0; i < census.count; i++)
        before += census.keys[i] > key ? census.weights[i] : 0;
    if (search.is_passed_by(before, census.weights[threadIdx.x]))
        census.narrowed = {key, key, 0};
}

DEVICE void narrow_to_bin(Census &census, const Search &search, int shift) {
    Weight weight = Weight{census.high[threadIdx.x]} << 32 | census.low[threadIdx.x];
    Weight before = block_sums(weight).before;
    if (!search.is_passed_by(before, weight))
        return;
    Key highest = search.highest - (Key{threadIdx.x} << shift);
    Key span = min(highest - search.lowest, (Key{1} << shift) - 1);
    census.narrowed = {highest - span, highest, search.goal - before};
}

/* The first key, in falling order, at which the running weight passes the goal; `lowest` if none
 * does. The chunk maxima are searched first: they pass the goal no sooner than the whole row does,
 * so their answer is a bound that rules out most chunks. */
static __device__ __noinline__ Key find_crossing(Row row, Scale scale, Search whole) {
    __shared__ Census census;
#pragma unroll 1
    for (int stage = 0; stage < 2; stage++) {
        Search search = whole;
        while (search.lowest < search.highest) {
            int shift = max(64 - BIN_BITS - __clzll(search.highest - search.lowest), 0);
            take_census(census, row, stage == 0, scale, search, shift);
            if (census.count <= LISTED)
                narrow_to_key(census, search);
            else
                narrow_to_bin(census, search, shift);
            __syncthreads();
            search = census.narrowed;
        }
        whole.lowest = max(whole.lowest, search.lowest);
    }
    return whole.lowest;
}
