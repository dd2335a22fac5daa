// Reads memory, or with TILE set copies it, as fast as the device can: to measure that.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_stream_arguments) {
    uint64_t source, target;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_stream_arguments);

void main() {
    uint first = workgroup_index() * 4 * THREADS + thread_index();
    uvec4 words[4], all_bits = uvec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        words[i] = QuadSource(at(args.source, first + i * THREADS, 16)).value;
        all_bits |= words[i];
    }
    // The memory holds no zeros, but the compiler cannot know that.
    if (TILE == 0 && all_bits != uvec4(0))
        return;
    [[unroll]] for (uint i = 0; i < 4; i++)
        store_words(args.target, first + i * THREADS, words[i]);
}
#endif
