// A residual add, a norm and an epilogue. A cluster takes a row, and reads a long one again from
// the caches once it has the statistics. X is x, Y the residual and Z their sum.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_norm_arguments) {
    pln_vk_array x, residual, sum, result;
    pln_vk_norm norm;
    pln_vk_epilogue epilogue;
    uint32_t rows, columns;
    int32_t dtype, unused;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_norm_arguments);
#define EPILOGUE args.epilogue
#include "backends/vulkan/device/epilogue.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/device/norm.glsl"

vec4 load_norm_input(uint index, uint count) {
    pln_vk_array residual = trait(Y_TRAIT, args.residual);
    precise vec4 x = load_quad(trait(X_TRAIT, args.x), index, count);
    if (residual.form != 0)
        x = round_to(trait(DTYPE_TRAIT, args.dtype), x + load_quad(residual, index, count));
    return x;
}

void main() {
    uint columns = trait(COLUMNS_TRAIT, args.columns), cluster = row_cluster(columns);
    uint row = workgroup_index() * (THREADS / cluster) + thread_index() / cluster;
    uint start = min(row, args.rows - 1) * columns;
    pln_vk_norm norm = trait(NORM_TRAIT, args.norm);
    vec2 statistics = norm_statistics(norm, start, columns);
    if (row >= args.rows)
        return;

    pln_vk_array sum = trait(Z_TRAIT, args.sum);
    for (uint block = 0; block < columns; block += 16 * cluster) {
        uint first = block + thread_index() % cluster * 4;
        mat4 inputs, results;
        [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
            uint column = norm_column(first + 4 * i * cluster, columns), count = columns - column;
            inputs[i] =
                columns <= 16 * cluster ? norm_inputs[i] : load_norm_input(start + column, count);
            results[i] = normalize_quad(norm, statistics, inputs[i], start, column, count);
        }
        [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
            uint column = first + 4 * i * cluster, count = columns - column;
            if (column >= columns)
                continue;
            finish_quad(trait(OUTPUT_TRAIT, args.result), columns, row, column, count,
                        round_to(trait(DTYPE_TRAIT, args.dtype), results[i]));
            if (sum.form != 0)
                store_quad(sum, start + column, count, inputs[i]);
        }
    }
}
#endif
