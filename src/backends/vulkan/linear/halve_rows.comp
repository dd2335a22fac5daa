// Writes x as halves.glsl lays it out, normalised first if there is a norm. A cluster takes a row.
// TILE is the binade of its largest element.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/product.glsl"
#include "backends/vulkan/linear/halves.glsl"
#include "backends/vulkan/linear/inputs.glsl"

uint columns, start;
vec2 statistics;

mat2x4 input_octet(uint octet) {
    mat2x4 elements;
    [[unroll]] for (uint i = 0; i < unrolled(2); i++) elements[i] =
        finish_input(fetch_input(start, 8 * octet + 4 * i, columns), statistics);
    return elements;
}

void main() {
    columns = trait(COLUMNS_TRAIT, args.columns);
    uint cluster = row_cluster(columns), lane = thread_index() % cluster;
    uint rows = args.rows / args.choices_an_input;
    uint row = workgroup_index() * (THREADS / cluster) + thread_index() / cluster;
    uint octets = divide_up(columns, PLN_VK_STEP_COLUMNS) * STEP_OCTETS;
    start = min(row, rows - 1) * columns;
    statistics = input_statistics(start, columns);

    float largest = 0;
    [[unroll]] for (uint first = 0; first < octets; first += cluster) {
        mat2x4 elements = input_octet(first + lane);
        largest = max(largest, largest_of(max(abs(elements[0]), abs(elements[1]))));
    }
    vec2 factors = row_factors(cluster_max(largest, cluster), TILE);
    if (row >= rows)
        return;
    if (lane == 0)
        store_word(args.scales, row, floatBitsToUint(factors.y));
    for (uint first = lane; first < octets; first += 2 * cluster) {
        uvec4 pairs[2];
        [[unroll]] for (uint i = 0; i < unrolled(2); i++) pairs[i] =
            to_pairs(input_octet(first + i * cluster) * factors.x);
        [[unroll]] for (uint i = 0; i < 2; i++) {
            if (first + i * cluster < octets)
                store_words(args.halves, row * octets + octet_place(first + i * cluster), pairs[i]);
        }
    }
}
