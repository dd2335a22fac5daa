/* Sampling. Top-k, top-p and the draw each ask where, in falling order, a running count or weight
 * passes a goal. Many blocks tally a row's tokens in bins of logit, and file their spans of it by
 * bin. The one that ends last finds each goal's bin, and sorts only that. */
#include <cfloat>

#include "backends/cuda/device/walk.cuh"
#include "backends/cuda/select/ranking.cuh"

using Arguments = pln_cuda_selection_arguments;
using Tally = pln_cuda_tally;

constexpr int THREADS = PLN_SELECTION_THREADS, BINS = PLN_TALLY_BINS, OWN_BINS = BINS / THREADS;

/* Shared memory adds 32 bits at a time, so a block sums a weight's low and high bits apart. */
constexpr int LOW_BITS = 21;
static_assert(PLN_TALLY_SPAN <= 1 << (32 - LOW_BITS));

DEVICE void add_halves(Weight &sum, uint32_t low, uint32_t high) {
    atomicAdd(reinterpret_cast<uint32_t *>(&sum), low);
    atomicAdd(reinterpret_cast<uint32_t *>(&sum) + 1, high);
}

DEVICE void join_halves(Weight &sum) {
    sum = (sum >> 32 << LOW_BITS) + static_cast<uint32_t>(sum);
}

/* A row's tokens, with their weights and bins. */
struct Odds {
    Row row;
    Key likeliest, lowest; /* no key below `lowest` has weight */
    Scale scale;
    float slope;

    DEVICE Odds(const Row &tokens, Key first, float temperature) : row(tokens), likeliest(first) {
        scale = {unit_for(row), key_value(likeliest), fminf(1.0f / temperature, FLT_MAX)};
        float least = __fmaf_rd(temperature, __logf(0.5f / scale.unit) - 0.01f, scale.largest);
        lowest = make_key(least, UINT32_MAX);
        /* A weight rounds to nothing before its logarithm has fallen by 29. */
        slope = fminf(scale.steepness * (BINS / 29), FLT_MAX);
    }

    DEVICE int bin_of(float logit) const {
        return (scale.largest - logit) * slope;
    }
};

/* One of a thread's tokens. Its bin is -1 if it has no weight. */
struct Token {
    Key key;
    int bin, place; /* within the span's tokens of that bin */
};

using Tokens = Token[PLN_TALLY_SPAN / THREADS];

DEVICE void load_tokens(const Row &row, int span, Tokens &tokens) {
#pragma unroll
    for (int i = 0; i < PLN_TALLY_SPAN / THREADS; i++) {
        unsigned index = static_cast<unsigned>(span) * PLN_TALLY_SPAN + i * THREADS + threadIdx.x;
        tokens[i].key = make_key(index < row.length ? load(row.x, index) : -INFINITY, index);
    }
}

/* The tally must be zeros. */
DEVICE void tally_tokens(const Odds &odds, float min_p, Tokens &tokens, Tally &tally) {
    uint32_t likely_low = 0, likely_high = 0;
#pragma unroll
    for (Token &token : tokens) {
        Weight weight = odds.scale.weigh(token.key);
        uint32_t low = weight % (1 << LOW_BITS), high = weight >> LOW_BITS;
        token.bin = weight ? odds.bin_of(key_value(token.key)) : -1;
        if (!weight)
            continue;
        add_halves(tally.weights[token.bin], low, high);
        token.place = atomicAdd(&tally.counts[token.bin], 1u);
        if (odds.scale.share(key_value(token.key)) >= min_p)
            likely_low += low, likely_high += high;
    }
    likely_low = __reduce_add_sync(ALL_LANES, likely_low);
    likely_high = __reduce_add_sync(ALL_LANES, likely_high);
    if (lane_index() == 0)
        add_halves(tally.likely_weight, likely_low, likely_high);
    __syncthreads();
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS)
        join_halves(tally.weights[bin]);
    if (threadIdx.x == 0)
        join_halves(tally.likely_weight);
}

