// Joins decode_attention's splits. A workgroup takes a head, and each thread a quad of some splits.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/attention/scores.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/attention/splits.glsl"

const uint SPLITS = PLN_VK_MAX_SPLITS;

shared float weights[SPLITS];

uint first_split, used_splits;

bool is_used(uint split) {
    uint turn = split >= first_split ? split - first_split : split + args.splits - first_split;
    return split < args.splits && turn < used_splits;
}

void find_used_splits(uint row) {
    uint sequence, position;
    first_split = used_splits = 0;
    if (find_place(row, sequence, position)) {
        uint first_page = first_in_window(position) / PLN_VK_PAGE_TOKENS;
        first_split = first_page % args.splits;
        used_splits = position / PLN_VK_PAGE_TOKENS - first_page + 1;
    }
}

void main() {
    uint thread = thread_index(), head = workgroup_index(), heads = args.sources[Q].count;
    uint lanes = head_lanes(), subsets = THREADS / lanes, quads = divide_up(head_size(), 4);

    // Splits that had no page hold nothing. A lone row fetches them too, so as not to wait for its
    // position.
    first_split = 0;
    used_splits = SPLITS;
    if (args.rows > 1)
        find_used_splits(head / heads);
    vec4 sums[SPLITS * MAX_SIZE / 4 / THREADS];
    [[unroll]] for (uint i = 0; i < unrolled(divide_up(SPLITS, subsets)); i++) {
        uint split = i * subsets + thread / lanes;
        uint place = partial_start(head, is_used(split) ? split : first_split);
        place += 1 + min(thread % lanes, quads - 1);
        sums[i] = uintBitsToFloat(QuadSource(at(args.partials, place, 16)).value);
    }
    uint own = thread % SPLITS, start = partial_start(head, is_used(own) ? own : first_split);
    vec2 partial = uintBitsToFloat(PairSource(at(args.partials, start, 16)).value);
    find_used_splits(head / heads);

    partial = is_used(own) ? partial : vec2(-INFINITY, 0);
    float largest = cluster_max(partial.x, SPLITS);
    precise float weight = weight_beside(partial.xxxx, vec4(largest)).x, share = weight * partial.y;
    float total = cluster_sum(share, SPLITS);
    if (thread < SPLITS)
        weights[thread] = weight;
    barrier();

    precise vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(divide_up(SPLITS, subsets)); i++) {
        uint split = i * subsets + thread / lanes;
        if (is_used(split))
            sum = fma(vec4(weights[split]), sums[i], sum);
    }
    exchanged[thread] = sum;
    barrier();
    sum = vec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(subsets); i++) sum +=
        exchanged[i * lanes + thread % lanes];
    vec4 result = divide_by_total(sum, with_sink(total, largest, head % heads));
    if (is_cache_quantized())
        result = rotate_quad(result);
    if (thread < quads)
        store_attention(head / heads, head % heads, 4 * thread, result, head_size());
}
