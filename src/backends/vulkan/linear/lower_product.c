/* Linears, matmuls and expert linears. Three shaders serve them all, with the same arguments. */
#include <string.h>

#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/linear/product_arguments.h"

_Static_assert(sizeof(pln_vk_product_arguments) <= PLN_VK_ARGUMENT_BYTES,
               "the largest arguments fit");

/* Each workgroup of a decode product repeats the norm, which pays only for a few rows. */
enum { MAX_NORM_ROWS = 2 };

enum { DECODE_ROW_BYTES = 10240, LARGE_TILE_BYTES = 36864, SHORT_ROW = 1024 };

static bool is_decode(const pln_kernel *kernel) {
    return kernel->phase == PLN_DECODE && kernel->main.op != PLN_OP_MATMUL;
}

const char *pln_vk_refuses_product(const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    if (product->norm.op != PLN_OP_NONE && !is_decode(kernel))
        return "a norm is a prologue only at decode";
    if (product->norm.op != PLN_OP_NONE && pln_shape_rows(&product->x->shape) > MAX_NORM_ROWS)
        return "with this many rows a norm is faster alone";
    if (kernel->kind != PLN_KERNEL_EXPERTS)
        return NULL;
    if (kernel->experts.shares || kernel->experts.logits)
        return "on Vulkan, routing and combining are kernels of their own";
    if (product->parts[0].weight->shape.dims[0] > PLN_VK_MAX_EXPERTS)
        return "there are more than 4095 experts";
    return NULL;
}

/* A matmul's b is a weight whose rows are its columns. */
static pln_vk_weight weight_of(const pln_kernel *kernel, const pln_buffer *buffer) {
    pln_vk_weight weight = pln_vk_weight_of(buffer);
    if (!buffer || kernel->main.op != PLN_OP_MATMUL)
        return weight;
    const pln_shape *shape = &buffer->shape;
    weight.format &= ~(PLN_VK_WIDE << PLN_VK_ELEMENT_SHIFT);
    weight.column_stride = weight.row_stride;
    weight.row_stride = 1;
    if (shape->rank > 2)
        weight.batch_stride = (uint32_t)pln_shape_span(shape, shape->rank - 2, shape->rank);
    return weight;
}

static pln_vk_part part_of(pln_vk_dispatch *d, const pln_kernel *kernel, const pln_part *given) {
    pln_vk_part part = {
        .weight = weight_of(kernel, given->weight),
        .up_weight = weight_of(kernel, given->up_weight),
        .result = pln_vk_fixed(d, PLN_VK_OUTPUT, pln_vk_array_of(given->output, given->columns)),
        .epilogue = pln_vk_epilogue_of(d, &given->epilogue, 2, given->columns),
        .bias = pln_vk_address(given->bias),
        .up_bias = pln_vk_address(given->up_bias),
        .gate_scalar = given->gate_scalar,
        .first_row = (uint32_t)given->first_column,
        .columns = (uint32_t)given->columns,
        .dtype = given->dtype,
        .gate = given->gate != PLN_OP_NONE ? pln_vk_step_code(given->gate, given->dtype) : 0,
    };
    part.is_aligned = given->first_column % PLN_VK_PANEL_ROWS == 0 &&
                      given->weight->dtype == PLN_PACKED &&
                      (!part.gate || given->up_weight->dtype == PLN_PACKED);
    if (is_decode(kernel))
        pln_vk_fix(d, PLN_VK_OPTION, part.is_aligned);
    pln_vk_fix(d, PLN_VK_FORMAT, part.weight.format);
    if (part.gate)
        pln_vk_fix(d, PLN_VK_FORMAT, part.up_weight.format);
    pln_vk_fix(d, PLN_VK_DTYPE, part.dtype);
    pln_vk_fix(d, PLN_VK_MODE, part.gate);
    return part;
}

/* Parts with the same traits share a dispatch. The others run beside it, with no barrier. */
static void emit_parts(pln_vk_recorder *r, const pln_vk_dispatch *common,
                       pln_vk_product_arguments *a) {
    const pln_product_kernel *product = &r->kernel->product;
    pln_vk_dispatch dispatches[PLN_MAX_PARTS];
    pln_vk_part parts[PLN_MAX_PARTS];
    bool is_done[PLN_MAX_PARTS] = {0};
    for (int i = 0; i < product->part_count; i++) {
        dispatches[i] = *common;
        parts[i] = part_of(&dispatches[i], r->kernel, &product->parts[i]);
    }
    for (int first = 0; first < product->part_count; first++) {
        pln_vk_dispatch *d = &dispatches[first];
        uint32_t tiles = a->part_count = 0;
        for (int i = first; i < product->part_count; i++) {
            if (is_done[i] || memcmp(dispatches[i].traits, d->traits, sizeof d->traits) != 0)
                continue;
            int width = is_decode(r->kernel) ? PLN_VK_PANEL_ROWS
                                             : PLN_VK_PRODUCT_COLUMNS >> (parts[i].gate != 0);
            parts[i].first_tile = tiles;
            tiles += (uint32_t)pln_ceil_div(parts[i].columns, width);
            a->parts[a->part_count++] = parts[i];
            is_done[i] = true;
        }
        d->workgroups = (int64_t)tiles * a->row_tiles;
        pln_vk_fix(d, PLN_VK_RANK, a->part_count);
        if (tiles > 0)
            pln_vk_emit(r, d, a,
                        offsetof(pln_vk_product_arguments, parts) + a->part_count * sizeof *parts);
    }
}

