// Reads memory as fast as the device can, to measure that.
#version 460
#include "common.glsl"

ARGUMENTS(pln_vk_rows_arguments);

void main() {
    uvec4 all_bits = uvec4(0);
    [[unroll]] for (uint i = 0; i < 8; i++)
        all_bits |= QuadSource(at(args.source, (group_index() * 8 + i) * THREADS + thread_index(), 16)).value;
    // The memory holds no zeros, but the compiler cannot know that.
    if (all_bits == uvec4(0))
        store_words(args.target, 0, all_bits);
}
