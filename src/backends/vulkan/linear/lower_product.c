/* Linears, matmuls and expert linears. Their shaders all take the same arguments. */
#include <string.h>

#include "backends/vulkan/linear/shapes.h"

_Static_assert(sizeof(pln_vk_product_arguments) <= PLN_VK_ARGUMENT_BYTES,
               "the largest arguments fit");

/* Each workgroup of decode_product repeats the norm, which pays only for a few rows. */
enum { MAX_NORM_ROWS = 2 };

static const char *refuses_part(const pln_vk_abilities *can, const pln_kernel *kernel,
                                const pln_part *part) {
    const pln_product_kernel *product = &kernel->product;
    pln_vk_product_kind kind = pln_vk_kind_of(can, kernel, part);
    pln_part up = {.weight = part->up_weight};
    if (up.weight && pln_vk_kind_of(can, kernel, &up) != kind)
        return "the two weights' encodings have different shaders";
    if (product->norm.op == PLN_OP_NONE || pln_vk_takes_halves(kind))
        return NULL;
    if (kind != PLN_VK_F32_DECODE)
        return "in f32, a norm is a prologue only at decode";
    return pln_shape_rows(&product->x->shape) > MAX_NORM_ROWS
               ? "with this many rows a norm is faster alone"
               : NULL;
}

const char *pln_vk_refuses_product(const pln_vk_abilities *can, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    for (int i = 0; i < product->part_count; i++) {
        const char *reason = refuses_part(can, kernel, &product->parts[i]);
        if (reason)
            return reason;
    }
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
    pln_vk_fix(d, PLN_VK_FORMAT, part.weight.format);
    if (part.gate)
        pln_vk_fix(d, PLN_VK_FORMAT, part.up_weight.format);
    pln_vk_fix(d, PLN_VK_DTYPE, part.dtype);
    pln_vk_fix(d, PLN_VK_MODE, part.gate);
    return part;
}

/* Each expert, and the choices of none, may leave one tile part empty. */
static void sort_choices(pln_vk_recorder *r, uint32_t tile, pln_vk_product_arguments *a) {
    uint32_t partial = a->choosable < a->rows ? a->choosable + 1 : a->rows;
    a->row_tiles = partial + (a->rows - partial) / tile;
    a->order = pln_vk_take_scratch(r, a->rows * sizeof(uint32_t));
    a->tiles = pln_vk_take_scratch(r, (size_t)a->row_tiles * 4 * sizeof(uint32_t));
    pln_vk_dispatch d = {.shader = "sort_choices", .tile = tile, .workgroups = 1};
    pln_vk_emit(r, &d, a, offsetof(pln_vk_product_arguments, parts));
}

static void halve_rows(pln_vk_recorder *r, const pln_vk_dispatch *common,
                       pln_vk_product_arguments *a) {
    int64_t rows = a->rows / a->choices_an_input;
    size_t row_bytes = sizeof(uint16_t) * pln_round_up(a->columns, PLN_VK_STEP_COLUMNS);
    a->halves = pln_vk_take_scratch(r, (size_t)rows * row_bytes);
    a->scales = pln_vk_take_scratch(r, (size_t)rows * sizeof(float));
    pln_vk_dispatch d = *common;
    d.shader = "halve_rows";
    d.tile = r->vk->can.matrix[0] ? PLN_VK_MATRIX_BINADE : PLN_VK_TILED_BINADE;
    d.workgroups = pln_vk_cluster_workgroups(rows, a->columns);
    pln_vk_emit(r, &d, a, offsetof(pln_vk_product_arguments, parts));
}

/* Parts with the same traits share a dispatch. The others run beside it, with no barrier. Each
 * workgroup takes `weight_rows`. */
static void emit_parts(pln_vk_recorder *r, pln_vk_product_kind kind, const pln_vk_dispatch *common,
                       uint32_t weight_rows, pln_vk_product_arguments *a) {
    const pln_product_kernel *product = &r->kernel->product;
    pln_vk_dispatch dispatches[PLN_MAX_PARTS];
    pln_vk_part parts[PLN_MAX_PARTS];
    bool is_done[PLN_MAX_PARTS];
    for (int i = 0; i < product->part_count; i++) {
        is_done[i] = pln_vk_kind_of(&r->vk->can, r->kernel, &product->parts[i]) != kind;
        dispatches[i] = *common;
        parts[i] = part_of(&dispatches[i], r->kernel, &product->parts[i]);
        pln_vk_fix(&dispatches[i], PLN_VK_OPTION, parts[i].is_aligned);
    }
    for (int first = 0; first < product->part_count; first++) {
        pln_vk_dispatch *d = &dispatches[first];
        uint32_t tiles = a->part_count = 0;
        for (int i = first; i < product->part_count; i++) {
            if (is_done[i] || memcmp(dispatches[i].traits, d->traits, sizeof d->traits) != 0)
                continue;
            /* decode_product takes a panel of each of a gate's weights in turn. */
            uint32_t width = weight_rows >> (parts[i].gate != 0 && kind != PLN_VK_F32_DECODE);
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

/* The parts that are of this kind, after whatever they need first. */
static void emit_kind(pln_vk_recorder *r, pln_vk_product_kind kind, const pln_vk_dispatch *common,
                      pln_vk_product_arguments *a) {
    pln_vk_dispatch d = *common;
    uint32_t weight_rows = pln_vk_shape_product(r, kind, &d, a);
    bool halves_first = pln_vk_takes_halves(kind) && d.depth == 0 && a->scales == 0;
    if (halves_first)
        halve_rows(r, common, a);
    if (a->grouping == PLN_VK_BY_EXPERT)
        sort_choices(r, d.tile, a);
    else if (a->grouping == PLN_VK_BY_CHOICE)
        a->row_tiles = a->rows;
    else
        a->row_tiles = a->rows / a->batch_rows * (uint32_t)pln_ceil_div(a->batch_rows, d.tile);
    if (halves_first || a->grouping == PLN_VK_BY_EXPERT)
        pln_vk_then(r);
    emit_parts(r, kind, &d, weight_rows, a);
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
        a.choosable = (uint32_t)pln_choosable_experts(product->parts[0].weight);
        a.choices_an_input = choices / a.rows;
        a.rows = choices;
    }
    bool has_batches = kernel->main.op == PLN_OP_MATMUL && weight->rank > 2;
    a.batch_rows = has_batches ? (uint32_t)x->dims[x->rank - 2] : a.rows;
    pln_vk_fix(&d, PLN_VK_COLUMNS, a.columns);
    pln_vk_fix(&d, PLN_VK_Y, a.input_dtype);
    bool is_done[PLN_VK_PRODUCT_KINDS] = {0};
    for (int i = 0; i < product->part_count; i++) {
        pln_vk_product_kind kind = pln_vk_kind_of(&r->vk->can, kernel, &product->parts[i]);
        if (!is_done[kind])
            emit_kind(r, kind, &d, &a);
        is_done[kind] = true;
    }
}
