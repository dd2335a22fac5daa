// What decode_attention and merge_attention share. Page n of a row belongs to split n % splits. A
// split's result for a head is its largest score and its total, in a quad, and then its sums.

const uint MAX_SIZE = 256;

shared vec4 exchanged[THREADS];

// Threads abreast over a head, a quad each.
uint head_lanes() {
    return max(power_of_two(divide_up(head_size(), 4)), 4);
}

uint partial_start(uint head, uint split) {
    return (head * args.splits + split) * (divide_up(head_size(), 4) + 1);
}

bool is_cache_quantized() {
    return cache_form() >= PLN_VK_INT8_CACHE;
}

// The rotation of a quantised cache, on heads that lie over head_lanes threads each. The whole
// workgroup calls this together.
vec4 rotate_quad(vec4 quad) {
    uint thread = thread_index(), block = head_size() & -head_size();
    precise vec4 x = quad.yxwz + vec4(quad.x, -quad.y, quad.z, -quad.w);
    x = x.zwxy + vec4(x.xy, -x.zw);
    [[unroll]] for (uint stage = 0; stage < unrolled(6); stage++) {
        uint bit = 1 << stage;
        if (4 * bit >= block)
            continue;
        vec4 other;
        if (bit < WIDTH) {
            other = subgroupShuffleXor(x, bit);
        } else {
            barrier();
            exchanged[thread] = x;
            barrier();
            other = exchanged[thread ^ bit];
        }
        x = other + ((thread & bit) != 0 ? -x : x);
    }
    x *= inversesqrt(float(block + push.zero));
    return x;
}
