// Asks which of a matrix's elements each thread holds, which Vulkan leaves to the device. One
// subgroup of 32 loads matrices of 16 by 16 whose elements are their own numbers, and reports them.
//
// On NVIDIA's units they are the fragments of mma.sync. Thread t has rows t / 4 and t / 4 + 8 of a
// left matrix or a sum, and in each the pairs of columns t % 4 and t % 4 + 4. It has the same of a
// right matrix's transpose, and of a narrow one just the upper row.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_fragments_arguments) {
    uint64_t numbers; /* [left, right, sum][thread][element] */
};

#ifdef VULKAN // fragments.c includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/matrices.glsl"

ARGUMENTS(pln_vk_fragments_arguments);

shared uvec4 halves[32], floats[64];

void main() {
    uint thread = thread_index();
    mat2x4 numbers = mat2x4(8 * thread + vec4(0, 1, 2, 3), 8 * thread + vec4(4, 5, 6, 7));
    halves[thread] = to_halves(numbers);
    floats[2 * thread] = floatBitsToUint(numbers[0]);
    floats[2 * thread + 1] = floatBitsToUint(numbers[1]);
    barrier();
    LeftMatrix left;
    RightMatrix right;
    SumMatrix sum;
    coopMatLoad(left, halves, 0, 2, BY_ROWS);
    coopMatLoad(right, halves, 0, 2, BY_COLUMNS);
    coopMatLoad(sum, floats, 0, 4, BY_ROWS);
    [[unroll]] for (uint i = 0; i < 8; i++) {
        store_word(args.numbers, 8 * thread + i, uint(left[i]));
        store_word(args.numbers, 256 + 8 * thread + i, uint(right[i % (N / 2)]));
        store_word(args.numbers, 512 + 8 * thread + i, uint(sum[i % (N / 2)]));
    }
}
#endif
