// The weighted sum of a row's choices. A thread takes a quad.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_combine_arguments) {
    pln_vk_array x, result;
    uint64_t shares;
    pln_vk_epilogue epilogue;
    uint32_t rows, choices, columns, unused;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_combine_arguments);
#define EPILOGUE args.epilogue
#include "backends/vulkan/device/epilogue.glsl"

void main() {
    uint row = grid_thread(), column = 4 * split_off(row, divide_up(args.columns, 4));
    if (row >= args.rows)
        return;
    pln_vk_array x = trait(X_TRAIT, args.x);
    uint choices = trait(RANK_TRAIT, args.choices), count = args.columns - column;
    precise vec4 sum = vec4(0);
    for (uint i = 0; i < choices; i++) {
        uint choice = row * choices + i;
        sum = fma(vec4(load_float(args.shares, choice)),
                  load_quad(x, choice * args.columns + column, count), sum);
    }
    finish_quad(trait(OUTPUT_TRAIT, args.result), args.columns, row, column, count,
                round_to(dtype_of(x.form), sum));
}
#endif
