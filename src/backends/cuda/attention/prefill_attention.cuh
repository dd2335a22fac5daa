/* Attention of many rows over a 16-bit or quantised cache, or over 16-bit tensors, after
 * FlashAttention-2: all but the two products, which each kind of tensor core does in its own way.
 *
 * The queries of a key head are its rows times the heads that share it. A block takes a tile of
 * them, and each warp keeps the running softmax of one or two MMA tiles of 16 in registers. Keys
 * come a page at a time.
 *
 * A tile is done in runs of one sequence and consecutive positions. Every key that a run loads is
 * one that some query of it needs, so none is unwritten. Over a cache the sums are those of
 * order.h, and lone rows are left to decode attention. */
#pragma once

#include "backends/cuda/attention/page_tile.cuh"
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/device/batch.cuh"

/* In place of a position. It is too far from padding's -1 to be in a run with it. */
constexpr int LONE_ROW = -3;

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
    int first_key = window > 0 ? max(max(places[start].position, 0) - (window - 1), 0) : 0;
    auto uniform = [](int x) { return __shfl_sync(ALL_LANES, x, 0); };
    return {start, end, uniform(first_key), uniform(places[end - 1].position)};
}

/* A block's first WARPS multiply, and one warpgroup copies. With CODES the cache is quantised, and
 * the queries and results are rotated. */
template <pln_dtype DTYPE, int SIZE, bool CODES, int WARPS, int QUERIES_>
struct Tile {
    static constexpr int QUERIES = QUERIES_;
    static constexpr int M_TILES = QUERIES / WARPS / 16, HELD = 2 * M_TILES;
    static constexpr int CHUNKS = PLN_WHOLE_ATOMS(SIZE) / 8, COPIED_ROWS = WARPGROUP / CHUNKS;

    const pln_cuda_attention_arguments &all;
    const pln_cuda_heads &args;
    const Place *places;
    uint32_t shared;
    /* The segments so far: for each held query its sums, and then its Softmax. */
    float4 *folded;
    static constexpr int FOLDED_QUADS = SIZE / 16 + 1;

    /* A thread has a share of HELD queries: number h is in tile h / 2, at elements 2 * (h % 2) and
     * the next of each fragment. */
    float sums[M_TILES][SIZE / 8][4], scores[M_TILES][KEYS / 8][4];
    Softmax softmaxes[HELD];
    bool has_folded;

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

    DEVICE int head_of(int query) const {
        return key_head() * sharing_heads() + (first_query() + query) % sharing_heads();
    }

    /* Where a query starts in q and in the output. */
    DEVICE int64_t element_of(int query) const {
        return (row_of(query) * args.q.heads + head_of(query)) * args.head_size;
    }

    DEVICE int held_query(int h) const {
        return warp_index() * M_TILES * 16 + h * 8 + fragment_row();
    }

    DEVICE void copy_queries() const {
        int chunk = threadIdx.x % CHUNKS;
        if (chunk >= SIZE / 8)
            return;
        /* Counting on from the first query spares a division for each. */
        int first = threadIdx.x % WARPGROUP / CHUNKS, sharing = sharing_heads();
        int row_step = COPIED_ROWS / sharing, head_step = COPIED_ROWS % sharing;
        int row = row_of(first), head = head_of(first), end_head = (key_head() + 1) * sharing;
#pragma unroll 4
        for (int query = first; query < QUERIES; query += COPIED_ROWS) {
            bool exists = row < args.rows && chunk * 8 < args.head_size;
            int64_t element = (int64_t{row} * args.q.heads + head) * args.head_size + chunk * 8;
            start_copy(shared + swizzled_offset(QUERIES, query, chunk),
                       args.q.source.address + (exists ? 2 * element : 0), exists);
            row += row_step, head += head_step;
            if (head >= end_head)
                row++, head -= sharing;
        }
    }

    /* Starts copying a page's keys, or the values that lie `distance` after them. */
    DEVICE void copy_page(int target, uint64_t keys, int64_t distance, int page_start,
                          const Run &run) const {
        PageCopier<SIZE, CODES, WARPGROUP>{args, all.key_pitch, threadIdx.x % WARPGROUP}.copy(
            shared + target, keys ? keys + distance : 0, page_start, {run.first_key, run.last_key});
    }

    DEVICE float &score_at(int h, int i) {
        return scores[h / 2][i / 2][h % 2 * 2 + i % 2];
    }

    DEVICE float &sum_at(int h, int i) {
        return sums[h / 2][i / 2][h % 2 * 2 + i % 2];
    }

