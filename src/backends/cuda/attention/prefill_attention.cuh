/* Attention of many rows over a 16-bit or quantised cache, or over 16-bit tensors, after
 * FlashAttention-2: all but the two products, which each kind of tensor core does in its own way.
 *
 * The queries of a key head are its rows times the heads that share it. A block takes a tile of
 * them, and each warp keeps the running softmax of one or two bands of 16 in registers. Keys come a
 * page at a time.
 *
 * A tile is done in runs of one sequence and consecutive positions. Every key that a run loads is
 * one that some query of it needs, so none is unwritten. A page that a query cannot see changes
 * nothing of its state, so its bits do not depend on the other rows. */
#pragma once

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/attention/cache_codes.cuh"
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/tensor_core.cuh"

constexpr int KEYS = PLN_PAGE_TOKENS;
constexpr float LOG2_E = 1.44269504f;

DEVICE float fast_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* Queries `start` to `end` - 1 of a tile, and the positions of the keys that they need. */
struct Run {
    int start, end;
    int first_key, last_key;
};

/* Each warp finds the same run for itself. Padding makes runs too, with no keys. */
template <int QUERIES>
DEVICE Run find_run(const Place *places, int start, int window) {
    int end = start + 1;
    for (;; end += WARP) {
        int query = end + lane_index();
        bool continues =
            query < QUERIES && places[query].table == places[query - 1].table &&
            static_cast<unsigned>(places[query].position - places[query - 1].position) <= 1;
        if (unsigned breaks = __ballot_sync(ALL_LANES, !continues)) {
            end += __ffs(breaks) - 1;
            break;
        }
    }
    int first_key = window > 0 ? max(places[start].position - (window - 1), 0) : 0;
    return {start, end, first_key, places[end - 1].position};
}

/* A Layout gives the THREADS and QUERIES of a block, and places its rows in shared memory: chunks
 * of 16 bytes by `offset`, with rows that are 8 apart also 8 * PITCH apart. With CODES the
 * cache is quantised, and the queries and results are rotated. */
template <pln_dtype DTYPE, int SIZE, bool CODES, typename Layout>
struct Tile {
    static constexpr int THREADS = Layout::THREADS, QUERIES = Layout::QUERIES;
    static constexpr int BANDS = QUERIES / (THREADS / WARP) / 16, HELD = 2 * BANDS;
    static constexpr int CHUNKS = PLN_WHOLE_PANELS(SIZE) / 8, COPIED_ROWS = THREADS / CHUNKS;

    const pln_cuda_attention_arguments &all;
    const pln_cuda_heads &args;
    const Place *places;
    uint32_t shared;

    /* A thread has a share of HELD queries: number h is in band h / 2, at elements 2 * (h % 2) and
     * the next of each fragment. */
    float sums[BANDS][SIZE / 8][4], scores[BANDS][KEYS / 8][4];
    float largest[HELD], totals[HELD];

    DEVICE int key_head() const {
        return blockIdx.x % args.pages.heads;
    }

    /* Late rows see the most keys, so their blocks start first. */
    DEVICE unsigned first_query() const {
        return (gridDim.x - 1 - blockIdx.x) / args.pages.heads * QUERIES;
    }

    DEVICE unsigned sharing_heads() const {
        return args.q.heads / args.pages.heads;
    }

    DEVICE int64_t row_of(int query) const {
        return (first_query() + query) / sharing_heads();
    }

    /* Where a query starts in q and in the output. */
    DEVICE int64_t element_of(int query) const {
        int head = key_head() * sharing_heads() + (first_query() + query) % sharing_heads();
        return (row_of(query) * args.q.heads + head) * args.head_size;
    }

    DEVICE int held_query(int h) const {
        return warp_index() * BANDS * 16 + h * 8 + fragment_row();
    }

    DEVICE void copy_queries() const {
        int chunk = threadIdx.x % CHUNKS;
        if (chunk >= SIZE / 8)
            return;
#pragma unroll 2
        for (int query = threadIdx.x / CHUNKS; query < QUERIES; query += COPIED_ROWS) {
            bool exists = row_of(query) < args.rows && chunk * 8 < args.head_size;
            start_copy(shared + Layout::offset(QUERIES, query, chunk),
                       args.q.source.address + (exists ? element_of(query) * 2 + chunk * 16 : 0),
                       exists);
        }
    }