/* The threads follow from the weight alone, since they fix the order of the sums. */
static void shape_decode(const pln_vk_recorder *r, pln_vk_dispatch *d,
                         pln_vk_product_arguments *a) {
    d->shader = "decode_product";
    d->threads = a->columns <= SHORT_ROW ? PLN_VK_WORKGROUP_THREADS / 2 : PLN_VK_WORKGROUP_THREADS;
    bool holds_four =
        r->vk->can.properties.limits.maxComputeSharedMemorySize >= 4 * DECODE_ROW_BYTES + 4096;
    d->tile = !r->specializes                   ? 2
              : a->expert_count || a->rows == 1 ? 1
              : a->rows > 2 && holds_four       ? 4
                                                : 2;
    a->row_tiles = a->expert_count ? a->rows : (uint32_t)pln_ceil_div(a->rows, d->tile);
    d->workgroup_cost = (int64_t)d->tile * PLN_VK_PANEL_ROWS * a->columns;
    pln_vk_fix(d, PLN_VK_Y, a->input_dtype);
    pln_vk_fix(d, PLN_VK_Z, a->expert_count > 0);
}

static void halve_rows(pln_vk_recorder *r, const pln_vk_dispatch *product,
                       pln_vk_product_arguments *a) {
    int64_t rows = a->rows / a->choices_an_input;
    int64_t pitch = pln_ceil_div(a->columns, PLN_VK_MATRIX_DEPTH) * PLN_VK_MATRIX_DEPTH;
    a->halves = pln_vk_take_scratch(r, (size_t)(rows * pitch) * sizeof(uint16_t));
    a->scales = pln_vk_take_scratch(r, (size_t)rows * sizeof(float));
    pln_vk_dispatch d = *product;
    d.shader = "halve_rows";
    d.workgroups = pln_vk_cluster_workgroups(rows, a->columns);
    pln_vk_emit(r, &d, a, offsetof(pln_vk_product_arguments, parts));
}

/* Each expert, and the choices of none, may leave one tile part empty. */
static void sort_choices(pln_vk_recorder *r, uint32_t tile, pln_vk_product_arguments *a) {
    uint32_t partial = a->expert_count < a->rows ? a->expert_count + 1 : a->rows;
    a->row_tiles = partial + (a->rows - partial) / tile;
    a->order = pln_vk_take_scratch(r, a->rows * sizeof(uint32_t));
    a->tiles = pln_vk_take_scratch(r, (size_t)a->row_tiles * 4 * sizeof(uint32_t));
    pln_vk_dispatch d = {.shader = "sort_choices", .tile = tile, .workgroups = 1};
    pln_vk_emit(r, &d, a, offsetof(pln_vk_product_arguments, parts));
}

static void shape_prefill(pln_vk_recorder *r, pln_vk_dispatch *d, pln_vk_product_arguments *a) {
    const pln_vk_abilities *can = &r->vk->can;
    bool has_matrices =
        can->matrix[0] && r->kernel->precision == PLN_FAST && r->kernel->main.op != PLN_OP_MATMUL;
    uint32_t tile = PLN_VK_PRODUCT_ROWS;
    if (has_matrices) {
        halve_rows(r, d, a);
        if (a->rows / (a->expert_count ? a->expert_count : 1) > tile &&
            can->properties.limits.maxComputeSharedMemorySize >= LARGE_TILE_BYTES)
            tile *= 2;
    }
    d->shader = has_matrices ? "product_matrices" : "tiled_product";
    d->threads = has_matrices ? PLN_VK_WORKGROUP_THREADS : PLN_VK_PRODUCT_COLUMNS;
    d->tile = tile;
    d->workgroup_cost =
        pln_vk_work_of((int64_t)tile * PLN_VK_PRODUCT_COLUMNS * a->columns, has_matrices);
    a->row_tiles = a->rows / a->batch_rows * (uint32_t)pln_ceil_div(a->batch_rows, tile);
    if (a->expert_count)
        sort_choices(r, tile, a);
    if (has_matrices || a->expert_count)
        pln_vk_then(r);
}

void pln_vk_lower_product(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    const pln_shape *x = &product->x->shape, *weight = &product->parts[0].weight->shape;
    pln_vk_dispatch d = {0};
    pln_vk_product_arguments a = {
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_rows_of(product->x)),
        .norm = pln_vk_norm_of(&d, &product->norm),
        .rows = (uint32_t)pln_shape_rows(x),
        .columns = (uint32_t)pln_shape_columns(x),
        .choices_an_input = 1,
        .input_dtype = product->input_dtype,
    };
    if (kernel->kind == PLN_KERNEL_EXPERTS) {
        uint32_t choices = (uint32_t)pln_shape_elements(&kernel->experts.experts->shape);
        a.experts = kernel->experts.experts->address;
        a.expert_count = (uint32_t)weight->dims[0];
        a.choices_an_input = choices / a.rows;
        a.rows = choices;
    }
    bool has_batches = kernel->main.op == PLN_OP_MATMUL && weight->rank > 2;
    a.batch_rows = has_batches ? (uint32_t)x->dims[x->rank - 2] : a.rows;
    pln_vk_fix(&d, PLN_VK_COLUMNS, a.columns);
    if (is_decode(kernel))
        shape_decode(r, &d, &a);
    else
        shape_prefill(r, &d, &a);
    emit_parts(r, &d, &a);
}
