// Weighs a row for sample.comp, unless it is greedy or has a top-k. A workgroup takes a span of the
// row, adds the weight of each bucket to the row's tallies, and sorts the span's places by bucket.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/weighing.glsl"
#include "backends/vulkan/select/settings.glsl"

shared uint lows[BUCKETS + 1], highs[BUCKETS + 1];
shared uint starts[BUCKETS]; // at first how many places a bucket has

const uint OWN = PLN_VK_TALLY_SPAN / THREADS, OWN_BUCKETS = BUCKETS / THREADS;

void add_to_bucket(uint bucket, Weight weight) {
    uint low = uint(weight);
    uint high = uint(weight >> 32) + (atomicAdd(lows[bucket], low) + low < low ? 1 : 0);
    if (high != 0)
        atomicAdd(highs[bucket], high);
}

void add_to_tally(uint bucket) {
    SharedWord low = SharedWord(tally_address(bucket));
    SharedWord high = SharedWord(tally_address(bucket) + 4);
    uint own = lows[bucket], carry = atomicAdd(low.value, own) + own < own ? 1 : 0;
    atomicAdd(high.value, highs[bucket] + carry);
}

void store_half(uint64_t address, uint index, uint value) {
    HalfTarget target = HalfTarget(at(address, index, 2));
    target.value = uint16_t(value);
}

void find_starts(uint64_t sorted) {
    uint thread = thread_index(), count = 0;
    [[unroll]] for (uint i = 0; i < OWN_BUCKETS; i++) count += starts[OWN_BUCKETS * thread + i];
    bin_lows[thread] = count;
    bin_highs[thread] = 0;
    uint end = uint(running_weights().x);
    [[unroll]] for (uint i = 0; i < OWN_BUCKETS; i++) {
        uint bucket = OWN_BUCKETS * thread + i, start = end;
        end += starts[bucket];
        starts[bucket] = start;
        store_half(sorted, bucket, end);
    }
    barrier();
}

uint own_place(uint i) {
    return 4 * (i / 4 * THREADS + thread_index()) + i % 4;
}

void main() {
    uint thread = thread_index(), row = workgroup_index();
    uint span = split_off(row, span_count()), first = span * PLN_VK_TALLY_SPAN;
    take_row(row);
    Settings settings = load_settings();
    if (is_greedy(settings) || has_top_k(settings))
        return;
    for (uint bucket = thread; bucket <= BUCKETS; bucket += THREADS)
        lows[bucket] = highs[bucket] = starts[min(bucket, BUCKETS - 1)] = 0;
    vec4 quads[OWN / 4];
    [[unroll]] for (uint i = 0; i < quads.length(); i++) quads[i] =
        quad_at(first + own_place(4 * i));
    Scale scale = scale_of(settings, row_maximum());
    if (isnan(scale.largest) || isinf(scale.largest))
        return;

    Scale filtered = scale;
    filtered.least = settings.min_p;
    Weight likely = 0;
    uint buckets[OWN];
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        float value = quads[i / 4][i % 4];
        Weight weight = first + own_place(i) < args.columns ? weigh(scale, value) : 0;
        buckets[i] = weight != 0 ? bucket_of(scale, value) : ANY_BUCKET;
        if (weight == 0)
            continue;
        add_to_bucket(buckets[i], weight);
        atomicAdd(starts[buckets[i]], 1);
        likely += weigh(filtered, value);
    }
    if (settings.min_p > 0 && likely != 0)
        add_to_bucket(BUCKETS, likely);
    barrier();
    for (uint bucket = thread; bucket <= BUCKETS; bucket += THREADS) {
        if ((lows[bucket] | highs[bucket]) != 0)
            add_to_tally(bucket);
    }
    uint64_t sorted = sorted_span(span);
    find_starts(sorted);
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        if (buckets[i] != ANY_BUCKET)
            store_half(sorted, BUCKETS + atomicAdd(starts[buckets[i]], 1), own_place(i));
    }
}
