// Weighs a row for sample.comp, unless it is greedy or has a top-k. A workgroup takes a span of the
// row, and adds the weight of each tier to the row's tallies.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/ranking.glsl"
#include "backends/vulkan/select/settings.glsl"

shared uint lows[TIERS + 1], highs[TIERS + 1];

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

void main() {
    uint thread = thread_index(), row = workgroup_index();
    uint first = split_off(row, divide_up(args.columns, PLN_VK_TALLY_SPAN)) * PLN_VK_TALLY_SPAN;
    take_row(row);
    Settings settings = load_settings();
    if (is_greedy(settings) || has_top_k(settings))
        return;
    for (uint tier = thread; tier <= TIERS; tier += THREADS)
        lows[tier] = highs[tier] = 0;
    vec4 quads[PLN_VK_TALLY_SPAN / 4 / THREADS];
    [[unroll]] for (uint i = 0; i < quads.length(); i++) quads[i] =
        quad_at(first + 4 * (i * THREADS + thread));
    Scale scale = scale_of(settings, row_maximum());
    if (isnan(scale.largest) || isinf(scale.largest))
        return;

    Scale filtered = scale;
    filtered.least = settings.min_p;
    Weight likely = 0;
    [[unroll]] for (uint i = 0; i < 4 * quads.length(); i++) {
        uint index = first + 4 * (i / 4 * THREADS + thread) + i % 4;
        float value = quads[i / 4][i % 4];
        Weight weight = index < args.columns ? weigh(scale, value) : 0;
        if (weight == 0)
            continue;
        add_to_tier(uint(tiers_of(scale, vec4(value)).x), weight);
        likely += weigh(filtered, value);
    }
    if (settings.min_p > 0 && likely != 0)
        add_to_tier(TIERS, likely);
    barrier();
    for (uint tier = thread; tier <= TIERS; tier += THREADS) {
        if ((lows[tier] | highs[tier]) != 0)
            add_to_tally(tier);
    }
}
