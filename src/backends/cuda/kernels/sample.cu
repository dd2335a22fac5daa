/* Sampling. Top-k, top-p and the draw each ask where, in falling order, a running count or weight
 * passes a goal. Many blocks tally a row's tokens in bins of logit; the one that ends last finds
 * each goal's bin, and sorts only that. */
#include <planish/ops.h>

#include <cfloat>

#include "batch.cuh"
#include "ranking.cuh"
#include "walk.cuh"

using Arguments = pln_cuda_selection_arguments;
using Tally = pln_cuda_tally;

constexpr int THREADS = PLN_SELECTION_THREADS, BINS = PLN_TALLY_BINS, OWN_BINS = BINS / THREADS;

/* Shared memory adds 32 bits at a time, so a block sums a weight's low and high bits apart. */
constexpr int LOW_BITS = 21;
static_assert(PLN_TALLY_SPAN <= 1 << (32 - LOW_BITS));

/* A row's tokens, with their weights and bins. */
struct Odds {
    Row row;
    Key likeliest, lowest; /* no key below `lowest` has weight */
    Scale scale;
    float slope;

    DEVICE Odds(const Row &tokens, Key first, float temperature) : row(tokens), likeliest(first) {
        /* The unit leaves room for a whole row of likeliest tokens in 63 bits. */
        scale = {row.length < 1 << 23 ? 0x1p40f : 0x1p32f, key_value(likeliest),
                 fminf(1.0f / temperature, FLT_MAX)};
        float least = __fmaf_rd(temperature, __logf(0.5f / scale.unit) - 0.01f, scale.largest);
        lowest = make_key(least, UINT32_MAX);
        /* A weight rounds to nothing before its logarithm has fallen by 29. */
        slope = fminf(scale.steepness * (BINS / 29), FLT_MAX);
    }

    /* Its whole part is the bin. */
    DEVICE float depth(float logit) const {
        return (scale.largest - logit) * slope;
    }
};

DEVICE void tally_span(const Odds &odds, int span, float min_p, Tally &tally) {
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS)
        tally.weights[bin] = tally.counts[bin] = 0;
    __syncthreads();
    Weight likely = 0;
#pragma unroll
    for (int i = 0; i < PLN_TALLY_SPAN; i += THREADS) {
        int64_t index = int64_t{span} * PLN_TALLY_SPAN + i + threadIdx.x;
        float logit = index < odds.row.length ? load(odds.row.x, index) : -INFINITY;
        Weight weight = odds.scale.weigh(make_key(logit, 0));
        if (!weight)
            continue;
        int bin = odds.depth(logit);
        uint32_t *halves = reinterpret_cast<uint32_t *>(&tally.weights[bin]);
        atomicAdd(&halves[0], static_cast<uint32_t>(weight % (1 << LOW_BITS)));
        atomicAdd(&halves[1], static_cast<uint32_t>(weight >> LOW_BITS));
        atomicAdd(&tally.counts[bin], 1u);
        likely += odds.scale.share(logit) >= min_p ? weight : 0;
    }
    likely = block_sums(likely).total;
    if (threadIdx.x == 0)
        tally.likely_weight = likely;
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS) {
        uint2 halves = *reinterpret_cast<const uint2 *>(&tally.weights[bin]);
        tally.weights[bin] = (Weight{halves.y} << LOW_BITS) + halves.x;
    }
    __syncthreads();
}

DEVICE void add_weight(Weight *sum, Weight weight) {
    atomicAdd(reinterpret_cast<unsigned long long *>(sum), weight);
}

/* Adds a block's tally to the row's. The last block to do so takes the sum back, and gets true. */
DEVICE bool pool_tallies(Tally &own, Tally &pooled, int spans) {
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS) {
        if (!own.counts[bin])
            continue;
        add_weight(&pooled.weights[bin], own.weights[bin]);
        atomicAdd(&pooled.counts[bin], own.counts[bin]);
    }
    if (threadIdx.x == 0)
        add_weight(&pooled.likely_weight, own.likely_weight);
    if (!is_last_to_arrive(&pooled.arrivals, spans))
        return false;
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS)
        own.weights[bin] = pooled.weights[bin], own.counts[bin] = pooled.counts[bin];
    if (threadIdx.x == 0)
        own.likely_weight = pooled.likely_weight;
    __syncthreads();
    return true;
}

template <typename Number>
DEVICE void make_running_sums(Number (&bins)[BINS]) {
    Number *own = bins + threadIdx.x * OWN_BINS;
    Weight sum = 0;
    for (int i = 0; i < OWN_BINS; i++)
        sum += own[i];
    sum = block_sums(sum).before;
    for (int i = 0; i < OWN_BINS; i++)
        own[i] = sum += own[i];
}

/* The first of a power of two of running sums that passes the goal, which the last one does. */
template <typename Number, int COUNT>
DEVICE int first_beyond(const Number (&sums)[COUNT], Weight goal) {
    int index = 0;
#pragma unroll
    for (int step = COUNT / 2; step; step /= 2)
        index += sums[index + step - 1] <= goal ? step : 0;
    return index;
}

/* One bin's keys in falling order, and the row's running weight through each. */
struct SortedBin {
    Key keys[THREADS];
    Weight through[THREADS];
    int bin, count;
};

