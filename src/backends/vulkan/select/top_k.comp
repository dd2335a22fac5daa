// Top-k, and with the mode set, routing. A workgroup lists the k largest keys of a row, or all of a
// short one, and then each thread counts the keys above its own. The values move as bits.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/listing.glsl"
#include "backends/vulkan/device/cluster.glsl"

void main() {
    take_row(workgroup_index());
    uint thread = thread_index(), count = args.maxima != 0 ? args.k : args.columns;
    if (args.maxima != 0)
        list_largest(count);
    for (uint index = thread; index < count && args.maxima == 0; index += THREADS)
        listed[index] = key_at(index);
    barrier();

    uvec4 ranks = uvec4(0);
    vec4 values = vec4(-INFINITY);
    for (uint i = 0; i * THREADS + thread < count; i++) {
        Key key = listed[i * THREADS + thread];
        ranks[i] = count_above(key, count);
        values[i] = key_value(key);
    }
    bool routes = trait(MODE_TRAIT, args.routes) != 0;
    if (routes) {
        values = exp(values - cluster_max(largest_of(values), THREADS));
        if (args.renormalizes != 0)
            values = mix(vec4(0), values, lessThan(ranks, uvec4(args.k)));
        values /= cluster_sum(sum_of(values), THREADS);
    }

    for (uint i = 0; i * THREADS + thread < count; i++) {
        uint index = key_index(listed[i * THREADS + thread]), place = own_row * args.k + ranks[i];
        if (ranks[i] >= args.k)
            continue;
        store_word(args.indices, place, index);
        pln_vk_array bits = pln_vk_array(args.x.address, args.values.form, 0);
        store(args.values, place, routes ? values[i] : load(bits, own_row * args.columns + index));
    }
}
