// The Walsh-Hadamard transform. A workgroup holds TILE elements, of one row or several, in shared
// memory.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_hadamard_arguments) {
    pln_vk_array x, result;
    uint32_t elements, size;
    int32_t dtype; /* the result is rounded to this, and then to its own */
    float factor;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_hadamard_arguments);

shared float elements[TILE];

void main() {
    uint start = workgroup_index() * TILE, count = min(args.elements - start, TILE);
    pln_vk_array result = trait(OUTPUT_TRAIT, args.result);
    for (uint i = thread_index(); i < count; i += THREADS)
        elements[i] = load(trait(X_TRAIT, args.x), start + i);
    barrier();
    for (uint bit = 1; bit < trait(COLUMNS_TRAIT, args.size); bit *= 2) {
        for (uint pair = thread_index(); pair < count / 2; pair += THREADS) {
            uint low = pair + (pair & ~(bit - 1));
            float a = elements[low], b = elements[low + bit];
            elements[low] = a + b;
            elements[low + bit] = a - b;
        }
        barrier();
    }
    for (uint i = thread_index(); i < count; i += THREADS) {
        precise float x = elements[i] * args.factor;
        store_rounded(result, start + i, round_to(args.dtype, x));
    }
}
#endif
