/* The kernels that make one pass over their elements: maps, norms, embed and combine. */
#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/simple/combine.comp"
#include "backends/vulkan/simple/embed.comp"
#include "backends/vulkan/simple/map.comp"
#include "backends/vulkan/simple/norm.comp"

enum { TURNED_TILE = 64, QUADS_A_THREAD = 4 };

/* The axis along which the source is contiguous, if that is not the last and is worth a tile. */
static int find_turned_axis(const pln_map_kernel *map) {
    int last = map->rank - 1;
    for (int axis = 0; axis < last && map->source.strides[last] > 1; axis++) {
        if (map->source.strides[axis] == 1 && map->space[axis] >= 8 && map->space[last] >= 8)
            return axis;
    }
    return -1;
}

void pln_vk_lower_map(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_map_kernel *map = &kernel->map;
    int last = map->rank - 1, turned = find_turned_axis(map),
        quad_axis = turned >= 0 ? turned : last;
    pln_vk_dispatch d = {.shader = "map", .tile = turned >= 0};
    pln_vk_map_arguments a = {
        .source = pln_vk_access_of(&map->source, map->rank, quad_axis, map->space[quad_axis]),
        .result = pln_vk_array_of(map->output, map->space[last]),
        .epilogue = pln_vk_epilogue_of(&d, &map->epilogue, map->rank, map->space[last]),
        .unit_count = 1,
        .rank = map->rank,
        .turned_axis = quad_axis,
    };
    if (map->epilogue.count == 0) {
        a.source.form = pln_vk_raw_form(a.source.form);
        a.result.form = pln_vk_raw_form(a.result.form);
    }
    for (int axis = 0; axis < map->rank; axis++) {
        int unit = axis != last && axis != turned ? 1 : turned >= 0 ? TURNED_TILE : 4;
        a.sizes[axis] = (uint32_t)map->space[axis];
        a.units[axis] = (uint32_t)pln_ceil_div(map->space[axis], unit);
        a.unit_count *= a.units[axis];
    }
    d.workgroups = turned >= 0 ? a.unit_count
                               : pln_vk_workgroups_for(pln_ceil_div(a.unit_count, QUADS_A_THREAD));
    pln_vk_fix(&d, PLN_VK_X, a.source.form);
    pln_vk_fix(&d, PLN_VK_OUTPUT, a.result.form);
    pln_vk_fix(&d, PLN_VK_RANK, a.rank);
    pln_vk_fix(&d, PLN_VK_MODE, a.turned_axis);
    pln_vk_emit(r, &d, &a, sizeof a);
}

void pln_vk_lower_norm(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_norm_kernel *norm = &kernel->norm;
    int64_t rows = pln_shape_rows(&norm->x->shape), columns = pln_shape_columns(&norm->x->shape);
    pln_vk_dispatch d = {.shader = "norm", .workgroups = pln_vk_cluster_workgroups(rows, columns)};
    pln_vk_norm_arguments a = {
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_array_of(norm->x, columns)),
        .residual = pln_vk_fixed(&d, PLN_VK_Y, pln_vk_array_of(norm->residual, columns)),
        .sum = pln_vk_fixed(&d, PLN_VK_Z, pln_vk_array_of(norm->sum, columns)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_array_of(norm->output, columns)),
        .norm = pln_vk_norm_of(&d, &norm->norm),
        .epilogue = pln_vk_epilogue_of(&d, &norm->epilogue, 2, columns),
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .dtype = norm->input_dtype,
    };
    pln_vk_fix(&d, PLN_VK_COLUMNS, columns);
    pln_vk_fix(&d, PLN_VK_DTYPE, a.dtype);
    pln_vk_emit(r, &d, &a, sizeof a);
}

void pln_vk_lower_embed(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_embed_kernel *embed = &kernel->embed;
    int64_t rows = pln_shape_elements(&embed->ids->shape),
            columns = pln_shape_columns(&embed->table->shape);
    int64_t cluster =
        pln_ceil_div(columns, embed->table->dtype == PLN_PACKED ? 8 : 4 * QUADS_A_THREAD);
    pln_vk_dispatch d = {.shader = "embed", .workgroups = pln_vk_workgroups_for(rows * cluster)};
    pln_vk_embed_arguments a = {
        .table = pln_vk_weight_of(embed->table),
        .ids = embed->ids->address,
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_array_of(embed->output, columns)),
        .epilogue = pln_vk_epilogue_of(&d, &embed->epilogue, 2, columns),
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .table_rows = (uint32_t)pln_shape_rows(&embed->table->shape),
    };
    pln_vk_fix(&d, PLN_VK_FORMAT, a.table.format);
    pln_vk_emit(r, &d, &a, sizeof a);
}

void pln_vk_lower_combine(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_combine_kernel *combine = &kernel->combine;
    const int64_t *sizes = combine->x->shape.dims;
    pln_vk_dispatch d = {.shader = "combine",
                         .workgroups = pln_vk_workgroups_for(sizes[0] * pln_ceil_div(sizes[2], 4))};
    pln_vk_combine_arguments a = {
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_rows_of(combine->x)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_array_of(combine->output, sizes[2])),
        .shares = combine->shares->address,
        .epilogue = pln_vk_epilogue_of(&d, &combine->epilogue, 2, sizes[2]),
        .rows = (uint32_t)sizes[0],
        .choices = (uint32_t)sizes[1],
        .columns = (uint32_t)sizes[2],
    };
    pln_vk_fix(&d, PLN_VK_RANK, a.choices);
    pln_vk_emit(r, &d, &a, sizeof a);
}
