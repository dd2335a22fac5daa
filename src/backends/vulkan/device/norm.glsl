// Norms, for every kernel that has one. The including shader supplies the rows.

TRAIT(PLN_VK_NORM, NORM_TRAIT);

vec4 load_norm_input(uint index, uint count);

pln_vk_norm trait(int constant, pln_vk_norm given) {
    given.code = trait(constant, given.code);
    return given;
}

// The last four quads that the thread read, which are all of its part of a row of up to 4096.
mat4 norm_inputs;

// The column of a thread's quad; past the end of the row, that of the last.
uint norm_column(uint wanted, uint columns) {
    return min(wanted, (columns - 1) & ~3u);
}

// The mean of the row from element `start`, and the factor on its centred elements. The whole
// workgroup calls this together, and each row_cluster of it may have a row of its own.
vec2 norm_statistics(pln_vk_norm norm, uint start, uint columns) {
    uint cluster = row_cluster(columns), lane = thread_index() % cluster;
    float mean = 0;
    precise float total;
    [[unroll]] for (uint pass = 0; pass < unrolled(2); pass++) {
        if (pass == 0 && (norm.code & PLN_VK_CENTRES) == 0)
            continue;
        precise vec4 sums = vec4(0);
        [[unroll]] for (uint block = 0; block < divide_up(columns, 16 * cluster); block++) {
            [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
                uint wanted = 4 * ((4 * block + i) * cluster + lane),
                     column = norm_column(wanted, columns);
                norm_inputs[i] = load_norm_input(start + column, columns - column);
                precise vec4 x = norm_inputs[i] - mean;
                if (columns % (16 * cluster) != 0)
                    x = first_of(x, wanted < columns ? columns - column : 0, 0);
                sums = fma(x, pass == 0 ? vec4(1) : x, sums);
            }
        }
        total = cluster_sum(sum_of(sums), cluster);
        // The zero hides the divisor, since a driver may divide by a constant in another way.
        if ((norm.code & PLN_VK_AVERAGES) != 0)
            total /= float(columns + push.zero);
        mean = pass == 0 ? total : mean;
    }
    precise float factor = inversesqrt(total + norm.eps);
    return vec2(mean, factor);
}

pln_vk_array norm_operand(uint64_t address, int code, int number) {
    return pln_vk_array(address, code >> number * PLN_VK_FORM_BITS & 7, 0);
}

struct NormOperands {
    vec4 weight, bias, gate;
};

vec4 load_norm_operand(pln_vk_array array, uint index, uint count) {
    return array.form != 0 ? load_quad(array, index, count) : vec4(0);
}

// Of the quad at `column` of the row from `start`.
NormOperands load_norm_operands(pln_vk_norm norm, uint start, uint column, uint count) {
    return NormOperands(
        load_norm_operand(norm_operand(norm.weight, norm.code, 0), column, count),
        load_norm_operand(norm_operand(norm.bias, norm.code, 1), column, count),
        load_norm_operand(norm_operand(norm.gate, norm.code, 2), start + column, count));
}

// Not yet rounded.
vec4 apply_norm(pln_vk_norm norm, vec2 statistics, vec4 x, NormOperands operands) {
    precise vec4 y = ((norm.code & PLN_VK_CENTRES) != 0 ? x - statistics.x : x) * statistics.y;
    if (norm_operand(norm.weight, norm.code, 0).form != 0)
        y *= (norm.code & PLN_VK_ONE_PLUS_WEIGHT) != 0 ? operands.weight + 1 : operands.weight;
    if (norm_operand(norm.bias, norm.code, 1).form != 0)
        y += operands.bias;
    if (norm_operand(norm.gate, norm.code, 2).form != 0)
        y *= silu(operands.gate);
    return y;
}

vec4 normalize_quad(pln_vk_norm norm, vec2 statistics, vec4 x, uint start, uint column,
                    uint count) {
    return apply_norm(norm, statistics, x, load_norm_operands(norm, start, column, count));
}
