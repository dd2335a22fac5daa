// A write to a quantised cache. A workgroup takes one head's key and value, and a thread one
// element of each, which it rotates with the others through shared memory.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/attention/heads.glsl"

shared vec2 elements[THREADS];

uint own_head;

uvec2 listed_head(uint slot) {
    return uvec2(KEYS + slot, own_head);
}

vec2 rotate(vec2 own) {
    uint thread = thread_index(), block = head_size() & -head_size();
    precise vec2 x = own;
    for (uint bit = 1; bit < block; bit *= 2) {
        elements[thread] = x;
        barrier();
        x = elements[thread ^ bit] + ((thread & bit) != 0 ? -x : x);
        barrier();
    }
    x *= inversesqrt(float(block + push.zero));
    return x;
}

void main() {
    uint thread = thread_index(), row = workgroup_index(), sequence, position;
    own_head = split_off(row, args.key_heads);
    uint64_t page = find_place(row, sequence, position) ? page_of(sequence, position) : 0;
    if (page == 0)
        return;
    find_statistics(row, 1);
    vec2 x = vec2(0);
    Turn turn = turn_of(row, thread);
    for (uint slot = 0; slot < unrolled(2) && thread < head_size(); slot++)
        x[slot] = prepared_element(row, slot, turn);
    x = rotate(x);

    uint bits = cache_form() == PLN_VK_INT8_CACHE ? 8 : 4, codes_a_word = 32 / bits;
    vec2 largest = cluster_max(mix(abs(x), vec2(INFINITY), isnan(x)).xyxy, THREADS).xy;
    precise vec2 scales =
        mix(largest / float((1 << bits - 1) - 1 + push.zero), vec2(NAN), isinf(largest));
    precise vec2 codes = roundEven(x / scales);
    elements[thread] = mix(vec2(0), codes, greaterThan(scales, vec2(0)));
    barrier();

    uint words = head_size() / codes_a_word, slot = thread, word = split_off(slot, words);
    if (slot > 1)
        return;
    uint packed = 0, place = position % PLN_VK_PAGE_TOKENS;
    for (uint i = 0; i < codes_a_word; i++)
        packed |= (int(elements[word * codes_a_word + i][slot]) & (1 << bits) - 1) << i * bits;
    uint64_t head = cached_head(page, KEYS + slot, own_head);
    store_word(head, place * words + word, packed);
    if (word == 0)
        store_word(head + element_bytes(), place, floatBitsToUint(scales[slot]));
}
