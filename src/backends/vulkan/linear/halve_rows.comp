// Prepares x for product_matrices. A cluster takes a row, scales it by a power of two so that f16
// can hold it however large or small it is, and pads it with zeros.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/linear/product_arguments.h"

ARGUMENTS(pln_vk_product_arguments);

void main() {
    uint columns = trait(COLUMNS_TRAIT, args.columns), cluster = row_cluster(columns);
    uint rows = args.rows / args.choices_an_input, first = thread_index() % cluster * 4;
    uint row = workgroup_index() * (THREADS / cluster) + thread_index() / cluster;
    uint start = min(row, rows - 1) * columns;
    pln_vk_array x = trait(X_TRAIT, args.x);

    float largest = 0;
    for (uint column = first; column < columns; column += 4 * cluster)
        largest = max(largest, largest_of(abs(load_quad(x, start + column, columns - column))));
    uint exponent = clamp(floatBitsToUint(cluster_max(largest, cluster)) >> 23, 32, 254) - 14;
    if (row >= rows)
        return;
    if (first == 0)
        store_word(args.scales, row, exponent << 23);

    uint pitch = divide_up(columns, PLN_VK_MATRIX_DEPTH) * PLN_VK_MATRIX_DEPTH;
    pln_vk_array halves =
        pln_vk_array(at(args.halves, row, 2 * pitch), PLN_VK_WIDE + PLN_VK_F16, 0);
    for (uint column = first; column < pitch; column += 4 * cluster) {
        vec4 quad = column < columns ? load_quad(x, start + column, columns - column) : vec4(0);
        store_quad(halves, column, 4,
                   round_to(PLN_VK_F16, quad * uintBitsToFloat(254 - exponent << 23)));
    }
}