template <typename Number>
DEVICE void make_running_sums(Number (&bins)[BINS]) {
    Number *own = bins + threadIdx.x * OWN_BINS, sum = 0;
    __syncthreads();
    for (int i = 0; i < OWN_BINS; i++)
        sum += own[i];
    sum = block_sums(sum).before;
    for (int i = 0; i < OWN_BINS; i++)
        own[i] = sum += own[i];
    __syncthreads();
}

/* Stores a span's keys bin after bin, and leaves the tally's counts as running sums. */
DEVICE void file_tokens(const Tokens &tokens, Tally &tally, Key *filed) {
    make_running_sums(tally.counts);
#pragma unroll
    for (const Token &token : tokens) {
        if (token.bin >= 0)
            filed[tally.counts[token.bin] - 1 - token.place] = token.key;
    }
}

DEVICE void add_weight(Weight *sum, Weight weight) {
    atomicAdd(reinterpret_cast<unsigned long long *>(sum), weight);
}

/* Adds a block's tally to the row's, and stores where its bins end. The last block to do so takes
 * the sum back, and gets true. */
DEVICE bool pool_tallies(Tally &own, Tally &pooled, uint32_t *ends, int spans) {
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS) {
        ends[bin] = own.counts[bin];
        if (!own.weights[bin])
            continue;
        add_weight(&pooled.weights[bin], own.weights[bin]);
        atomicAdd(&pooled.counts[bin], own.counts[bin] - (bin ? own.counts[bin - 1] : 0));
    }
    if (threadIdx.x == 0)
        add_weight(&pooled.likely_weight, own.likely_weight);
    if (!is_last_to_arrive(&pooled.arrivals, spans))
        return false;
#pragma unroll
    for (int i = 0; i < BINS; i += THREADS)
        own.weights[i + threadIdx.x] = pooled.weights[i + threadIdx.x],
                        own.counts[i + threadIdx.x] = pooled.counts[i + threadIdx.x];
    if (threadIdx.x == 0)
        own.likely_weight = pooled.likely_weight;
    make_running_sums(own.counts);
    return true;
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

/* A row's keys as they were filed. */
struct Files {
    const Key *keys;
    const uint32_t *ends; /* [spans][BINS] */
    int spans;
};

/* A few threads take each span. */
DEVICE void list_bin(const Files &files, int bin, SortedBin &list) {
    constexpr int GROUP = 8;
    for (int64_t span = threadIdx.x / GROUP; span < files.spans; span += THREADS / GROUP) {
        const uint32_t *end = files.ends + span * BINS + bin;
        for (uint32_t i = (bin ? end[-1] : 0) + threadIdx.x % GROUP, last = *end; i < last;
             i += GROUP)
            list.keys[atomicAdd(&list.count, 1)] = files.keys[span * PLN_TALLY_SPAN + i];
    }
}

