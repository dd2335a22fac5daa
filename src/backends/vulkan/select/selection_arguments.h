/* What the shaders of this folder take. It is both C and GLSL. */
#ifndef PLANISH_VULKAN_SELECTION_ARGUMENTS_H
#define PLANISH_VULKAN_SELECTION_ARGUMENTS_H

#include "backends/vulkan/device/arguments.h"

#define PLN_VK_RANKING_CHUNK 64
#define PLN_VK_BUCKETS 1024
#define PLN_VK_TALLY_SPAN 4096
/* A sorted span is where each bucket ends, and then its places, bucket after bucket, all in 16
 * bits. */
#define PLN_VK_SORTED_SPAN (PLN_VK_BUCKETS + PLN_VK_TALLY_SPAN)

PLN_VK_STRUCT(pln_vk_selection_arguments) {
    pln_vk_array x, values;
    uint64_t indices, settings;
    uint64_t maxima;                        /* the largest key of each chunk */
    uint64_t failed, is_adjusted, adjusted; /* for sampling; each may be 0 */
    uint64_t sorted;                        /* likewise; the spans of each row */
    uint64_t tallies;                       /* likewise; settings.glsl describes them */
    uint64_t tokens, counts;                /* for log-probabilities */
    uint64_t bias;                          /* for routing, as are the last three lines; or 0 */
    uint32_t rows, columns, chunks, k;
    int32_t routes, renormalizes, has_sigmoid;
    uint32_t groups, groups_used;
    float scale;
};

#endif
