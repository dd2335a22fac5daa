// A key orders a row's elements: by value, with NaN the largest, and then by lower index. None is
// 0.

#include "backends/vulkan/select/selection_arguments.h"

ARGUMENTS(pln_vk_selection_arguments);

#define Key uint64_t

Key make_key(float value, uint index) {
    uint bits = floatBitsToUint(value), magnitude = bits & 0x7fffffffu;
    uint order = magnitude > 0x7f800000u ? 0xffffffffu
                 : bits > 0x80000000u    ? ~bits
                                         : bits | 0x80000000u;
    return packUint2x32(uvec2(~index, order));
}

float key_value(Key key) {
    uint order = uint(key >> 32);
    return uintBitsToFloat(order >= 0x80000000u ? order & 0x7fffffffu : ~order);
}

uint key_index(Key key) {
    return ~uint(key);
}

uint own_row;
pln_vk_array own_rows; // x, or its adjusted copy

void take_row(uint row) {
    own_row = row;
    own_rows = trait(X_TRAIT, args.x);
    if (load_word_or(0, args.is_adjusted, row, args.x.address) != 0)
        own_rows = pln_vk_array(args.adjusted, own_rows.form & PLN_VK_WIDE | PLN_VK_F32, 0);
}

float value_at(uint index) {
    return load(own_rows, own_row * args.columns + index);
}

// Past the end of the row, its last quad.
vec4 quad_at(uint index) {
    index = min(index, args.columns - 1 & ~3u);
    return load_quad(own_rows, own_row * args.columns + index, args.columns - index);
}

Key key_at(uint index) {
    return make_key(value_at(index), index);
}

shared Key cluster_keys[THREADS];

// The largest key of a cluster, which the whole workgroup must ask for together.
Key largest_key(Key key, uint cluster) {
    uint thread = thread_index(), width = min(cluster, WIDTH);
    [[unroll]] for (uint bit = 0; bit < WIDTH_BITS; bit++) {
        if (1 << bit < cluster)
            key = max(key, packUint2x32(subgroupShuffleXor(unpackUint2x32(key), 1 << bit)));
    }
    if (cluster <= WIDTH)
        return key;
    barrier();
    cluster_keys[thread] = key;
    barrier();
    for (uint i = 0; i < cluster; i += width)
        key = max(key, cluster_keys[thread / cluster * cluster + i]);
    return key;
}