DEVICE void sort_bin(const Odds &odds, const Files &files, int bin, Weight before,
                     SortedBin &list) {
    __syncthreads();
    if (threadIdx.x == 0)
        list.bin = bin, list.count = 0;
    __syncthreads();
    list_bin(files, bin, list);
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
static __device__ __noinline__ Crossing find(Odds odds, Files files, const Tally &sums,
                                             SortedBin &list, bool is_count, Weight goal) {
    int bin = is_count ? first_beyond(sums.counts, goal) : first_beyond(sums.weights, goal);
    uint32_t earlier = bin ? sums.counts[bin - 1] : 0;
    if (sums.counts[bin] - earlier > THREADS) {
        Key key = find_crossing(odds.row, is_count ? Scale{} : odds.scale,
                                {odds.lowest, odds.likeliest, goal});
        return {key, total_weight(odds.row, odds.scale, key)};
    }
    if (list.bin != bin)
        sort_bin(odds, files, bin, bin ? sums.weights[bin - 1] : 0, list);
    int index = is_count ? goal - earlier : first_beyond(list.through, goal);
    return {list.keys[index], list.through[index]};
}

/* Each rule keeps the likeliest tokens, so all that it changes is their total weight. */
DEVICE Key draw_token(const Odds &odds, const Files &files, Tally &tally, const float *settings) {
    __shared__ SortedBin list;
    if (threadIdx.x == 0)
        list.bin = -1;
    make_running_sums(tally.weights);
    float top_k = settings[PLN_SAMPLE_TOP_K], top_p = settings[PLN_SAMPLE_TOP_P];
    Weight total = tally.weights[BINS - 1];
    if (top_k >= 1.0f && top_k < static_cast<float>(tally.counts[BINS - 1]))
        total = find(odds, files, tally, list, true, static_cast<Weight>(top_k) - 1).through;
    if (top_p > 0.0f && top_p < 1.0f)
        total = find(odds, files, tally, list, false, __double2ull_ru(double{top_p} * total) - 1)
                    .through;
    total = min(total, tally.likely_weight);
    Weight goal = __double2ull_rd(double{__saturatef(settings[PLN_SAMPLE_DRAW])} * total);
    return find(odds, files, tally, list, false, min(goal, total - 1)).key;
}

DEVICE void clear(Tally &tally) {
    for (int i = threadIdx.x; i < sizeof(Tally) / sizeof(uint64_t); i += THREADS)
        reinterpret_cast<uint64_t *>(&tally)[i] = 0;
    __syncthreads();
}

/* Tallies and files the block's spans, from `span`, whose tokens are loaded. True for the one block
 * that ends up with the whole row's tally. */
DEVICE bool tally_spans(const Arguments &args, int64_t number, int span, const Odds &odds,
                        float min_p, Tokens &tokens, Tally &tally) {
    while (true) {
        tally_tokens(odds, min_p, tokens, tally);
        file_tokens(tokens, tally,
                    args.filed + number * args.length + int64_t{span} * PLN_TALLY_SPAN);
        if (args.spans == 1 ||
            pool_tallies(tally, args.tallies[number],
                         args.ends + (number * args.spans + span) * BINS, args.spans))
            return true;
        span += args.blocks.value;
        if (span >= args.spans)
            return false;
        load_tokens(odds.row, span, tokens);
        clear(tally);
    }
}

KERNEL __launch_bounds__(THREADS, 1) sample(ARGUMENTS Arguments args) {
    extern __shared__ Tally tally[];
    int64_t number = blockIdx.x;
    int span = split_off(number, args.blocks), spans = args.spans;
    let_next_kernel_start();
    clear(*tally);
    wait_for_inputs();
    float settings[PLN_SAMPLE_COLUMNS];
#pragma unroll
    for (int i = 0; i < PLN_SAMPLE_COLUMNS; i++)
        settings[i] = args.settings[number * PLN_SAMPLE_COLUMNS + i];
    Row row = find_row(args, number);
    Tokens tokens;
    load_tokens(row, span, tokens);
    Key key = largest_key(row);
    float temperature = settings[PLN_SAMPLE_TEMPERATURE], min_p = settings[PLN_SAMPLE_MIN_P];
    bool is_sound = isfinite(key_value(key));
    if (is_sound && temperature > 0.0f && !(min_p > 1.0f)) {
        Odds odds(row, key, temperature);
        if (!tally_spans(args, number, span, odds, fmaxf(min_p, 0.0f), tokens, *tally))
            return;
        const uint32_t *ends = spans > 1 ? args.ends + number * spans * BINS : tally->counts;
        key = draw_token(odds, {args.filed + number * args.length, ends, spans}, *tally, settings);
    } else if (span != 0) {
        return;
    }
    if (threadIdx.x != 0)
        return;
    if (args.failed)
        args.failed[number] = !is_sound;
    else if (!is_sound)
        report_fault(args.faults, PLN_FAULT_LOGITS, number, 0);
    args.indices[number] = is_sound ? key_index(key) : 0;
}
