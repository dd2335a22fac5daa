// Elementwise ops and strided copies. A thread makes four quads, so that its loads overlap: a
// workgroup's width apart or, in a transpose, as a block of 4 by 4 that it turns in registers.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_map_arguments) {
    pln_vk_access source;
    pln_vk_array result;
    pln_vk_epilogue epilogue;
    uint32_t sizes[PLN_VK_MAX_RANK];
    uint32_t units[PLN_VK_MAX_RANK]; /* along each axis: elements, quads or tiles */
    uint32_t unit_count;
    int32_t rank;
    int32_t turned_axis; /* in a transpose, the one along which the source is contiguous */
    int32_t unused;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_map_arguments);
#define EPILOGUE args.epilogue
#include "backends/vulkan/device/epilogue.glsl"

int rank;
uint place[PLN_VK_MAX_RANK];

void find_place(uint unit) {
    [[unroll]] for (int axis = rank - 1; axis > 0; axis--)
        place[axis] = split_off(unit, args.units[axis]);
    place[0] = unit;
}

vec4 load_source(uint count, uint stride) {
    uint index = 0;
    [[unroll]] for (int axis = 0; axis < rank; axis++)
        index += place[axis] * args.source.strides[axis];
    pln_vk_array source = pln_vk_array(args.source.address, trait(X_TRAIT, args.source.form), 0);
    return load_quad(source, index, count, stride);
}

uint result_index() {
    uint index = place[0];
    [[unroll]] for (int axis = 1; axis < rank; axis++)
        index = index * args.sizes[axis] + place[axis];
    return index;
}

uint columns_left() {
    return args.sizes[rank - 1] - place[rank - 1];
}

void map_quads() {
    mat4 quads;
    uvec4 indices, counts;
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        // A thread past the end repeats the last quad, which keeps branches from between the loads.
        uint unit = (workgroup_index() * 4 + i) * THREADS + thread_index();
        find_place(min(unit, args.unit_count - 1));
        place[rank - 1] *= 4;
        indices[i] = result_index();
        counts[i] = unit < args.unit_count ? columns_left() : 0;
        vec4 source = load_source(columns_left(), args.source.strides[rank - 1]);
        quads[i] = apply_epilogue(source, columns_left(), place, rank);
    }
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (counts[i] > 0)
            store_quad(trait(OUTPUT_TRAIT, args.result), indices[i], counts[i], quads[i]);
    }
}

// A workgroup takes a tile of 64 by 64, in which 32 neighbouring threads take 16 by 32.
void map_turned(int turned) {
    uint thread = thread_index();
    find_place(workgroup_index());
    uint first_row = place[turned] * 64 + (thread / 8 % 4 + thread / 64 * 4) * 4;
    uint first_column = place[rank - 1] * 64 + (thread % 8 + thread / 32 % 2 * 8) * 4;
    if (first_row >= args.sizes[turned] || first_column >= args.sizes[rank - 1])
        return;
    uint rows = args.sizes[turned] - first_row, columns = args.sizes[rank - 1] - first_column;
    mat4 block;
    place[turned] = first_row;
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        place[rank - 1] = first_column + min(i, columns - 1);
        block[i] = load_source(rows, 1);
    }
    block = transpose(block);
    place[rank - 1] = first_column;
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        place[turned] = first_row + i;
        if (i < rows)
            store_quad(trait(OUTPUT_TRAIT, args.result), result_index(), columns,
                       apply_epilogue(block[i], columns, place, rank));
    }
}

// TILE is 1 for a transpose, and the mode is its turned axis.
void main() {
    rank = trait(RANK_TRAIT, args.rank);
    if (TILE == 1)
        map_turned(trait(MODE_TRAIT, args.turned_axis));
    else
        map_quads();
}
#endif
