// Top-k, and with the mode set, routing. A group lists the k largest keys of a row, or all of a
// short one, and then each thread counts the keys above its own. The values move as bits.
#version 460
#include "common.glsl"
#include "ranking.glsl"
#include "team.glsl"

const uint MAX_LISTED = 1024;

shared Key listed[MAX_LISTED];
shared uint listed_count;

void list_largest() {
    if (thread_index() == 0)
        listed_count = 0;
    Range range = Range(1, row_maximum());
    for (uint stage = 0; stage < unrolled(2); stage++)
        range.lowest = find_crossing(COUNTING, range, args.k - 1, 0, stage == 0);
    barrier();
    for (uint index = thread_index(); index < args.columns; index += THREADS) {
        if (chunk_maximum(index / PLN_VK_RANKING_CHUNK) >= range.lowest &&
            key_at(own_row, index) >= range.lowest)
            listed[atomicAdd(listed_count, 1)] = key_at(own_row, index);
    }
}

void main() {
    own_row = group_index();
    uint thread = thread_index(), count = args.maxima != 0 ? args.k : args.columns;
    if (args.maxima != 0)
        list_largest();
    for (uint index = thread; index < count && args.maxima == 0; index += THREADS)
        listed[index] = key_at(own_row, index);
    barrier();

    uvec4 ranks = uvec4(0);
    vec4 values = vec4(-INFINITY);
    for (uint i = 0; i * THREADS + thread < count; i++) {
        Key key = listed[i * THREADS + thread];
        uint rank = 0;
        for (uint other = 0; other < count; other++)
            rank += listed[other] > key ? 1 : 0;
        ranks[i] = rank;
        values[i] = key_value(key);
    }
    bool routes = trait(MODE_TRAIT, args.routes) != 0;
    if (routes) {
        values = exp(values - team_max(largest_of(values), THREADS));
        if (args.renormalizes != 0)
            values = mix(vec4(0), values, lessThan(ranks, uvec4(args.k)));
        values /= team_sum(sum_of(values), THREADS);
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
