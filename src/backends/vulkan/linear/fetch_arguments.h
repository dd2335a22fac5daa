/* What the shaders that fetch experts from host memory take. It is both C and GLSL. */
#ifndef PLANISH_VULKAN_FETCH_ARGUMENTS_H
#define PLANISH_VULKAN_FETCH_ARGUMENTS_H

#include "backends/vulkan/device/arguments.h"
#include "core/expert_slots.h"

PLN_VK_STRUCT(pln_vk_fetch_arguments) {
    pln_slot_request request;
    uint64_t moves; /* words: their number, and then each one's slot above its expert */
    uint64_t stack, slots;
    uint32_t expert_units; /* of 16 bytes */
    uint32_t threads;      /* that copy */
};

#endif