    /* The thread's part of copy_page, from a quantised cache. */
    template <int BITS, typename IsNeeded>
    DEVICE void decode_page(uint32_t target, uint64_t entries, IsNeeded is_needed) const {
        constexpr int COUNT = KEYS / COPIED_ROWS;
        EightCodes<BITS> codes[COUNT] = {};
        float scales[COUNT] = {};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            int row = threadIdx.x / CHUNKS + i * COPIED_ROWS;
            uint64_t entry = entries + slot_offset(args.pages, row);
            if (is_needed(i * COPIED_ROWS)) {
                codes[i].fetch(entry, args.head_size, threadIdx.x % CHUNKS * 8);
                scales[i] = *scale_of(args.pages, entry, row);
            }
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            store_shared(target + i * COPIED_ROWS * Layout::PITCH, codes[i].times(scales[i]));
    }

    /* Copies a page's keys or values; those that the run does not need become zeros. */
    DEVICE void copy_page(int target, uint64_t keys, int64_t distance, int page_start,
                          const Run &run) const {
        int chunk = threadIdx.x % CHUNKS, row = threadIdx.x / CHUNKS;
        uint32_t first = shared + target + Layout::offset(KEYS, row, chunk);
        unsigned needed = keys && chunk * 8 < args.head_size ? run.last_key - run.first_key + 1 : 0;
        unsigned place = page_start + row - run.first_key;
        if constexpr (CODES) {
            auto is_needed = [&](int i) { return place + i < needed; };
            if (args.pages.bits == 8)
                decode_page<8>(first, keys + distance, is_needed);
            else
                decode_page<4>(first, keys + distance, is_needed);
        } else if (chunk < SIZE / 8) {
            uint64_t source = keys + distance + (row * all.key_pitch + chunk * 16);
#pragma unroll
            for (int i = 0; i < KEYS; i += COPIED_ROWS)
                start_copy(first + i * Layout::PITCH, source + i * all.key_pitch,
                           place + i < needed);
        }
        end_copy_group();
    }

    /* Calls visit(score, key) on the thread's scores of held query h. Keys count from the thread's
     * first. */
    template <typename Visit>
    DEVICE void for_each_score(int h, Visit visit) {
#pragma unroll
        for (int i = 0; i < KEYS / 4; i++)
            visit(scores[h / 2][i / 2][h % 2 * 2 + i % 2], i / 2 * 8 + i % 2);
    }

    /* Leaves tanh(score * scale / cap): the cap itself is applied with the exponent. */
    DEVICE void cap_scores() {
        float steepness = 2.0f * args.scale / args.soft_cap;
#pragma unroll
        for (int h = 0; h < HELD; h++)
            for_each_score(h,
                           [&](float &x, int) { x = fmaf(2.0f, sigmoid(x * steepness), -1.0f); });
    }

    DEVICE void mask_scores(int page_start) {
        unsigned reach = args.window > 0 ? args.window : INT32_MAX;
#pragma unroll
        for (int h = 0; h < HELD; h++) {
            unsigned age = places[held_query(h)].position - page_start - 2 * fragment_pair();
            for_each_score(h, [&](float &x, int key) { x = age - key < reach ? x : -INFINITY; });
        }
    }

    /* Turns scores into weights, and brings the sums so far to the same base. */
    DEVICE void weigh_scores() {
        float to_exponent = (args.soft_cap > 0.0f ? args.soft_cap : args.scale) * LOG2_E;
#pragma unroll
        for (int h = 0; h < HELD; h++) {
            float peak = -INFINITY;
            for_each_score(h, [&](float &x, int) { peak = fmaxf(peak, x); });
            peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 1));
            peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 2));
            peak = fmaxf(largest[h], peak * to_exponent);
            float base = peak == -INFINITY ? 0.0f : peak, kept = fast_exp2(largest[h] - base);
            largest[h] = peak;
            totals[h] *= kept;
            for_each_score(h, [&](float &x, int) {
                x = fast_exp2(fmaf(x, to_exponent, -base));
                totals[h] += x;
            });
