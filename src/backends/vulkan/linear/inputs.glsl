// A product's x, with the norm that may come before it. Y is the dtype that the norm is cast to.

#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/device/norm.glsl"

// A quad as it was loaded. Fetching is apart from finishing so that loads can be started early.
struct Input {
    vec4 x;
    NormOperands operands;
    uint count; // of its elements that exist
};

vec4 load_norm_input(uint index, uint left) {
    return load_quad(trait(X_TRAIT, args.x), index, left);
}

vec2 input_statistics(uint start, uint columns) {
    pln_vk_norm norm = trait(NORM_TRAIT, args.norm);
    return norm.code != 0 ? norm_statistics(norm, start, columns) : vec2(0);
}

Input fetch_input(uint start, uint wanted, uint columns) {
    uint column = norm_column(wanted, columns), left = columns - column;
    return Input(load_norm_input(start + column, left),
                 load_norm_operands(trait(NORM_TRAIT, args.norm), start, column, left),
                 wanted >= columns  ? 0
                 : columns % 4 == 0 ? 4
                                    : left);
}

// Zeros past the end of the row.
vec4 finish_input(Input fetched, vec2 statistics) {
    pln_vk_norm norm = trait(NORM_TRAIT, args.norm);
    vec4 x = fetched.x;
    if (norm.code != 0) {
        x = apply_norm(norm, statistics, x, fetched.operands);
        x = round_to(dtype_of(trait(X_TRAIT, args.x.form)), x);
        x = round_to(trait(Y_TRAIT, args.input_dtype), x);
    }
    return first_of(x, fetched.count, 0);
}
