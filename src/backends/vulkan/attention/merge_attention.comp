// Joins decode_attention's splits. Eight threads take a quad of one head, four splits each.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/attention/scores.glsl"
#include "backends/vulkan/device/cluster.glsl"

void main() {
    uint quads = divide_up(head_size(), 4), heads = args.sources[Q].count;
    uint unit = grid_thread() / 8, lane = thread_index() % 8, quad = split_off(unit, quads);
    bool exists = unit < args.rows * heads;
    unit = exists ? unit : 0;

    // Splits that had no page hold nothing, but are fetched so as not to wait for the position.
    mat4 sums;
    vec4 maxima, totals;
    uvec4 splits = lane + uvec4(0, 8, 16, 24);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint start = (unit * args.splits + min(splits[i], args.splits - 1)) * (quads + 1);
        vec2 head = uintBitsToFloat(PairSource(at(args.partials, start, 16)).value);
        maxima[i] = head.x;
        totals[i] = head.y;
        sums[i] = uintBitsToFloat(QuadSource(at(args.partials, start + 1 + quad, 16)).value);
    }
    uint sequence, position;
    bvec4 is_used = bvec4(false);
    if (find_place(unit / heads, sequence, position)) {
        uint first_page = first_in_window(position) / PLN_VK_PAGE_TOKENS;
        uvec4 numbers =
            first_page + (splits + args.splits - first_page % args.splits) % args.splits;
        numbers = mix(uvec4(-1), numbers, lessThan(splits, uvec4(args.splits)));
        is_used = lessThanEqual(numbers, uvec4(position / PLN_VK_PAGE_TOKENS));
    }

    maxima = mix(vec4(-INFINITY), maxima, is_used);
    vec4 weights = weight_beside(maxima, vec4(cluster_max(largest_of(maxima), 8)));
    precise vec4 sum = vec4(0), weighed_totals = mix(vec4(0), totals * weights, is_used);
    [[unroll]] for (uint i = 0; i < 4; i++)
        sum = is_used[i] ? fma(vec4(weights[i]), sums[i], sum) : sum;
    vec4 result = divide_by_total(cluster_sum(sum, 8), cluster_sum(sum_of(weighed_totals), 8));
    if (exists && lane == 0)
        store_attention(unit / heads, unit % heads, 4 * quad, result);
}
