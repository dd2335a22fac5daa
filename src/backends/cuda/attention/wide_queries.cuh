/* The queries of a block of wide attention, and the runs that they form. */
#pragma once

#include "backends/cuda/attention/wide_pages.cuh"

static_assert(PLN_WIDE_MOST_WARPGROUPS * PLN_WIDE_QUERIES <= WARP, "a lane stands for each query");

/* One of a block's queries. */
struct Query {
    int64_t row;
    int head;
    bool exists;

    DEVICE Query(const Arguments &wide, int number) {
        const pln_cuda_heads &args = wide.all.heads;
        unsigned key_heads = args.pages.heads, group = args.q.heads / key_heads;
        /* Late rows see the most keys, so their blocks start first. */
        unsigned query = (gridDim.x - 1 - blockIdx.x) / key_heads * block_queries() + number;
        row = query / wide.row_queries;
        head = blockIdx.x % key_heads * group + query % wide.row_queries;
        exists = number < block_queries() && row < args.rows && query % wide.row_queries < group;
    }

    DEVICE int64_t index(const pln_cuda_heads &args) const {
        return row * args.q.heads + head;
    }
};

DEVICE void copy_queries(const Arguments &wide, uint32_t tile) {
    const pln_cuda_heads &args = wide.all.heads;
    int number = threadIdx.x / 8;
    Query query(wide, number);
    auto copy = [&](uint64_t source, int size, int atoms) {
#pragma unroll 1
        for (int chunk = threadIdx.x % 8; chunk < 8 * atoms; chunk += 8) {
            bool exists = query.exists && 8 * chunk < size;
            start_copy(tile + swizzled_offset(block_queries(), number, chunk),
                       source + (exists ? 2 * query.index(args) * size + 16 * chunk : 0), exists);
        }
        tile += atoms * block_queries() * 128;
    };
    copy(args.q.source.address, args.head_size, wide.key_atoms);
    if (wide.all.is_latent)
        copy(wide.all.value_queries.address, args.value_size, wide.value_atoms);
}

/* Neighbouring queries whose keys are of one table and leave no gap, so that none is unwritten.
 * Lane i gives query i's sight. Padding makes runs too, with no keys. */
struct Run {
    int start, end;
    KeyRange keys, own; /* the second is empty if the lane's query is not in the run */
    const int32_t *table;

    DEVICE Run(const Sight &sight, int first_query) : start(first_query) {
        int first = sight.first, last = sight.last;
        auto table_of = [&](int lane) {
            return reinterpret_cast<const int32_t *>(
                __shfl_sync(ALL_LANES, reinterpret_cast<uint64_t>(sight.table), lane));
        };
        int before = max(lane_index() - 1, 0);
        int first_before = __shfl_sync(ALL_LANES, first, before);
        int last_before = __shfl_sync(ALL_LANES, last, before);
        bool continues = table_of(before) == sight.table && (last < 0) == (last_before < 0) &&
                         first - 1 <= last_before && first_before - 1 <= last;
        unsigned breaks = __ballot_sync(ALL_LANES, lane_index() > start && !continues);
        end = breaks ? __ffs(breaks) - 1 : WARP;
        bool is_member = lane_index() >= start && lane_index() < end;
        own = is_member ? KeyRange{first, last} : KeyRange{0, -1};
        keys = {__reduce_min_sync(ALL_LANES, is_member ? first : INT32_MAX),
                __reduce_max_sync(ALL_LANES, own.last)};
        table = table_of(start);
    }

    DEVICE bool has(int query) const {
        return query >= start && query < end;
    }

    DEVICE KeyRange keys_of(int query) const {
        return {__shfl_sync(ALL_LANES, own.first, query), __shfl_sync(ALL_LANES, own.last, query)};
    }
};