    /* The `each` of softmax.cuh, for held query h. */
    DEVICE auto scores_of(int h) {
        return [this, h](auto visit) {
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++)
                visit(score_at(h, i));
        };
    }

    DEVICE void mask_scores(int h, int page_start) {
        unsigned reach = args.window > 0 ? args.window : INT32_MAX;
        unsigned age = places[held_query(h)].position - page_start - 2 * fragment_pair();
#pragma unroll
        for (int i = 0; i < KEYS / 4; i++)
            score_at(h, i) = age - (i / 2 * 8 + i % 2) < reach ? score_at(h, i) : -INFINITY;
    }

    /* Turns scores into weights, and gives what brings the sums so far to the same base. */
    DEVICE void weigh_scores(int page_start, const Run &run, float (&kept)[HELD]) {
        bool is_partly_seen = page_start + (KEYS - 1) > places[run.start].position ||
                              (args.window > 0 && run.last_key - page_start >= args.window);
#pragma unroll
        for (int h = 0; h < HELD && args.soft_cap > 0.0f; h++)
            cap_scores(args, scores_of(h));
#pragma unroll
        for (int h = 0; h < HELD && is_partly_seen; h++)
            mask_scores(h, page_start);
#pragma unroll
        for (int h = 0; h < HELD; h++)
            kept[h] = softmaxes[h].weigh(args, highest_score(scores_of(h)), scores_of(h));
    }

    DEVICE void rescale_sums(const float (&kept)[HELD]) {
#pragma unroll
        for (int i = 0; i < HELD * SIZE / 4; i++)
            sum_at(i % HELD, i / HELD) *= kept[i % HELD];
    }

    /* Calls take(i, four sums from i) with held query h's sums over all the segments so far, and
     * returns their softmax. */
    template <typename Take>
    DEVICE Softmax fold_segment(int h, Softmax segment, Take take) {
        const float4 *saved = folded + h * FOLDED_QUADS;
        Softmax whole;
        if (has_folded)
            whole = {saved[SIZE / 16].x, saved[SIZE / 16].y};
        segment.end_segment();
        Fold fold(whole, segment);
#pragma unroll
        for (int i = 0; i < SIZE / 4; i += 4) {
            float4 x = has_folded ? saved[i / 4] : float4{};
            take(i, float4{fold(x.x, sum_at(h, i)), fold(x.y, sum_at(h, i + 1)),
                           fold(x.z, sum_at(h, i + 2)), fold(x.w, sum_at(h, i + 3))});
        }
        return whole;
    }

    /* Whether a segment starts with the page. If so, the one before leaves its softmaxes in `ended`
     * for fold_sums. Without a cache there is only one segment. */
    DEVICE bool starts_segment(int page_start, Softmax (&ended)[HELD]) {
        bool starts = all.is_cached && pln_segment_end(page_start - 1, args.window,
                                                       PLN_FIRST_SEGMENT_SHIFT) == page_start - 1;
#pragma unroll
        for (int h = 0; h < HELD; h++)
            ended[h] = softmaxes[h], softmaxes[h] = starts ? Softmax{} : softmaxes[h];
        return starts;
    }

    DEVICE void fold_sums(const Softmax (&ended)[HELD]) {
#pragma unroll
        for (int h = 0; h < HELD; h++) {
            float4 *saved = folded + h * FOLDED_QUADS;
            Softmax whole = fold_segment(h, ended[h], [&](int i, float4 x) { saved[i / 4] = x; });
            saved[SIZE / 16] = {whole.peak, whole.total};
        }
        memset(sums, 0, sizeof sums);
        has_folded = true;
    }

    /* The weights of 16 keys, as the left operand of a product. */
    DEVICE void pack_weights(int m, int step, uint32_t (&a)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *pair = &scores[m][2 * step + i / 2][i % 2 * 2];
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
            softmaxes[h] = {};
        has_folded = false;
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

    DEVICE void store_run(const Run &run) {
#pragma unroll
        for (int h = 0; h < HELD; h++) {
            float x[SIZE / 4];
            auto keep = [&](int i, float4 y) {
                x[i] = y.x, x[i + 1] = y.y, x[i + 2] = y.z, x[i + 3] = y.w;
            };
            int query = held_query(h);
            float inverse = fold_segment(h, softmaxes[h], keep).inverse(args, head_of(query));
            if (query < run.start || query >= run.end || row_of(query) >= args.rows)
                continue;
#pragma unroll
            for (int i = 0; i < SIZE / 4; i++)
                x[i] = normalised(x[i], inverse);
            round_all(args.attention_dtype, x);
            store_query(element_of(query), x);
        }
    }
};

/* Without a cache all rows have one table, which is never read, and with full attention they all
 * stand at the last key. */
DEVICE Place place_of(const pln_cuda_attention_arguments &all, int64_t row) {
    if (all.is_cached)
        return is_lone_row(all.heads, row) ? Place{nullptr, LONE_ROW} : find_place(all.heads, row);
    return {reinterpret_cast<const int32_t *>(all.heads.k.source.address),
            static_cast<int>(all.keys - (all.is_full ? 1 : all.heads.rows - row))};
}

/* By the whole block, whose first threads each find a query's. A barrier must follow. */
template <typename T>
DEVICE void find_places(const T &tile, Place *places) {
    if (threadIdx.x < T::QUERIES) {
        int64_t row = tile.row_of(threadIdx.x);
        places[threadIdx.x] = row < tile.args.rows ? place_of(tile.all, row) : Place{nullptr, -1};
    }
}

template <typename T, typename Work>
DEVICE void for_each_run(const T &tile, Work work) {
#pragma unroll 1
    for (int start = 0; start < T::QUERIES;) {
        Run run = find_run<T::QUERIES>(tile.places, start, tile.args.window);
        if (run.last_key != LONE_ROW)
            work(run);
        start = run.end;
    }
}

/* `attend(run)` leaves a run's last segment in the tile's sums. Where there are no registers for
 * the segments before it, an index that the compiler cannot see puts them in local memory. */
template <bool FOLDS_IN_REGISTERS, typename T, typename Attend>
DEVICE void attend_to_runs(T &tile, Attend attend) {
    float4 folded[T::HELD * T::FOLDED_QUADS];
    tile.folded = folded + (!FOLDS_IN_REGISTERS && tile.args.head_size > MAX_HEAD_SIZE);
    for_each_run(tile, [&](const Run &run) {
        tile.clear();
        if (run.last_key >= 0)
            attend(run);
        tile.store_run(run);
    });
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
