/* Attention on the tensor cores for what the other kernels leave: heads of up to 512, latent
 * values, a bias and horizons. It serves prompts and steps alike, in the order of order.h.
 *
 * The queries of a key head are its rows times the heads that share it, and a warpgroup takes 16 of
 * them. Each of its warps scores 16 of a page's keys, and then, having seen all the scores, adds up
 * a quarter of the values' columns. So no thread holds more than 64 sums.
 *
 * A block's queries are done in runs that share their keys. With few queries, the blocks of grid
 * axis y take turns at the segments, and `merge` folds what they leave. */
#include "backends/cuda/attention/wide_multiplier.cuh"
#include "backends/cuda/attention/wide_queries.cuh"

constexpr int MOST_ATOMS = MAX_HEAD_SIZE / 64;

/* Takes a warpgroup's queries through any number of segments. */
template <pln_dtype DTYPE>
struct Multiplier : PageMultiplier<DTYPE, MOST_ATOMS> {
    using Base = PageMultiplier<DTYPE, MOST_ATOMS>;
    using Base::args, Base::held_query, Base::quarter, Base::seen, Base::softmaxes, Base::sums,
        Base::wide;
    float folded[2 * MOST_ATOMS][4] = {};
    Softmax wholes[2];

    /* Scores are yet to be multiplied by the scale, or by the cap. */
    DEVICE float bias_of(int h, int key) const {
        Query query(wide, held_query(h));
        return bias_at(wide.all.bias, query.head, query.row, key) /
               (args.soft_cap > 0.0f ? args.soft_cap : args.scale);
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
                this->score(keys, scores);
                auto bias = [&](int h, int key) { return bias_of(h, key); };
                this->save_scores(0, page * KEYS, scores, bias);
                this->save_scores(1, page * KEYS, scores, bias);
            }
            uint32_t values = pages.take_values(keys);
            if (!is_busy)
                continue;
            this->add_values(values);
            int last = page * KEYS + (KEYS - 1);
            if (last >= range.last || last == segment_end(wide, last))
                fold_segment(0), fold_segment(1);
        }
    }

    DEVICE void save_partial(int h, KeyRange range) const {
        if (seen[h].last < range.first || seen[h].first > range.last)
            return;
        float *partial =
            partial_of(wide, Query(wide, held_query(h)).index(args),
                       segment_number(wide, range.first) - segment_number(wide, seen[h].first));
        this->for_each_pair(folded, h, [&](int column, float x, float y) {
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
        this->for_each_pair(folded, h, [&](int column, float x, float y) {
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
    const Layout layout(wide, block_queries());
    int first = warp_index() / 4 * PLN_WIDE_QUERIES, own = first + fragment_row();
    Multiplier<DTYPE> multiplier = {
        {wide, wide.all.heads, layout, first, {run.keys_of(own), run.keys_of(own + 8)}}};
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
        else if (run.has(own + 8 * h))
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

/* A block takes one head of one row, and a thread a quad of it. The partial results pass through
 * shared memory, so that many are on their way at once while the loops stay short. */
KERNEL __launch_bounds__(PLN_MERGE_THREADS) merge(ARGUMENTS Arguments wide) {
    static_assert(4 * PLN_MERGE_THREADS >= MAX_HEAD_SIZE);
    constexpr int AT_ONCE = 16;
    __shared__ float4 quads[AT_ONCE][PLN_MERGE_THREADS];
    __shared__ float2 softmaxes[AT_ONCE];
    const pln_cuda_heads &args = wide.all.heads;
    let_next_kernel_start();
    if (!wide.reads_early)
        wait_for_inputs();
    Sight sight = find_sight(wide.all, blockIdx.x / args.q.heads);
    int column = 4 * threadIdx.x, pitch = args.value_size + PLN_PARTIAL_EXTRA;
    int left = sight.last < 0
                   ? 0
                   : segment_number(wide, sight.last) - segment_number(wide, sight.first) + 1;
    const float *partial = partial_of(wide, blockIdx.x, 0);
    wait_for_inputs();
    Softmax whole;
    Quad sums = {};
#pragma unroll 1
    for (; left > 0; left -= AT_ONCE, partial += AT_ONCE * pitch) {
        int count = min(left, AT_ONCE);
#pragma unroll 1
        for (int i = 0; i < count; i++)
            start_copy(shared_address(&quads[i][threadIdx.x]),
                       reinterpret_cast<uint64_t>(partial + i * pitch + column),
                       column < args.value_size);
        if (threadIdx.x < count)
            softmaxes[threadIdx.x] =
                *reinterpret_cast<const float2 *>(partial + threadIdx.x * pitch + args.value_size);
        wait_for_all_copies();
        __syncthreads();
#pragma unroll 2
        for (int i = 0; i < count; i++) {
            Fold fold(whole, {softmaxes[i].x, softmaxes[i].y});
            float4 x = quads[i][threadIdx.x];
            sums = {{fold(sums.at[0], x.x), fold(sums.at[1], x.y), fold(sums.at[2], x.z),
                     fold(sums.at[3], x.w)}};
        }
        __syncthreads();
    }
    float inverse = whole.inverse(args, blockIdx.x % args.q.heads);
#pragma unroll
    for (float &x : sums.at)
        x = normalised(x, inverse);
    apply_op(PLN_OP_CAST, sums.at, sums.at, 0.0f, args.attention_dtype);
    if (column < args.value_size)
        store_quad(args.output, int64_t{blockIdx.x} * args.value_size + column, sums);
}
