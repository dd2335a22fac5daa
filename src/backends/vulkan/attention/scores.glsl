// The running softmax of attention. Scores are in units of log 2. The option is the soft cap.

vec4 finish_scores(vec4 products, bvec4 is_seen) {
    precise vec4 scores = products * args.scale;
    if (trait(OPTION_TRAIT, args.soft_cap > 0 ? 1 : 0) != 0)
        scores = soft_cap(scores, args.soft_cap);
    scores *= LOG2_E;
    return mix(vec4(-INFINITY), scores, is_seen);
}

// Exactly 1 for the largest, so that keys which a row does not see change none of its bits.
vec4 weight_beside(vec4 scores, vec4 largest) {
    precise vec4 weights = mix(exp2(scores - largest), vec4(1), equal(scores, largest));
    return mix(weights, vec4(0), equal(scores, vec4(-INFINITY)));
}

// A sink is a score with no value.
float with_sink(float total, float largest, uint head) {
    float sink = uintBitsToFloat(load_word_or(0, args.sinks, head, args.result.address));
    precise float more = total + exp2(sink * LOG2_E - largest);
    return args.sinks != 0 && total != 0 ? more : total;
}

vec4 divide_by_total(vec4 sums, float total) {
    precise vec4 result = total == 0 ? vec4(0) : sums / total;
    return result;
}