/* A warp lists the bin's keys among some chunks, whose loads are all under way together. */
template <int CHUNKS>
DEVICE void list_chunks(const Odds &odds, const int (&chunks)[CHUNKS], SortedBin &list) {
    auto place = [&](int i) {
        return static_cast<unsigned>(chunks[i / 4]) * PLN_SELECTION_CHUNK + i % 4 * WARP +
               lane_index();
    };
    unsigned index[4 * CHUNKS], length = odds.row.length;
    float logits[4 * CHUNKS], bin = list.bin;
#pragma unroll
    for (int i = 0; i < 4 * CHUNKS; i++)
        index[i] = min(place(i), length - 1);
    widen(odds.row.x.dtype, fetch<1>(odds.row.x, index), logits);
#pragma unroll
    for (int i = 0; i < 4 * CHUNKS; i++) {
        float depth = odds.depth(logits[i]);
        if (!(depth >= bin && depth < bin + 1.0f) || place(i) >= length)
            continue;
        Key key = make_key(logits[i], place(i));
        if (odds.scale.weigh(key))
            list.keys[atomicAdd(&list.count, 1)] = key;
    }
}

DEVICE void list_bin(const Odds &odds, SortedBin &list) {
    const Row &row = odds.row;
    for (int first = warp_index(); first < row.chunks; first += THREADS) {
        int chunk = first + lane_index() * (THREADS / WARP);
        unsigned wanted =
            __ballot_sync(ALL_LANES, chunk < row.chunks &&
                                         odds.depth(key_value(row.maxima[chunk])) < list.bin + 1);
        while (wanted) {
            int chunks[4];
#pragma unroll
            for (int i = 0; i < 4; i++, wanted &= wanted - 1)
                chunks[i] = wanted ? first + (__ffs(wanted) - 1) * (THREADS / WARP) : row.chunks;
            list_chunks(odds, chunks, list);
        }
    }
}

DEVICE void sort_bin(const Odds &odds, int bin, Weight before, SortedBin &list) {
    __syncthreads();
    if (threadIdx.x == 0)
        list.bin = bin, list.count = 0;
    __syncthreads();
    list_bin(odds, list);
    __syncthreads();
    int count = list.count, rank = 0;
    Key key = threadIdx.x < count ? list.keys[threadIdx.x] : 0;
#pragma unroll 8
    for (int i = 0; i < (key ? count : 0); i++)
        rank += list.keys[i] > key;
    __syncthreads();
    if (key)
        list.keys[rank] = key;
    __syncthreads();
    Weight weight = key ? odds.scale.weigh(list.keys[threadIdx.x]) : 0;
    list.through[threadIdx.x] = before + block_sums(weight).before + weight;
    __syncthreads();
}

struct Crossing {
    Key key;
    Weight through; /* its weight and all that comes before */
};

/* Where the running count, or weight, passes a goal that is below its total. */
static __device__ __noinline__ Crossing find(Odds odds, const Tally &sums, SortedBin &list,
                                             bool is_count, Weight goal) {
    int bin = is_count ? first_beyond(sums.counts, goal) : first_beyond(sums.weights, goal);
    uint32_t earlier = bin ? sums.counts[bin - 1] : 0;
    if (sums.counts[bin] - earlier > THREADS) {
        Key key = find_crossing(odds.row, is_count ? Scale{} : odds.scale,
                                {odds.lowest, odds.likeliest, goal});
        return {key, total_weight(odds.row, odds.scale, key)};
    }
    if (list.bin != bin)
        sort_bin(odds, bin, bin ? sums.weights[bin - 1] : 0, list);
    int index = is_count ? goal - earlier : first_beyond(list.through, goal);
    return {list.keys[index], list.through[index]};
}

/* Each rule keeps the likeliest tokens, so all that it changes is their total weight. */
DEVICE Key draw_token(const Odds &odds, Tally &tally, const float *settings) {
    __shared__ SortedBin list;
    if (threadIdx.x == 0)
        list.bin = -1;
    make_running_sums(tally.weights);
    make_running_sums(tally.counts);
    __syncthreads();
    float top_k = settings[PLN_SAMPLE_TOP_K], top_p = settings[PLN_SAMPLE_TOP_P];
    Weight total = tally.weights[BINS - 1];
    if (top_k >= 1.0f && top_k < static_cast<float>(tally.counts[BINS - 1]))
        total = find(odds, tally, list, true, static_cast<Weight>(top_k) - 1).through;
    if (top_p > 0.0f && top_p < 1.0f)
        total = find(odds, tally, list, false, __double2ull_ru(double{top_p} * total) - 1).through;
    total = min(total, tally.likely_weight);
    Weight goal = __double2ull_rd(double{__saturatef(settings[PLN_SAMPLE_DRAW])} * total);
    return find(odds, tally, list, false, min(goal, total - 1)).key;
}

KERNEL __launch_bounds__(THREADS, 1) sample(ARGUMENTS Arguments args) {
    extern __shared__ Tally tally[];
    int64_t number = blockIdx.x;
    int span = split_off(number, args.spans), spans = args.spans.value;
    Row row = find_row(args, number);
    begin_kernel();
    float settings[PLN_SAMPLE_COLUMNS];
#pragma unroll
    for (int i = 0; i < PLN_SAMPLE_COLUMNS; i++)
        settings[i] = args.settings[number * PLN_SAMPLE_COLUMNS + i];
    Key key = largest_key(row);
    float temperature = settings[PLN_SAMPLE_TEMPERATURE], min_p = settings[PLN_SAMPLE_MIN_P];
    bool is_sound = isfinite(key_value(key));
    if (is_sound && temperature > 0.0f && !(min_p > 1.0f)) {
        Odds odds(row, key, temperature);
        tally_span(odds, span, fmaxf(min_p, 0.0f), *tally);
        if (spans > 1 && !pool_tallies(*tally, args.tallies[number], spans))
            return;
        key = draw_token(odds, *tally, settings);
    } else if (span != 0) {
        return;
    }
    if (threadIdx.x != 0)
        return;
    if (!is_sound)
        report_fault(args.faults, PLN_FAULT_LOGITS, number, 0);
    args.indices[number] = is_sound ? key_index(key) : 0;
}
