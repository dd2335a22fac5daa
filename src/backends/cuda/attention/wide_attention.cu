/* Attention on the tensor cores for what the other kernels leave: heads of up to 512, latent
 * values, a bias and horizons. It serves prompts and steps alike, in the order of order.h.
 *
 * The queries of a key head are its rows times the heads that share it, and a warpgroup takes 16 of
 * them. Each of its warps scores 16 of a page's keys, and then, having seen all the scores, adds up
 * a quarter of the values' columns. So no thread holds more than 64 sums.
 *
 * A block's queries are done in runs that share their keys. With few queries, the blocks of grid
 * axis y take turns at the segments, and `merge` folds what they leave. */
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/attention/wide_queries.cuh"

constexpr int MOST_ATOMS = MAX_HEAD_SIZE / 64;

DEVICE int segment_number(const Arguments &wide, int position) {
    return pln_segment_number(position, wide.all.heads.window, wide.first_shift);
}

DEVICE int segment_end(const Arguments &wide, int position) {
    return pln_segment_end(position, wide.all.heads.window, wide.first_shift);
}

/* `index` counts heads straight through the rows. */
DEVICE float *partial_of(const Arguments &wide, int64_t index, int segment) {
    int floats = wide.all.heads.value_size + PLN_PARTIAL_EXTRA;
    return wide.partials + (index * wide.most_segments + segment) * floats;
}

/* Shared memory holds the queries' atoms and then the value queries', the scores, and the ring. */
struct Layout {
    uint32_t queries, ring;
    float *scores;

    DEVICE explicit Layout(const Arguments &wide) {
        extern __shared__ __align__(128) uint8_t memory[];
        int atoms = wide.key_atoms + (wide.all.is_latent ? wide.value_atoms : 0);
        queries = shared_address(memory);
        scores = reinterpret_cast<float *>(memory + atoms * block_queries() * 128);
        ring = shared_address(scores + block_queries() * PLN_WIDE_SCORE_PITCH);
    }
};

/* A thread has a share of two queries: number h is at elements 2h and 2h + 1 of each fragment. */
template <pln_dtype DTYPE>
struct Multiplier {
    const Arguments &wide;
    const pln_cuda_heads &args;
    const Layout &layout;
    KeyRange seen[2];
    float sums[2 * MOST_ATOMS][4] = {}, folded[2 * MOST_ATOMS][4] = {};
    Softmax softmaxes[2], wholes[2];

    static DEVICE int quarter() {
        return warp_index() % 4;
    }

    static DEVICE int first_query() {
        return warp_index() / 4 * PLN_WIDE_QUERIES;
    }

    static DEVICE int held_query(int h) {
        return first_query() + 8 * h + fragment_row();
    }

    DEVICE float *saved_scores(int h) const {
        return layout.scores + held_query(h) * PLN_WIDE_SCORE_PITCH;
    }

    /* Latent values follow the keys as their queries follow the others, so all are one product. */
    DEVICE void score(uint32_t keys, float (&scores)[2][4]) const {
        int lane = lane_index(), key = 16 * quarter() + lane / 16 * 8 + lane % 8;
        uint32_t queries = layout.queries;
#pragma unroll 1
        for (int left = wide.key_atoms + (wide.all.is_latent ? wide.value_atoms : 0); left > 0;
             left--) {
            uint32_t a[4][4], b[4][4];
#pragma unroll
            for (int step = 0; step < 4; step++) {
                load_matrices(a[step], queries + swizzled_offset(0, first_query() + lane % 16,
                                                                 2 * step + lane / 16));
                load_matrices(b[step], keys + swizzled_offset(0, key, 2 * step + lane / 8 % 2));
            }
#pragma unroll
            for (int step = 0; step < 4; step++) {
                multiply_add<DTYPE>(scores[0], a[step], b[step][0], b[step][1]);
                multiply_add<DTYPE>(scores[1], a[step], b[step][2], b[step][3]);
            }
            queries += block_queries() * 128, keys += ATOM_BYTES;
        }
    }

    /* Scores are yet to be multiplied by the scale, or by the cap. */
    DEVICE float bias_of(int h, int key) const {
        Query query(wide, held_query(h));
        return bias_at(wide.all.bias, query.head, query.row, key) /
               (args.soft_cap > 0.0f ? args.soft_cap : args.scale);
    }

