// What all kinds of product share: finding a workgroup's part, and finishing its sums. The
// mode is the part's gate.

#include "backends/vulkan/linear/product_arguments.h"

ARGUMENTS(pln_vk_product_arguments);

uint part;
#define PART args.parts[part]
#define EPILOGUE PART.epilogue
#include "backends/vulkan/device/epilogue.glsl"
#include "backends/vulkan/device/weight.glsl"

// Sets `part`, and gives the tile's number within it.
uint find_part(uint column_tile) {
    part = 0;
    [[unroll]] for (uint i = 1; i < trait(RANK_TRAIT, args.part_count); i++) part +=
        column_tile >= args.parts[i].first_tile ? 1 : 0;
    return column_tile - PART.first_tile;
}

uint grouping() {
    return trait(Z_TRAIT, args.grouping);
}

bool is_gated() {
    return trait(MODE_TRAIT, PART.gate) != 0;
}

pln_vk_weight weight_of(bool is_up) {
    pln_vk_weight weight = PART.weight;
    if (is_up)
        weight = PART.up_weight;
    return trait(FORMAT_TRAIT, weight);
}

// With experts, a row is a choice.
vec4 with_bias(uint64_t bias, uint row, uint column, vec4 sums) {
    if (grouping() == PLN_VK_BY_BATCH || bias == 0)
        return sums;
    uint expert = load_integer(args.experts, row);
    if (expert >= args.expert_count)
        return sums;
    precise vec4 result =
        sums + load_quad(pln_vk_array(bias, PLN_VK_F32, 0), expert * PART.columns + column, 4);
    return result;
}

// A quad past the end of the part has the operands of its last, so that no load needs a branch.
vec4 result_quad(uint row, uint wanted, vec4 sums, vec4 up_sums) {
    uint column = min(wanted, PART.columns - 1 & ~3u);
    int dtype = trait(DTYPE_TRAIT, PART.dtype);
    sums = round_to(dtype, with_bias(PART.bias, row, column, sums));
    if (is_gated())
        sums = apply_step(trait(MODE_TRAIT, PART.gate), sums,
                          round_to(dtype, with_bias(PART.up_bias, row, column, up_sums)),
                          PART.gate_scalar);
    uint place[PLN_VK_MAX_RANK] = {row, column, 0, 0, 0, 0, 0, 0, 0};
    return apply_epilogue(sums, PART.columns - column, place, 2);
}

void store_result(uint row, uint column, vec4 quad) {
    if (column < PART.columns)
        store_quad(trait(OUTPUT_TRAIT, PART.result), row * PART.columns + column,
                   PART.columns - column, quad);
}

void finish_sums(uint row, uint column, vec4 sums, vec4 up_sums) {
    store_result(row, column, result_quad(row, column, sums, up_sums));
}
