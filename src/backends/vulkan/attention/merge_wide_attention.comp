// Joins wide_attention's splits. A thread takes a quad of one head.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/attention/scores.glsl"
#include "backends/vulkan/attention/wide.glsl"

void main() {
    uint head = grid_thread(), heads = args.sources[Q].count;
    uint quad = split_off(head, divide_up(value_size(), 4));
    if (head >= args.rows * heads)
        return;
    Sight sight = find_sight(head / heads);
    precise vec4 sums = vec4(0);
    precise float largest = -INFINITY, total = 0;
    for (uint split = 0; split < args.splits && sight.exists; split++) {
        if (first_page_of(sight, split) > sight.last / PLN_VK_PAGE_TOKENS)
            continue;
        uint start = partial_start(head, split);
        vec2 own = uintBitsToFloat(PairSource(at(args.partials, start, 16)).value);
        vec4 own_sums = uintBitsToFloat(QuadSource(at(args.partials, start + 1 + quad, 16)).value);
        float new_largest = max(largest, own.x);
        vec2 weights = weight_beside(vec2(largest, own.x).xyxy, vec4(new_largest)).xy;
        sums = fma(sums, weights.xxxx, own_sums * weights.y);
        total = fma(total, weights.x, own.y * weights.y);
        largest = new_largest;
    }
    store_result(head / heads, head % heads, 4 * quad, sums, total, largest);
}