    /* Publishes the warp's scores of query h, capped and masked, and the highest of them. */
    DEVICE void save_scores(int h, int page_start, const float (&scores)[2][4]) const {
        float x[4] = {scores[0][2 * h], scores[0][2 * h + 1], scores[1][2 * h],
                      scores[1][2 * h + 1]};
        auto each = [&](auto visit) { visit(x[0]), visit(x[1]), visit(x[2]), visit(x[3]); };
        if (args.soft_cap > 0.0f)
            cap_scores(args, each);
        int first = 16 * quarter() + 2 * fragment_pair();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int key = page_start + first + i / 2 * 8 + i % 2;
            if (!seen[h].has(key))
                x[i] = -INFINITY;
            else if (wide.all.has_bias)
                x[i] += bias_of(h, key);
        }
        *reinterpret_cast<float2 *>(saved_scores(h) + first) = {x[0], x[1]};
        *reinterpret_cast<float2 *>(saved_scores(h) + first + 8) = {x[2], x[3]};
        float highest = highest_score(each);
        if (fragment_pair() == 0)
            saved_scores(h)[KEYS + quarter()] = highest;
    }

    /* Leaves query h's weights as its part of the left operands of a product. */
    DEVICE void weigh(int h, uint32_t (&a)[KEYS / 16][4]) {
        const float *saved = saved_scores(h);
        float4 highest = *reinterpret_cast<const float4 *>(saved + KEYS);
        float2 weights[KEYS / 8];
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            weights[i] = reinterpret_cast<const float2 *>(saved)[4 * i + fragment_pair()];
        auto each = [&](auto visit) {
#pragma unroll
            for (float2 &pair : weights)
                visit(pair.x), visit(pair.y);
        };
        float kept = softmaxes[h].weigh(
            args, fmaxf(fmaxf(highest.x, highest.y), fmaxf(highest.z, highest.w)), each);
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            a[i / 2][i % 2 * 2 + h] = pack_pair(DTYPE, weights[i].x, weights[i].y);
#pragma unroll
        for (auto &sum : sums)
            sum[2 * h] *= kept, sum[2 * h + 1] *= kept;
    }

    /* The warp has 16 columns of each atom. */
    DEVICE void add_values(uint32_t values) {
        uint32_t a[KEYS / 16][4], b[KEYS / 16][4];
        weigh(0, a), weigh(1, a);
        values += swizzled_offset(0, lane_index() % 16, 2 * quarter() + lane_index() / 16);
#pragma unroll
        for (int atom = 0; atom < MOST_ATOMS; atom++) {
            if (atom >= wide.value_atoms)
                break;
#pragma unroll
            for (int step = 0; step < KEYS / 16; step++)
                load_matrices_transposed(b[step], values + atom * ATOM_BYTES + step * 16 * 128);
#pragma unroll
            for (int step = 0; step < KEYS / 16; step++) {
                multiply_add<DTYPE>(sums[2 * atom], a[step], b[step][0], b[step][1]);
                multiply_add<DTYPE>(sums[2 * atom + 1], a[step], b[step][2], b[step][3]);
            }
        }
    }

    DEVICE void fold_segment(int h) {
        softmaxes[h].end_segment();
        Fold fold(wholes[h], softmaxes[h]);
#pragma unroll
        for (int i = 0; i < 4 * MOST_ATOMS; i++) {
            float &whole = folded[i / 2][2 * h + i % 2], &sum = sums[i / 2][2 * h + i % 2];
            whole = fold(whole, sum), sum = 0.0f;
        }
        softmaxes[h] = {};
    }

    template <typename Pages>
    DEVICE void attend(Pages &pages, KeyRange range) {
        bool is_busy = __any_sync(ALL_LANES, seen[0].last >= 0 || seen[1].last >= 0);
#pragma unroll 1
        for (int page = range.first / KEYS; page <= range.last / KEYS; page++) {
            uint32_t keys = pages.take();
            float scores[2][4] = {};
            if (is_busy) {
                score(keys, scores);
                save_scores(0, page * KEYS, scores), save_scores(1, page * KEYS, scores);
            }
            uint32_t values = pages.take_values(keys);
            if (!is_busy)
                continue;
            add_values(values);
            int last = page * KEYS + (KEYS - 1);
            if (last >= range.last || last == segment_end(wide, last))
                fold_segment(0), fold_segment(1);
        }
    }

    /* Calls put(column, x, y) with each pair of query h's folded sums. */
    template <typename Put>
    DEVICE void for_each_pair(int h, Put put) const {
#pragma unroll
        for (int n = 0; n < 2 * MOST_ATOMS; n++) {
            int column = n / 2 * 64 + 16 * quarter() + n % 2 * 8 + 2 * fragment_pair();
            if (column < args.value_size)
                put(column, folded[n][2 * h], folded[n][2 * h + 1]);
        }
    }

    DEVICE void save_partial(int h, KeyRange range) const {
        if (seen[h].last < range.first || seen[h].first > range.last)
            return;
        float *partial =
            partial_of(wide, Query(wide, held_query(h)).index(args),
                       segment_number(wide, range.first) - segment_number(wide, seen[h].first));
        for_each_pair(h, [&](int column, float x, float y) {
            *reinterpret_cast<float2 *>(partial + column) = {x, y};
        });
        if (quarter() == 0 && fragment_pair() == 0)
            *reinterpret_cast<float2 *>(partial + args.value_size) = {wholes[h].peak,
                                                                      wholes[h].total};
    }

    DEVICE void store_result(int h) const {
        Query query(wide, held_query(h));
        if (!query.exists)
            return;
        float inverse = wholes[h].inverse(args, query.head);
        int64_t first = query.index(args) * args.value_size;
        for_each_pair(h, [&](int column, float x, float y) {
            store(args.output, first + column,
                  round_to(args.attention_dtype, normalised(x, inverse)));
            store(args.output, first + column + 1,
                  round_to(args.attention_dtype, normalised(y, inverse)));
        });
    }
};

