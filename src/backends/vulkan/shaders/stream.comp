// Reads memory, or with TILE set copies it, as fast as the device can: to measure that.
#version 460
#include "common.glsl"

ARGUMENTS(pln_vk_rows_arguments);

void main() {
    uint first = group_index() * 4 * THREADS + thread_index();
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
