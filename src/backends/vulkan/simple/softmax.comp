// A cluster takes a row in three passes: the largest score, the total, and the shares. Y is the
// mask.
#include "backends/vulkan/device/arguments.h"

PLN_VK_STRUCT(pln_vk_softmax_arguments) {
    pln_vk_array x, result;
    pln_vk_access mask;
    uint32_t sizes[PLN_VK_MAX_RANK];
    int32_t rank;
    uint32_t rows, columns;
    float scale;
    int32_t takes_log;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/cluster.glsl"

ARGUMENTS(pln_vk_softmax_arguments);

uint columns, start, mask_start;

vec4 scores_at(uint column) {
    uint count = columns - column, stride = args.mask.strides[args.rank - 1];
    pln_vk_array mask = pln_vk_array(args.mask.address, trait(Y_TRAIT, args.mask.form), 0);
    precise vec4 scores = load_quad(trait(X_TRAIT, args.x), start + column, count) * args.scale;
    if (mask.form != 0)
        scores += load_quad(mask, mask_start + column * stride, count, stride);
    return first_of(scores, count, -INFINITY);
}

void main() {
    columns = trait(COLUMNS_TRAIT, args.columns);
    uint cluster = row_cluster(columns), first = thread_index() % cluster * 4;
    uint row = workgroup_index() * (THREADS / cluster) + thread_index() / cluster;
    uint rest = min(row, args.rows - 1);
    start = rest * columns;
    mask_start = 0;
    for (int axis = args.rank - 2; axis >= 0; axis--)
        mask_start += split_off(rest, args.sizes[axis]) * args.mask.strides[axis];

    float largest = -INFINITY;
    for (uint column = first; column < columns; column += 4 * cluster)
        largest = max(largest, largest_of(scores_at(column)));
    largest = cluster_max(largest, cluster);
    largest = largest == -INFINITY ? 0 : largest;

    precise vec4 sums = vec4(0);
    for (uint column = first; column < columns; column += 4 * cluster)
        sums += exp(scores_at(column) - largest);
    float total = cluster_sum(sum_of(sums), cluster), factor = total == 0 ? 0 : 1 / total;

    bool takes_log = trait(MODE_TRAIT, args.takes_log) != 0;
    float log_total = total == 0 ? 0 : isnan(total) ? NAN : log(total);

    pln_vk_array result = trait(OUTPUT_TRAIT, args.result);
    for (uint column = first; column < columns && row < args.rows; column += 4 * cluster) {
        precise vec4 shifted = scores_at(column) - largest;
        precise vec4 shares = takes_log ? shifted - log_total : exp(shifted) * factor;
        store_quad(result, start + column, columns - column,
                   round_to(dtype_of(result.form), shares));
    }
}
#endif
