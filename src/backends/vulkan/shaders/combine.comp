// The weighted sum of a row's choices. A thread takes a quad.
#version 460
#include "common.glsl"

ARGUMENTS(pln_vk_combine_arguments);
#define EPILOGUE args.epilogue
#include "epilogue.glsl"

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
