// Copies one region of each expert that assign_slots has listed, from host memory to its slot.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/fetch_arguments.h"

ARGUMENTS(pln_vk_fetch_arguments);

void main() {
    uint64_t bytes = 16ul * args.expert_units;
    for (uint i = 0, count = load_word(args.moves, 0); i < count; i++) {
        uint move = load_word(args.moves, 1 + i);
        uint64_t from = args.stack + move % PLN_MAX_SLOTS * bytes;
        uint64_t to = args.slots + move / PLN_MAX_SLOTS * bytes;
        for (uint unit = grid_thread(); unit < args.expert_units; unit += args.threads)
            store_words(to, unit, QuadSource(at(from, unit, 16)).value);
    }
}
