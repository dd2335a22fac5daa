// A thread decodes eight columns of one row of a packed table. Of a plain one it takes four quads,
// spread along the row, so that its loads overlap and its neighbours' join up.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_embed_arguments) {
    pln_vk_weight table;
    uint64_t ids;
    pln_vk_array result;
    pln_vk_epilogue epilogue;
    uint32_t rows, columns, table_rows, unused;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_embed_arguments);
#define EPILOGUE args.epilogue
#include "backends/vulkan/device/epilogue.glsl"
#include "backends/vulkan/device/weight.glsl"

vec4 add_exactly(vec4 a, vec4 b, out vec4 error) {
    precise vec4 sum = a + b, b_taken = sum - a, left = (a - (sum - b_taken)) + (b - b_taken);
    error = left;
    return sum;
}

// Decoding is defined to the bit as a fused multiply-add, but Vulkan's fma may round twice. Half
// the scale times a code is exact, and three floats can be summed with one rounding if the small
// parts are first rounded to odd.
vec4 scale_and_bias(vec4 codes, vec2 factors) {
    float high = uintBitsToFloat(floatBitsToUint(factors.x) & 0xfffff000u);
    precise vec4 large = codes * high, small = codes * (factors.x - high);
    vec4 product_error, sum_error, lost;
    vec4 sum = add_exactly(factors.yyyy, add_exactly(large, small, product_error), sum_error);
    ivec4 rest = floatBitsToInt(add_exactly(sum_error, product_error, lost));
    rest = mix(rest, rest + ((rest ^ floatBitsToInt(lost)) >> 31) | 1, notEqual(lost, vec4(0)));
    precise vec4 result = sum + intBitsToFloat(rest);
    return mix(result, fma(codes, factors.xxxx, factors.yyyy), isnan(result));
}

void copy_quads(pln_vk_weight table) {
    uint cluster = divide_up(args.columns, 16), row = grid_thread(),
         first = split_off(row, cluster);
    if (row >= args.rows)
        return;
    int id = load_integer(args.ids, row);
    pln_vk_array source = pln_vk_array(table.codes, table.format >> PLN_VK_ELEMENT_SHIFT, 0);
    mat4 quads = mat4(0);
    if (check_index(PLN_VK_FAULT_EMBED_ID, id, args.table_rows)) {
        [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
            // Past the end it repeats the last quad, which keeps branches from between the loads.
            uint column = 4 * min(first + i * cluster, (args.columns - 1) / 4);
            quads[i] = load_quad(source, uint(id) * args.columns + column, args.columns - column);
        }
    }
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        uint column = 4 * (first + i * cluster);
        if (column < args.columns)
            finish_quad(trait(OUTPUT_TRAIT, args.result), args.columns, row, column,
                        args.columns - column, quads[i]);
    }
}

void decode_columns(pln_vk_weight table) {
    uint row = grid_thread(), octet = split_off(row, divide_up(args.columns, 8));
    if (row >= args.rows)
        return;
    int id = load_integer(args.ids, row);
    mat2x4 elements = mat2x4(0);
    if (check_index(PLN_VK_FAULT_EMBED_ID, id, args.table_rows)) {
        Chunk chunk = fetch_chunk(table, args.columns, row_at(id), octet / 4);
        elements = decode_octet(table, chunk, octet % 4);
        if (is_quantized(table)) {
            vec2 factors = decode_factors(table, chunk, row_at(id), octet % 4);
            elements[0] = scale_and_bias(elements[0], factors);
            elements[1] = scale_and_bias(elements[1], factors);
        }
    }
    [[unroll]] for (uint i = 0; i < unrolled(2); i++) {
        uint column = 8 * octet + 4 * i;
        if (column < args.columns)
            finish_quad(trait(OUTPUT_TRAIT, args.result), args.columns, row, column,
                        args.columns - column, elements[i]);
    }
}

void main() {
    pln_vk_weight table = trait(FORMAT_TRAIT, args.table);
    if (kind_of(table) == PLN_VK_UNPACKED)
        copy_quads(table);
    else
        decode_columns(table);
}
#endif
