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
    for (int pass = (norm.code & PLN_VK_CENTRES) != 0 ? 0 : 1; pass < 2; pass++) {
        precise vec4 sums = vec4(0);
        for (uint first = 0; first < columns; first += 16 * cluster) {
            [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
                uint wanted = first + 4 * (i * cluster + lane),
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
    return pln_vk_array(address, bitfieldExtract(code, number * PLN_VK_FORM_BITS, 8) & 7, 0);
}

// The quad at `column` of the row from `start`, not yet rounded.
vec4 normalize_quad(pln_vk_norm norm, vec2 statistics, vec4 x, uint start, uint column,
                    uint count) {
    pln_vk_array weight = norm_operand(norm.weight, norm.code, 0);
    pln_vk_array bias = norm_operand(norm.bias, norm.code, 1);
    pln_vk_array gate = norm_operand(norm.gate, norm.code, 2);
    precise vec4 y = ((norm.code & PLN_VK_CENTRES) != 0 ? x - statistics.x : x) * statistics.y;
    if (weight.form != 0) {
        vec4 factors = load_quad(weight, column, count);
        y *= (norm.code & PLN_VK_ONE_PLUS_WEIGHT) != 0 ? factors + 1 : factors;
    }
    if (bias.form != 0)
        y += load_quad(bias, column, count);
    if (gate.form != 0)
        y *= silu(load_quad(gate, start + column, count));
    return y;
}
