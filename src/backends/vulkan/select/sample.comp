// Sampling, or without settings argmax. Each filter, and then the draw, is a search for a crossing.
// Top-k leaves few keys to search. Without it, the tallies tell in which bucket each crossing lies.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/ranking.glsl"
#include "backends/vulkan/select/settings.glsl"

// The chunks' maxima pass top-k no sooner than the row does, which rules out most chunks cheaply.
const uint TOP_K_OF_MAXIMA = 0, TOP_K = 1, TOP_P = 2, DRAW = 3;

shared uint crossed_bucket;

// Below every token that has `share` of the likeliest's probability.
Key bound_for_share(float largest, float temperature, float share) {
    return make_key(largest + temperature * (log(share) - 0.01) - abs(largest) * 1e-6, 0xffffffffu);
}

Weight tally(uint bucket) {
    return LongSource(tally_address(bucket)).value;
}

// Puts four buckets in each bin.
u64vec2 weigh_buckets() {
    uint thread = thread_index();
    Weight weight = 0;
    [[unroll]] for (uint i = 0; i < BUCKETS / THREADS; i++) weight +=
        tally(BUCKETS / THREADS * thread + i);
    barrier();
    bin_lows[thread] = uint(weight);
    bin_highs[thread] = uint(weight >> 32);
    return running_weights();
}

// Sets the wanted bucket to that of the crossing, and gives the weight before it.
Weight find_bucket(Weight before_own, Weight goal) {
    barrier();
    [[unroll]] for (uint i = 0; i < BUCKETS / THREADS; i++) {
        uint bucket = BUCKETS / THREADS * thread_index() + i;
        if (before_own <= goal && goal - before_own < tally(bucket)) {
            crossed_bucket = bucket;
            passed = before_own;
        }
        before_own += tally(bucket);
    }
    barrier();
    wanted_bucket = crossed_bucket;
    return passed;
}

Key draw_token(Key likeliest) {
    Settings settings = load_settings();
    if (is_greedy(settings))
        return likeliest;
    Scale scale = scale_of(settings, likeliest);
    Key least = bound_for_share(scale.largest, settings.temperature, 0.5 / scale.unit), key = least;
    bool is_tallied = !has_top_k(settings);
    u64vec2 tallied = is_tallied ? weigh_buckets() : u64vec2(0); // before the thread's, and kept
    [[dont_unroll]] for (uint stage = is_tallied ? TOP_P : TOP_K_OF_MAXIMA; stage <= DRAW;
                         stage++) {
        if (stage == TOP_P && !(settings.top_p > 0 && settings.top_p < 1))
            continue;
        if (stage == DRAW && settings.min_p > 0) {
            scale.least = is_tallied ? 0 : settings.min_p;
            tallied.y = min(tallied.y, tally(BUCKETS));
        }
        // Top-p keeps tokens until their weight reaches its share, where a draw must pass it.
        float share = stage == DRAW    ? max(min(settings.draw, 1), 0)
                      : stage == TOP_P ? max(settings.top_p, 1 / scale.unit)
                                       : NO_SHARE;
        Weight goal = stage <= TOP_K ? Weight(settings.top_k) - 1 : stage == TOP_P ? 1 : 0;
        Weight whole_goal = goal_of(tallied.y, max(share, 0), goal);
        if (is_tallied) {
            goal = whole_goal - find_bucket(tallied.x, whole_goal);
            share = NO_SHARE;
        }
        Range range = Range(is_tallied ? least : key, likeliest);
        if (is_tallied || stage == TOP_K)
            range = list_keys(scale, range);
        key = find_crossing(stage <= TOP_K ? COUNTING : scale, range, goal, share,
                            stage == TOP_K_OF_MAXIMA);
        tallied.y = whole_goal - goal + weigh(scale, key_value(key));
    }
    return key;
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
