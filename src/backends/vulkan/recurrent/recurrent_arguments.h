/* What the shaders of this folder take. It is both C and GLSL. */
#ifndef PLANISH_VULKAN_RECURRENT_ARGUMENTS_H
#define PLANISH_VULKAN_RECURRENT_ARGUMENTS_H

#include "backends/vulkan/device/arguments.h"

PLN_VK_BEGIN_STRUCTS

PLN_VK_STRUCT(pln_vk_slots) {
    pln_vk_layer layer;
    uint64_t slots, positions;
    uint32_t rows, unused;
};

PLN_VK_STRUCT(pln_vk_conv_arguments) {
    pln_vk_slots slots;
    pln_vk_array x, weight, result;
    pln_vk_epilogue epilogue;
    uint32_t channels, taps;
};

PLN_VK_STRUCT(pln_vk_delta_heads) {
    pln_vk_array source;
    pln_vk_norm norm;
    uint32_t pitch;
    float scale;
};

PLN_VK_STRUCT(pln_vk_delta_arguments) {
    pln_vk_slots slots;
    pln_vk_delta_heads q, k, v;
    pln_vk_array log_decay, beta, result;
    uint32_t heads, key_heads, key_size, value_size;
    uint32_t span; /* a workgroup takes the runs that start in this many rows, up to 32 */
    int32_t has_tiled_heads;
};

PLN_VK_END_STRUCTS

#endif
