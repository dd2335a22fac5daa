// Bilinear resizing. A thread takes a quad of one pixel's channels. The weights are whole numbers
// until they are normalised, so they need no doubles.
#include "backends/vulkan/device/arguments.h"

PLN_VK_BEGIN_STRUCTS

/* Source j weighs max(0, reach - |j * source_step - i * result_step - shift|) in result i. */
PLN_VK_STRUCT(pln_vk_tent) {
    int64_t source_step, result_step, shift, reach;
    uint32_t sources, results;
};

PLN_VK_STRUCT(pln_vk_resize_arguments) {
    pln_vk_array x, result;
    pln_vk_tent down, across;
    uint32_t channels, unused;
};

PLN_VK_END_STRUCTS

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_resize_arguments);

// The sources that may weigh anything. Floats estimate them, with room for their error.
uvec2 sources_of(pln_vk_tent tent, uint index) {
    float step = float(tent.source_step), radius = float(tent.reach) / step;
    float centre = float(tent.result_step * int64_t(index) + tent.shift) / step;
    float slack = (abs(centre) + radius) * 1e-6;
    return uvec2(uint(max(ceil(centre - radius - slack), 0)),
                 min(uint(centre + radius + slack), tent.sources - 1));
}

float weight_of(pln_vk_tent tent, uint index, uint source) {
    int64_t distance =
        tent.source_step * int64_t(source) - tent.result_step * int64_t(index) - tent.shift;
    return max(float(tent.reach - abs(distance)), 0);
}

void main() {
    uint pixel = grid_thread(), channel = 4 * split_off(pixel, divide_up(args.channels, 4));
    uint y = pixel, x = split_off(y, args.across.results), count = args.channels - channel;
    if (y >= args.down.results)
        return;
    uvec2 rows = sources_of(args.down, y), columns = sources_of(args.across, x);
    precise vec4 sum = vec4(0);
    precise float total = 0;
    for (uint row = rows.x; row <= rows.y; row++) {
        float row_weight = weight_of(args.down, y, row);
        precise vec4 row_sum = vec4(0);
        precise float row_total = 0;
        for (uint column = columns.x; column <= columns.y && row_weight > 0; column++) {
            float weight = weight_of(args.across, x, column);
            uint index = (row * args.across.sources + column) * args.channels + channel;
            if (weight > 0)
                row_sum =
                    fma(vec4(weight), load_quad(trait(X_TRAIT, args.x), index, count), row_sum);
            row_total += weight;
        }
        sum = fma(vec4(row_weight), row_sum, sum);
        total = fma(row_weight, row_total, total);
    }
    pln_vk_array result = trait(OUTPUT_TRAIT, args.result);
    store_quad(result, pixel * args.channels + channel, count,
               round_to(dtype_of(result.form), sum / total));
}
#endif