#pragma unroll
            for (int i = 0; i < SIZE / 4; i++)
                sums[h / 2][i / 2][h % 2 * 2 + i % 2] *= kept;
        }
    }

    DEVICE void take_scores(int page_start, const Run &run) {
        if (args.soft_cap > 0.0f)
            cap_scores();
        if (page_start + (KEYS - 1) > places[run.start].position ||
            (args.window > 0 && run.last_key - page_start >= args.window))
            mask_scores(page_start);
        weigh_scores();
    }

    /* The weights of 16 keys, as the left operand of a product. */
    DEVICE void pack_weights(int band, int step, uint32_t (&a)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *pair = &scores[band][2 * step + i / 2][i % 2 * 2];
            a[i] = pack_pair(DTYPE, pair[0], pair[1]);
        }
    }

    DEVICE uint64_t find_page(int page_start, const Run &run) const {
        if (all.is_cached)
            return find_key(args, places[run.start].table, page_start, key_head());
        return args.k.source.address + int64_t{page_start} * all.key_pitch +
               key_head() * args.head_size * 2;
    }

    DEVICE void clear() {
        memset(sums, 0, sizeof sums);
#pragma unroll
        for (int h = 0; h < HELD; h++)
            largest[h] = -INFINITY, totals[h] = 0.0f;
    }

    DEVICE void store_query(int64_t first, const float (&x)[SIZE / 4]) const {
        auto each_pair = [&](auto put) {
#pragma unroll
            for (int n = 0; n < SIZE / 8; n++) {
                if (n * 8 < args.head_size)
                    put(first / 2 + n * 4 + fragment_pair(), x[2 * n], x[2 * n + 1]);
            }
        };
        auto as_halves = [&](pln_dtype dtype) {
            each_pair([&](int64_t pair, float low, float high) {
                reinterpret_cast<uint32_t *>(args.output.address)[pair] =
                    pack_pair(dtype, low, high);
            });
        };
        if (args.output.dtype == PLN_BF16)
            as_halves(PLN_BF16);
        else if (args.output.dtype == PLN_F16)
            as_halves(PLN_F16);
        else
            each_pair([&](int64_t pair, float low, float high) {
                reinterpret_cast<float2 *>(args.output.address)[pair] = {low, high};
            });
    }

    DEVICE void store_run(const Run &run) const {
#pragma unroll
        for (int h = 0; h < HELD; h++) {
            float total = totals[h] + __shfl_xor_sync(ALL_LANES, totals[h], 1);
            total += __shfl_xor_sync(ALL_LANES, total, 2);
            int query = held_query(h);
            if (query < run.start || query >= run.end || row_of(query) >= args.rows)
                continue;
            /* Adding zero gives a zero one sign, however many unseen pages came after it. */
            float inverse = total == 0.0f ? 0.0f : __fdividef(1.0f, total), x[SIZE / 4];
#pragma unroll
            for (int i = 0; i < SIZE / 4; i++)
                x[i] = fmaf(sums[h / 2][i / 2][h % 2 * 2 + i % 2], inverse, 0.0f);
            round_all(args.attention_dtype, x);
            store_query(element_of(query), x);
        }
    }
};

/* Without a cache all rows have one table, which is never read, and with full attention they all
 * stand at the last key. */
DEVICE Place place_of(const pln_cuda_attention_arguments &all, int64_t row) {
    if (all.is_cached)
        return find_place(all.heads, row);
    return {reinterpret_cast<const int32_t *>(all.heads.k.source.address),
            static_cast<int>(all.keys - (all.is_full ? 1 : all.heads.rows - row))};
}

/* `Attender` is a Tile that can `attend` to a run. */
template <typename Attender>
DEVICE void attend_tile(const pln_cuda_attention_arguments &all, uint32_t shared) {
    const pln_cuda_heads &args = all.heads;
    constexpr int QUERIES = Attender::QUERIES;
    __shared__ Place places[QUERIES];
    Attender tile = {{all, args, places, shared}};
    begin_kernel();
    tile.copy_queries();
    if (threadIdx.x < QUERIES) {
        int64_t row = tile.row_of(threadIdx.x);
        places[threadIdx.x] = row < args.rows ? place_of(all, row) : Place{nullptr, -1};
    }
    __syncthreads();
    for (int start = 0; start < QUERIES;) {
        Run run = find_run<QUERIES>(places, start, args.window);
        tile.clear();
        if (run.last_key >= 0)
            tile.attend(run);
        tile.store_run(run);
        start = run.end;
    }
    end_copy_group();
    wait_for_copies<0>();
}

/* Heads of 72 and 80 are those of vision towers. */
#define FOR_EACH_PREFILL_ATTENTION(F)                                                              \
    F(f16_64, PLN_F16, 64, false)                                                                  \
    F(f16_128, PLN_F16, 128, false)                                                                \
    F(f16_256, PLN_F16, 256, false)                                                                \
    F(bf16_64, PLN_BF16, 64, false)                                                                \
    F(bf16_80, PLN_BF16, 80, false)                                                                \
    F(bf16_128, PLN_BF16, 128, false)                                                              \
    F(bf16_256, PLN_BF16, 256, false)                                                              \
    F(codes_128, PLN_BF16, 128, true)                                                              \
    F(codes_256, PLN_BF16, 256, true)
