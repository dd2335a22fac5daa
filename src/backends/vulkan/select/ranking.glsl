// Finding a place in a row's falling order without sorting it. A workgroup takes a row, and narrows
// a range of keys by weighing them into one bin a thread. Weights are whole numbers, whose sums do
// not depend on the order of the atomics.

#include "backends/vulkan/select/keys.glsl"

#define Weight uint64_t

// The keys still in question.
struct Range {
    Key lowest, highest;
};

// A key weighs unit * 2^((value - largest) * steepness), or nothing if that power is below `least`.
// With no unit, every key weighs 1.
struct Scale {
    float unit, largest, steepness, least;
};

const Scale COUNTING = Scale(0, 0, 0, 0);

shared uint bin_lows[THREADS], bin_highs[THREADS]; // 64-bit atomics are not everywhere
shared uint bin_counts[THREADS], bin_indices[THREADS];
shared Weight run_weights[16];
shared Range narrowed;
shared Weight passed;

Key chunk_maximum(uint chunk) {
    return LongSource(at(args.maxima, own_row * args.chunks + chunk, 8)).value;
}

Key row_maximum() {
    Key largest = 0;
    [[unroll]] for (uint first = 0; first < trait(COLUMNS_TRAIT, args.chunks); first += THREADS)
        largest = max(largest, chunk_maximum(min(first + thread_index(), args.chunks - 1)));
    return largest_key(largest, THREADS);
}

Weight weigh(Scale scale, Key key) {
    if (scale.unit == 0)
        return 1;
    precise float share = exp2((key_value(key) - scale.largest) * scale.steepness);
    return share >= scale.least ? Weight(share * scale.unit + 0.5) : 0;
}

void add_to_bin(Scale scale, Range range, uint shift, Key key) {
    Weight weight = key >= range.lowest && key <= range.highest ? weigh(scale, key) : 0;
    if (weight == 0)
        return;
    uint bin = uint(range.highest - key >> shift), low = uint(weight);
    uint high = uint(weight >> 32) + (atomicAdd(bin_lows[bin], low) + low < low ? 1 : 0);
    if (high != 0)
        atomicAdd(bin_highs[bin], high);
    if (atomicAdd(bin_counts[bin], 1) == 0)
        bin_indices[bin] = key_index(key);
}

Weight bin_weight(uint bin) {
    return packUint2x32(uvec2(bin_lows[bin], bin_highs[bin]));
}

// Fills the bins from the row, or only from its chunks' maxima. Gives the weight of the bins before
// the thread's own, and of all.
u64vec2 weigh_bins(Scale scale, Range range, uint shift, bool maxima_only) {
    uint thread = thread_index();
    barrier();
    bin_lows[thread] = bin_highs[thread] = bin_counts[thread] = 0;
    barrier();
    for (uint chunk = thread; chunk < args.chunks; chunk += THREADS) {
        Key maximum = chunk_maximum(chunk);
        uint first = chunk * PLN_VK_RANKING_CHUNK;
        uint count = maximum < range.lowest ? 0
                     : maxima_only          ? 1
                                            : min(args.columns - first, PLN_VK_RANKING_CHUNK);
        for (uint i = 0; i < count; i++)
            add_to_bin(scale, range, shift, maxima_only ? maximum : key_at(first + i));
    }
    barrier();
    u64vec2 weights = u64vec2(0);
    for (uint bin = thread & ~15u; bin < thread; bin++)
        weights.x += bin_weight(bin);
    if (thread % 16 == 15)
        run_weights[thread / 16] = weights.x + bin_weight(thread);
    barrier();
    for (uint run = 0; run < 16; run++)
        weights += u64vec2(run < thread / 16 ? run_weights[run] : 0, run_weights[run]);
    return weights;
}

// The least shift that leaves the range 256 bins.
uint shift_for(Range range) {
    uvec2 extent = unpackUint2x32(range.highest - range.lowest);
    return max((extent.y != 0 ? 32 + findMSB(extent.y) : findMSB(extent.x)) - 7, 0);
}

// The first key, in falling order, at which the running weight passes the goal: `count` if there is
// no unit, and otherwise `share` of the range's weight. The lowest if none does.
Key find_crossing(Scale scale, Range range, Weight count, float share, bool maxima_only) {
    Weight goal = count;
    for (bool is_first = true; range.lowest < range.highest; is_first = false) {
        uint thread = thread_index(), shift = shift_for(range);
        u64vec2 weights = weigh_bins(scale, range, shift, maxima_only);
        if (is_first && scale.unit != 0)
            goal = min(Weight(float(weights.y) * share) - count, weights.y - 1);
        if (goal >= weights.y)
            break;
        if (weights.x <= goal && goal - weights.x < bin_weight(thread)) {
            Key highest = range.highest - (Key(thread) << shift);
            narrowed = Range(highest - min(highest - range.lowest, (1ul << shift) - 1), highest);
            if (bin_counts[thread] == 1)
                narrowed.lowest = narrowed.highest = key_at(bin_indices[thread]);
            passed = weights.x;
        }
        barrier();
        range = narrowed;
        goal -= passed;
    }
    return range.lowest;
}
