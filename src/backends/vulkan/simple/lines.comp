// Sums, means and maxima. A cluster takes a line. For a sum its threads take turns at the
// elements; for a cumulative sum each takes a stretch, and starts from the sum of those before.
#include "backends/vulkan/device/arguments.h"

#define PLN_VK_SUM 0
#define PLN_VK_MEAN 1
#define PLN_VK_CUMSUM 2
#define PLN_VK_AMAX 3

PLN_VK_STRUCT(pln_vk_lines_arguments) {
    pln_vk_array x, result;
    uint32_t lines, columns, step, cluster;
    int32_t mode, unused;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/cluster.glsl"

ARGUMENTS(pln_vk_lines_arguments);

shared float stretch_sums[THREADS];

void main() {
    int mode = trait(MODE_TRAIT, args.mode);
    pln_vk_array x = trait(X_TRAIT, args.x), result = trait(OUTPUT_TRAIT, args.result);
    uint cluster = trait(RANK_TRAIT, args.cluster), thread = thread_index(),
         lane = thread % cluster;
    uint line = workgroup_index() * (THREADS / cluster) + thread / cluster;
    uint start = line / args.step * args.columns * args.step + line % args.step;
    uint first = lane, end = line < args.lines ? args.columns : 0, hop = cluster;
    if (mode == PLN_VK_CUMSUM) {
        uint stretch = divide_up(args.columns, cluster);
        first = lane * stretch;
        end = min(end, first + stretch);
        hop = 1;
    }

    if (mode == PLN_VK_AMAX) {
        vec2 found = vec2(-INFINITY, 0); // the largest number, and 1 if there is a NaN
        for (uint i = first; i < end; i += hop) {
            float value = load(x, start + i * args.step);
            found = max(found, isnan(value) ? vec2(-INFINITY, 1) : vec2(value, 0));
        }
        found = cluster_max(found.xyxy, cluster).xy;
        if (line < args.lines && lane == 0)
            store_rounded(result, line, found.y > 0 ? NAN : found.x);
        return;
    }

    precise float sum = 0;
    for (uint i = first; i < end && (mode != PLN_VK_CUMSUM || cluster > 1); i += hop)
        sum += load(x, start + i * args.step);
    if (mode != PLN_VK_CUMSUM) {
        sum = cluster_sum(sum, cluster);
        if (line < args.lines && lane == 0)
            store_rounded(result, line, mode == PLN_VK_MEAN ? sum / float(args.columns) : sum);
        return;
    }
    stretch_sums[thread] = sum;
    barrier();
    sum = 0;
    for (uint i = thread - lane; i < thread; i++)
        sum += stretch_sums[i];
    for (uint i = first; i < end; i++) {
        sum += load(x, start + i * args.step);
        store_rounded(result, start + i * args.step, sum);
    }
}
#endif
