// Top-k, and with the mode set, routing. A workgroup lists the k largest keys of a row, or all of a
// short one, and then each thread counts the keys above its own. The values move as bits.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/listing.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/device/functions.glsl"

shared Key merits[32];

float sigmoid_at(uint index) {
    return sigmoid(vec4(value_at(index))).x;
}

Key biased_key_at(uint index) {
    precise float score = sigmoid_at(index) + (args.bias != 0 ? load_float(args.bias, index) : 0);
    return make_key(score, index);
}

// Gives the listed experts outside the best groups a score of minus infinity.
void keep_best_groups() {
    uint thread = thread_index(), size = args.columns / args.groups;
    if (thread < args.groups) {
        Key first = 0, second = 0;
        for (uint index = thread * size; index < (thread + 1) * size; index++) {
            second = max(second, min(first, listed[index]));
            first = max(first, listed[index]);
        }
        merits[thread] = make_key(key_value(first) + key_value(second), thread);
    }
    barrier();
    for (uint index = thread; index < args.columns; index += THREADS) {
        uint above = 0;
        for (uint group = 0; group < args.groups; group++)
            above += merits[group] > merits[index / size] ? 1 : 0;
        if (above >= args.groups_used)
            listed[index] = make_key(-INFINITY, index);
    }
    barrier();
}

void main() {
    take_row(workgroup_index());
    uint thread = thread_index(), count = args.maxima != 0 ? args.k : args.columns;
    bool routes = trait(MODE_TRAIT, args.routes) != 0,
         has_sigmoid = routes && args.has_sigmoid != 0;
    if (args.maxima != 0)
        list_largest(count);
    for (uint index = thread; index < count && args.maxima == 0; index += THREADS)
        listed[index] = has_sigmoid ? biased_key_at(index) : key_at(index);
    barrier();
    if (routes && args.groups_used < args.groups)
        keep_best_groups();

    uvec4 ranks = uvec4(0);
    vec4 values = vec4(-INFINITY);
    for (uint i = 0; i * THREADS + thread < count; i++) {
        Key key = listed[i * THREADS + thread];
        bvec4 is_own = equal(uvec4(0, 1, 2, 3), uvec4(i));
        ranks = mix(ranks, uvec4(count_above(key, count)), is_own);
        values =
            mix(values, vec4(has_sigmoid ? sigmoid_at(key_index(key)) : key_value(key)), is_own);
    }
    if (has_sigmoid) {
        [[unroll]] for (uint i = 0; i < 4; i++) values[i] =
            i * THREADS + thread < count && ranks[i] < args.k ? values[i] : 0;
        if (args.renormalizes != 0)
            values /= cluster_sum(sum_of(values), THREADS) + 1e-20;
    } else if (routes) {
        values = exp(values - cluster_max(largest_of(values), THREADS));
        if (args.renormalizes != 0)
            values = mix(vec4(0), values, lessThan(ranks, uvec4(args.k)));
        values /= cluster_sum(sum_of(values), THREADS);
    }

    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (i * THREADS + thread >= count || ranks[i] >= args.k)
            continue;
        uint index = key_index(listed[i * THREADS + thread]), place = own_row * args.k + ranks[i];
        store_word(args.indices, place, index);
        pln_vk_array bits = pln_vk_array(args.x.address, args.values.form, 0);
        store(args.values, place,
              routes ? values[i] * args.scale : load(bits, own_row * args.columns + index));
    }
}