template <pln_dtype DTYPE, bool CODES>
DEVICE void attend_to_range(const Arguments &wide, const Run &run, KeyRange range,
                            bool &has_queries) {
    using M = Multiplier<DTYPE>;
    const Layout layout(wide);
    M multiplier = {wide,
                    wide.all.heads,
                    layout,
                    {run.keys_of(M::held_query(0)), run.keys_of(M::held_query(1))}};
    if (range.last >= 0) {
        WidePages<CODES> pages(wide, layout.ring, run.table, range);
        wait_for_inputs();
        if (!has_queries)
            copy_queries(wide, layout.queries);
        has_queries = true;
        pages.start();
        multiplier.attend(pages, range);
    } else {
        wait_for_inputs();
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
        if (wide.partials)
            multiplier.save_partial(h, range);
        else if (run.has(M::held_query(h)))
            multiplier.store_result(h);
    }
}

template <pln_dtype DTYPE, bool CODES>
DEVICE void attend(const Arguments &wide) {
    let_next_kernel_start();
    if (!wide.reads_early)
        wait_for_inputs();
    Query query(wide, lane_index());
    Sight sight = query.exists ? find_sight(wide.all, query.row) : Sight{0, -1};
    bool has_queries = false;
#pragma unroll 1
    for (int start = 0; start < block_queries();) {
        const Run run(sight, start);
        KeyRange range = run.keys;
        start = run.end;
#pragma unroll 1
        for (int turn = 0; run.keys.last >= 0 || !wide.partials; turn++) {
            if (wide.partials)
                range.last = min(segment_end(wide, range.first), run.keys.last);
            if (turn % gridDim.y == blockIdx.y)
                attend_to_range<DTYPE, CODES>(wide, run, range, has_queries);
            if (range.last == run.keys.last)
                break;
            range.first = range.last + 1;
        }
    }
    if (blockIdx.y == 0)
        wait_for_inputs();
}

#define WIDE_KERNEL(NAME, DTYPE, CODES)                                                            \
    KERNEL __launch_bounds__(PLN_WIDE_MOST_WARPGROUPS *WARPGROUP, 1)                               \
        NAME(ARGUMENTS Arguments wide) {                                                           \
        attend<DTYPE, CODES>(wide);                                                                \
    }
WIDE_KERNEL(attend_f16, PLN_F16, false)
WIDE_KERNEL(attend_bf16, PLN_BF16, false)
WIDE_KERNEL(attend_codes, PLN_BF16, true)

/* A block takes one head of one row, and a thread a quad of it. */
KERNEL __launch_bounds__(PLN_MERGE_THREADS) merge(ARGUMENTS Arguments wide) {
    static_assert(4 * PLN_MERGE_THREADS >= MAX_HEAD_SIZE);
    constexpr int AT_ONCE = 16;
    const pln_cuda_heads &args = wide.all.heads;
    let_next_kernel_start();
    if (!wide.reads_early)
        wait_for_inputs();
    Sight sight = find_sight(wide.all, blockIdx.x / args.q.heads);
    int column = 4 * threadIdx.x;
    int count = sight.last < 0
                    ? 0
                    : segment_number(wide, sight.last) - segment_number(wide, sight.first) + 1;
    wait_for_inputs();
    if (column >= args.value_size)
        return;
    Softmax whole;
    Quad sums = {};
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
        float4 quads[AT_ONCE];
        float2 softmaxes[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const float *partial = partial_of(wide, blockIdx.x, min(first + i, count - 1));
            quads[i] = *reinterpret_cast<const float4 *>(partial + column);
            softmaxes[i] = *reinterpret_cast<const float2 *>(partial + args.value_size);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i < count; i++) {
            Fold fold(whole, {softmaxes[i].x, softmaxes[i].y});
            sums = {{fold(sums.at[0], quads[i].x), fold(sums.at[1], quads[i].y),
                     fold(sums.at[2], quads[i].z), fold(sums.at[3], quads[i].w)}};
        }
    }
    float inverse = whole.inverse(args, blockIdx.x % args.q.heads);
#pragma unroll
    for (float &x : sums.at)
        x = round_to(args.attention_dtype, normalised(x, inverse));
    store_quad(args.output, int64_t{blockIdx.x} * args.value_size + column, sums);
}
