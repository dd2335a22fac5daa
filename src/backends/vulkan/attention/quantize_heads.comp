// A write to a quantised cache. A workgroup takes one head of the keys, and a thread two
// elements of it, THREADS apart, which it rotates with the others through shared memory.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/attention/heads.glsl"

shared vec2 elements[THREADS];

uint own_head;

uvec2 listed_head(uint slot) {
    return uvec2(KEYS, own_head);
}

vec2 rotate(vec2 own) {
    uint thread = thread_index(), block = head_size() & -head_size();
    precise vec2 x = own;
    for (uint bit = 1; bit < min(block, THREADS); bit *= 2) {
        elements[thread] = x;
        barrier();
        x = elements[thread ^ bit] + ((thread & bit) != 0 ? -x : x);
        barrier();
    }
    if (block > THREADS)
        x = vec2(x.x + x.y, x.x - x.y);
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
    for (uint i = 0; i < unrolled(2) && i * THREADS + thread < head_size(); i++)
        x[i] = prepared_element(row, 0, turn_of(row, i * THREADS + thread));
    x = rotate(x);

    uint bits = cache_form() == PLN_VK_INT8_CACHE ? 8 : 4, codes_a_word = 32 / bits;
    float largest = cluster_max(largest_of(mix(abs(x), vec2(INFINITY), isnan(x)).xyxy), THREADS);
    precise float scale = isinf(largest) ? NAN : largest / float((1 << bits - 1) - 1 + push.zero);
    precise vec2 codes = roundEven(x / scale);
    elements[thread] = scale > 0 ? codes : vec2(0);
    barrier();

    uint words = head_size() / codes_a_word, packed = 0, place = position % PLN_VK_PAGE_TOKENS;
    if (thread >= words)
        return;
    for (uint i = 0; i < codes_a_word; i++) {
        uint column = thread * codes_a_word + i;
        packed |= (int(elements[column % THREADS][column / THREADS]) & (1 << bits) - 1) << i * bits;
    }
    uint64_t head = cached_head(page, KEYS, own_head);
    store_word(head, place * words + thread, packed);
    if (thread == 0)
        store_word(head + element_bytes(head_size()), place, floatBitsToUint(scale));
}
