// One workgroup sorts the choices by expert, and cuts each expert's into tiles of TILE. Choices of
// no expert come last. The order within an expert varies from run to run, but no result depends on
// it.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/product_arguments.h"

ARGUMENTS(pln_vk_product_arguments);

shared uint places[PLN_VK_MAX_EXPERTS + 1];
shared uvec2 totals[THREADS]; // choices and tiles

uint expert_of(uint choice) {
    int expert = load_integer(args.experts, choice);
    bool is_sound = expert >= 0 && check_index(PLN_VK_FAULT_EXPERT, expert, args.expert_count);
    return is_sound ? expert : args.expert_count;
}

void main() {
    uint thread = thread_index(), per_thread = divide_up(args.expert_count + 1, THREADS);
    uint first = thread * per_thread, end = min(first + per_thread, args.expert_count + 1);
    for (uint expert = first; expert < end; expert++)
        places[expert] = 0;
    barrier();
    for (uint choice = thread; choice < args.rows; choice += THREADS)
        atomicAdd(places[expert_of(choice)], 1);
    barrier();

    uvec2 own = uvec2(0), before = uvec2(0);
    for (uint expert = first; expert < end; expert++)
        own += uvec2(places[expert], divide_up(places[expert], TILE));
    totals[thread] = own;
    barrier();
    uint used_tiles = 0;
    for (uint i = 0; i * per_thread <= args.expert_count; i++) {
        before += i < thread ? totals[i] : uvec2(0);
        used_tiles += totals[i].y;
    }
    for (uint expert = first; expert < end; expert++) {
        uint count = places[expert];
        for (uint done = 0; done < count; done += TILE)
            store_words(args.tiles, before.y++,
                        uvec4(expert, before.x + done, min(count - done, TILE), 0));
        places[expert] = before.x;
        before.x += count;
    }
    for (uint tile = used_tiles + thread; tile < args.row_tiles; tile += THREADS)
        store_words(args.tiles, tile, uvec4(0));
    barrier();
    for (uint choice = thread; choice < args.rows; choice += THREADS)
        store_word(args.order, atomicAdd(places[expert_of(choice)], 1), choice);
}
