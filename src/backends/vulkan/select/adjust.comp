// Penalties, biases and masks before sampling. Only a row that has any is copied. A workgroup notes
// what the row's lists say of each token in its span, and then goes over the span.
#include "backends/vulkan/device/arguments.h"

#define PLN_VK_ADJUST_SPAN 2048

PLN_VK_STRUCT(pln_vk_adjust_arguments) {
    pln_vk_array logits;
    uint64_t settings, ranges, latest, biases;
    uint64_t arrays[4]; /* by list */
    uint64_t is_adjusted, adjusted;
    uint32_t array_sizes[4];
    uint32_t vocabulary, latest_count;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/divide.glsl"

ARGUMENTS(pln_vk_adjust_arguments);

const uint SPAN = PLN_VK_ADJUST_SPAN;
const uint SEEN = 0, COUNTED = 1, BIASES = 2, MASK = 3;

shared uint seen[SPAN / 32], times[SPAN];
shared uint last_bias[SPAN]; // one more than the last entry of the list that names the token

struct Range {
    uint start, count;
};

Range find_range(uint row, uint list) {
    uint start = load_word_or(0, args.ranges, 8 * row + 2 * list, args.settings);
    uint count = load_word_or(0, args.ranges, 8 * row + 2 * list + 1, args.settings);
    uint size = args.array_sizes[list];
    if (count == 0 || (start <= size && count <= size - start))
        return Range(start, count);
    report_fault(PLN_VK_FAULT_LIST, int(row), list);
    return Range(0, 0);
}

void note_tokens(uint list, uint64_t array, Range range, uint first) {
    for (uint i = thread_index(); i < range.count; i += THREADS) {
        uint place = load_word(array, range.start + i) - first;
        if (place < SPAN && list == SEEN)
            atomicOr(seen[place / 32], 1u << place % 32);
        else if (place < SPAN && list == COUNTED)
            atomicAdd(times[place], 1);
        else if (place < SPAN)
            atomicMax(last_bias[place], i + 1);
    }
}

void note_history(uint list, uint row, Range range, uint first) {
    note_tokens(list, args.arrays[list], range, first);
    note_tokens(list, args.latest, Range(row * args.latest_count, args.latest_count), first);
}

bool is_allowed(Range mask, uint token) {
    if (token / 32 >= mask.count)
        return mask.count == 0;
    return (load_word(args.arrays[MASK], mask.start + token / 32) >> token % 32 & 1) != 0;
}

void main() {
    uint thread = thread_index(), row = workgroup_index();
    uint first = split_off(row, divide_up(args.vocabulary, SPAN)) * SPAN;
    float repeat = load_float(args.settings, 8 * row + 5);
    float presence = load_float(args.settings, 8 * row + 6);
    float frequency = load_float(args.settings, 8 * row + 7);
    Range ranges[4];
    for (uint list = SEEN; list <= MASK; list++)
        ranges[list] = find_range(row, list);
    bool has_repeat_penalty = repeat > 0 && repeat != 1;
    bool has_count_penalty = presence != 0 || frequency != 0;
    bool is_adjusted = has_repeat_penalty || has_count_penalty || ranges[BIASES].count > 0 ||
                       ranges[MASK].count > 0;
    if (first == 0 && thread == 0)
        store_word(args.is_adjusted, row, is_adjusted ? 1 : 0);
    if (!is_adjusted)
        return;

    for (uint place = thread; place < SPAN; place += THREADS)
        times[place] = last_bias[place] = 0;
    if (thread < SPAN / 32)
        seen[thread] = 0;
    barrier();
    if (has_repeat_penalty)
        note_history(SEEN, row, ranges[SEEN], first);
    if (has_count_penalty)
        note_history(COUNTED, row, ranges[COUNTED], first);
    note_tokens(BIASES, args.arrays[BIASES], ranges[BIASES], first);
    barrier();

    for (uint place = thread; place < min(args.vocabulary - first, SPAN); place += THREADS) {
        uint index = row * args.vocabulary + first + place;
        precise float logit = load(trait(X_TRAIT, args.logits), index);
        if ((seen[place / 32] >> place % 32 & 1) != 0)
            logit = logit > 0 ? divide_exactly(logit, repeat) : logit * repeat;
        if (times[place] > 0)
            logit -= presence + float(times[place]) * frequency;
        if (last_bias[place] > 0)
            logit += load_float(args.biases, ranges[BIASES].start + last_bias[place] - 1);
        if (!is_allowed(ranges[MASK], first + place))
            logit = -INFINITY;
        store_word(args.adjusted, index, floatBitsToUint(logit));
    }
}
#endif
