// Sampling, or without settings argmax. Each filter, and then the draw, is a search for a crossing.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/ranking.glsl"

// The chunks' maxima pass top-k no sooner than the row does, which rules out most chunks cheaply.
const uint TOP_K_OF_MAXIMA = 0, TOP_K = 1, TOP_P = 2, DRAW = 3;

float setting(uint column) {
    return load_float(args.settings, 8 * own_row + column);
}

// Below every token that has `share` of the likeliest's probability.
Key bound_for_share(float largest, float temperature, float share) {
    return make_key(largest + temperature * (log(share) - 0.01) - abs(largest) * 1e-6, 0xffffffffu);
}

Key draw_token(Key likeliest) {
    float temperature = setting(0), top_k = setting(1), top_p = setting(2), min_p = setting(3);
    if (!(temperature > 0) || min_p > 1)
        return likeliest;
    // The unit leaves room for a whole row of likeliest tokens in 63 bits.
    Scale scale = Scale(float(args.columns < 1 << 23 ? 1ul << 40 : 1ul << 32), key_value(likeliest),
                        min(1.44269504 / temperature, 3e38), 0);
    Range range = Range(bound_for_share(scale.largest, temperature, 0.5 / scale.unit), likeliest);
    bool has_top_k = top_k >= 1 && top_k < float(args.columns);
    [[dont_unroll]] for (uint stage = has_top_k ? TOP_K_OF_MAXIMA : TOP_P; stage <= DRAW; stage++) {
        if (stage == TOP_P && !(top_p > 0 && top_p < 1))
            continue;
        if (stage == DRAW && min_p > 0) {
            scale.least = min_p;
            range.lowest = max(range.lowest, bound_for_share(scale.largest, temperature, min_p));
        }
        // Top-p keeps tokens until their weight reaches its share, where a draw must pass it.
        float share = stage == DRAW ? clamp(setting(4), 0, 1) : max(top_p, 1 / scale.unit);
        Weight count = stage <= TOP_K ? Weight(top_k) - 1 : stage == TOP_P ? 1 : 0;
        range.lowest = find_crossing(stage <= TOP_K ? COUNTING : scale, range, count, share,
                                     stage == TOP_K_OF_MAXIMA);
    }
    return range.lowest;
}

void main() {
    take_row(workgroup_index());
    Key key = row_maximum();
    if (args.settings != 0) {
        bool is_sound = !isnan(key_value(key)) && !isinf(key_value(key));
        key = is_sound ? draw_token(key) : make_key(0, 0);
        if (args.failed != 0 && thread_index() == 0)
            store_word(args.failed, own_row, is_sound ? 0 : 1);
        if (args.failed == 0 && !is_sound)
            report_fault(PLN_VK_FAULT_LOGITS, int(own_row), 0);
    }
    if (thread_index() == 0)
        store_word(args.indices, own_row, key_index(key));
}
