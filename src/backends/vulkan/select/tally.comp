// Weighs a row for sample.comp, unless it is greedy or has a top-k. A workgroup takes a span of the
// row, adds the weight of each tier to the row's tallies, and sorts the span's places by tier.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/ranking.glsl"
#include "backends/vulkan/select/settings.glsl"

shared uint lows[TIERS + 1], highs[TIERS + 1];
shared uint starts[TIERS]; // at first how many places a tier has

const uint OWN = PLN_VK_TALLY_SPAN / THREADS, OWN_TIERS = TIERS / THREADS;

void add_to_tier(uint tier, Weight weight) {
    uint low = uint(weight);
    uint high = uint(weight >> 32) + (atomicAdd(lows[tier], low) + low < low ? 1 : 0);
    if (high != 0)
        atomicAdd(highs[tier], high);
}

void add_to_tally(uint tier) {
    SharedWord low = SharedWord(tally_address(tier)), high = SharedWord(tally_address(tier) + 4);
    uint own = lows[tier], carry = atomicAdd(low.value, own) + own < own ? 1 : 0;
    atomicAdd(high.value, highs[tier] + carry);
}

void store_half(uint64_t address, uint index, uint value) {
    HalfTarget target = HalfTarget(at(address, index, 2));
    target.value = uint16_t(value);
}

void find_starts(uint64_t sorted) {
    uint thread = thread_index(), count = 0;
    [[unroll]] for (uint i = 0; i < OWN_TIERS; i++) count += starts[OWN_TIERS * thread + i];
    bin_lows[thread] = count;
    bin_highs[thread] = 0;
    uint end = uint(running_weights().x);
    [[unroll]] for (uint i = 0; i < OWN_TIERS; i++) {
        uint tier = OWN_TIERS * thread + i, start = end;
        end += starts[tier];
        starts[tier] = start;
        store_half(sorted, tier, end);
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
    for (uint tier = thread; tier <= TIERS; tier += THREADS)
        lows[tier] = highs[tier] = starts[min(tier, TIERS - 1)] = 0;
    vec4 quads[OWN / 4];
    [[unroll]] for (uint i = 0; i < quads.length(); i++) quads[i] =
        quad_at(first + own_place(4 * i));
    Scale scale = scale_of(settings, row_maximum());
    if (isnan(scale.largest) || isinf(scale.largest))
        return;

    Scale filtered = scale;
    filtered.least = settings.min_p;
    Weight likely = 0;
    uint tiers[OWN];
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        float value = quads[i / 4][i % 4];
        Weight weight = first + own_place(i) < args.columns ? weigh(scale, value) : 0;
        tiers[i] = weight != 0 ? tier_of(scale, value) : ANY_TIER;
        if (weight == 0)
            continue;
        add_to_tier(tiers[i], weight);
        atomicAdd(starts[tiers[i]], 1);
        likely += weigh(filtered, value);
    }
    if (settings.min_p > 0 && likely != 0)
        add_to_tier(TIERS, likely);
    barrier();
    for (uint tier = thread; tier <= TIERS; tier += THREADS) {
        if ((lows[tier] | highs[tier]) != 0)
            add_to_tally(tier);
    }
    uint64_t sorted = sorted_span(span);
    find_starts(sorted);
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        if (tiers[i] != ANY_TIER)
            store_half(sorted, TIERS + atomicAdd(starts[tiers[i]], 1), own_place(i));
    }
}
