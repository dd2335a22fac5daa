// What a row's keys weigh, and the running sum of one bin of weight a thread. Weights are whole
// numbers, whose sums do not depend on the order of the atomics.

#include "backends/vulkan/select/keys.glsl"

#define Weight uint64_t

// A key weighs unit * 2^((value - largest) * steepness), or nothing if that power is below `least`.
// With no unit, every key weighs 1.
struct Scale {
    float unit, largest, steepness, least;
};

const uint BUCKETS = PLN_VK_BUCKETS, ANY_BUCKET = BUCKETS;

shared uint bin_lows[THREADS], bin_highs[THREADS]; // 64-bit atomics are not everywhere
shared Weight run_weights[16];

Key chunk_maximum(uint chunk) {
    return LongSource(at(args.maxima, own_row * args.chunks + chunk, 8)).value;
}

Key row_maximum() {
    Key largest = 0;
    [[unroll]] for (uint first = 0; first < trait(COLUMNS_TRAIT, args.chunks); first += THREADS)
        largest = max(largest, chunk_maximum(min(first + thread_index(), args.chunks - 1)));
    return largest_key(largest, THREADS);
}

Weight weigh(Scale scale, float value) {
    if (scale.unit == 0)
        return 1;
    precise float share = exp2((value - scale.largest) * scale.steepness);
    return share >= scale.least ? Weight(share * scale.unit + 0.5) : 0;
}

// A bucket is a 24th of a halving in weight, so the last is beyond every key that weighs anything.
uint bucket_of(Scale scale, float value) {
    precise float bucket = (scale.largest - value) * scale.steepness * 24;
    return uint(bucket);
}

uint span_count() {
    return divide_up(args.columns, PLN_VK_TALLY_SPAN);
}

uint64_t sorted_span(uint span) {
    return at(args.sorted, own_row * span_count() + span, 2 * PLN_VK_SORTED_SPAN);
}

Weight bin_weight(uint bin) {
    return packUint2x32(uvec2(bin_lows[bin], bin_highs[bin]));
}

// The weight of the bins before the thread's own, and of all.
u64vec2 running_weights() {
    uint thread = thread_index();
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
