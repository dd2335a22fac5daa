// RoPE and cache writes. A workgroup takes up to eight of a row's heads: queries, keys, then
// values.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/attention/heads.glsl"

uint first_head;

uvec2 listed_head(uint slot) {
    uint head = first_head + slot, queries = args.sources[Q].count, keys = args.sources[KEYS].count;
    return head < queries          ? uvec2(Q, head)
           : head < queries + keys ? uvec2(KEYS, head - queries)
                                   : uvec2(VALUES, head - queries - keys);
}

void main() {
    uint heads = args.sources[Q].count + args.sources[KEYS].count + args.sources[VALUES].count;
    uint row = workgroup_index();
    first_head =
        split_off(row, divide_up(heads, PLN_VK_HEADS_A_WORKGROUP)) * PLN_VK_HEADS_A_WORKGROUP;
    uint slots = min(heads - first_head, PLN_VK_HEADS_A_WORKGROUP), size = head_size();
    uint sequence, position;
    uint64_t page = 0;
    if (listed_head(slots - 1).x != Q && find_place(row, sequence, position))
        page = page_of(sequence, position);
    find_statistics(row, slots);

    uint lanes = power_of_two(size);
    for (uint column = thread_index() % lanes; column < size; column += lanes) {
        Turn turn = turn_of(row, column);
        for (uint slot = thread_index() / lanes; slot < slots; slot += THREADS / lanes) {
            uvec2 head = listed_head(slot);
            float x = prepared_element(row, slot, turn);
            if (head.x == Q)
                store_rounded(trait(OUTPUT_TRAIT, args.result), head_start(row, head) + column, x);
            else if (page != 0)
                store_cached(cached_head(page, head.x, head.y), position, column, x);
        }
    }
}
