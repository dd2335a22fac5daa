/* What the shaders of this folder take. It is both C and GLSL. */
#ifndef PLANISH_VULKAN_HEADS_ARGUMENTS_H
#define PLANISH_VULKAN_HEADS_ARGUMENTS_H

#include "backends/vulkan/device/arguments.h"

PLN_VK_BEGIN_STRUCTS

PLN_VK_STRUCT(pln_vk_heads) {
    pln_vk_array source;
    pln_vk_norm norm;
    uint32_t count;
    int32_t is_rotated;
};

/* What a cache holds, besides the float dtypes. */
#define PLN_VK_INT8_CACHE 8
#define PLN_VK_INT4_CACHE 16

#define PLN_VK_QUERY_TILE 64
#define PLN_VK_DECODE_QUERIES 4
#define PLN_VK_MAX_SPLITS 32 /* how many ways decode deals out a row's pages */
#define PLN_VK_HEADS_A_WORKGROUP 8

/* For RoPE, cache writes and both kinds of attention. */
PLN_VK_STRUCT(pln_vk_heads_arguments) {
    pln_vk_heads sources[3]; /* q, k and v */
    pln_vk_array result, value_queries, bias;
    uint64_t angle_positions, frequencies, axes;
    uint64_t sequences, positions, page_tables;
    uint64_t segments, horizons, sinks;
    uint32_t value_size, bias_strides[3]; /* by head, row and key */
    uint64_t partials;                    /* at decode, the result for each split of the pages */
    pln_vk_layer layer;
    uint32_t rows, size, key_heads, keys; /* keys is 0 with a cache */
    uint32_t pairs, axis_count, table_rows, table_columns;
    uint32_t window, splits;
    uint32_t workgroups, padding; /* the workgroups that share those splits */
    int32_t is_interleaved, is_full, q_dtype, attention_dtype, cache_form;
    float amplitude, scale, soft_cap;
};

PLN_VK_END_STRUCTS

#endif
