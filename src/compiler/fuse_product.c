/* Fusions that give a product more weights or more outputs. */
#include <stdlib.h>

#include "compiler/fuse.h"
#include "ops/table.h"

static bool is_linear(const pln_kernel *kernel) {
    return kernel && kernel->main.op == PLN_OP_LINEAR;
}

static bool is_lone_linear(const pln_kernel *kernel) {
    return kernel && kernel->op_count == 1 &&
           (is_linear(kernel) || kernel->kind == PLN_KERNEL_EXPERTS);
}

static bool share_input(const pln_product_kernel *a, const pln_product_kernel *b) {
    return pln_storage_of(a->x) == pln_storage_of(b->x) &&
           pln_shape_columns(&a->x->shape) == pln_shape_columns(&b->x->shape);
}

/* Whether two lone linears are both plain, or both pick the same experts from stacks of one shape.
 */
static bool share_experts(const pln_kernel *a, const pln_kernel *b) {
    if (a->kind != PLN_KERNEL_EXPERTS || b->kind != PLN_KERNEL_EXPERTS)
        return a->kind == b->kind;
    return pln_same_data(a->experts.experts, b->experts.experts) &&
           pln_shape_equal(&a->main.inputs[1]->shape, &b->main.inputs[1]->shape);
}

void pln_fuse_gate(pln_ir *ir, int group) {
    const pln_call *call = &ir->groups[group].kernel.main;
    if (!pln_op_info_of(call->op)->is_gate)
        return;
    const pln_kernel *gate = pln_producer(ir, call->inputs[0]);
    const pln_kernel *up = pln_producer(ir, call->inputs[1]);
    if (!is_lone_linear(gate) || !is_lone_linear(up) || gate == up ||
        !share_input(&gate->product, &up->product) || !share_experts(gate, up) ||
        gate->product.parts[0].dtype != up->product.parts[0].dtype)
        return;

    pln_kernel fused = *gate;
    pln_part *part = &fused.product.parts[0];
    part->gate = call->op;
    part->gate_scalar = call->params.scalar;
    part->up_weight = up->product.parts[0].weight;
    part->up_bias = up->product.parts[0].bias;
    part->output = pln_ir_reshape(ir, call->outputs[0], &part->output->shape);
    int groups[] = {pln_writer(call->inputs[0]), pln_writer(call->inputs[1]), group};
    const char *reason = pln_merge(ir, &fused, groups, 3);
    if (reason)
        pln_note_miss(ir, groups[0], group, reason);
}

void pln_fuse_sibling_linears(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (!is_linear(kernel))
        return;
    pln_storage *x = pln_storage_of(kernel->product.x);
    int sibling = x->last_product;
    x->last_product = group;
    if (sibling == PLN_NO_GROUP ||
        !share_input(&ir->groups[sibling].kernel.product, &kernel->product))
        return;

    pln_kernel fused = ir->groups[sibling].kernel;
    if (fused.product.part_count + kernel->product.part_count > PLN_MAX_PARTS) {
        pln_note_miss(ir, sibling, group, "one product has no room for more outputs");
        return;
    }
    for (int i = 0; i < kernel->product.part_count; i++)
        fused.product.parts[fused.product.part_count++] = kernel->product.parts[i];
    pln_merge_pair(ir, &fused, sibling, group);
}

/* The groups that copy ranges of one product's columns, by rising first column. */
typedef struct slices {
    int count; /* may pass the capacity */
    int groups[PLN_MAX_MERGED];
} slices;

static const pln_map_kernel *map_of(const pln_ir *ir, int group) {
    return &ir->groups[group].kernel.map;
}

/* How many columns of each row of `product` the map copies; 0 if it does something else. */
static int64_t sliced_columns(const pln_map_kernel *map, const pln_buffer *product) {
    int64_t rows = pln_shape_rows(&product->shape), columns = pln_shape_columns(&product->shape);
    int64_t elements = pln_shape_elements(&map->output->shape), width = elements / rows;
    pln_space from = pln_map_space(map), to = {2, {rows, width}};
    pln_access read = map->source;
    if (elements % rows != 0 || width == columns || !pln_access_move(&read, &from, &to))
        return 0;
    bool is_range = (rows == 1 || read.strides[0] == columns) &&
                    (width == 1 || read.strides[1] == 1) && read.offset + width <= columns;
    return is_range ? width : 0;
}

static void add_slice(const pln_ir *ir, slices *list, int group) {
    int index = list->count++;
    if (index >= PLN_MAX_PARTS)
        return;
    int64_t start = map_of(ir, group)->source.offset;
    for (; index > 0 && map_of(ir, list->groups[index - 1])->source.offset > start; index--)
        list->groups[index] = list->groups[index - 1];
    list->groups[index] = group;
}

static pln_part cut_part(pln_ir *ir, const pln_part *whole, const pln_map_kernel *slice) {
    pln_part part = *whole;
    part.first_column = slice->source.offset;
    part.columns = sliced_columns(slice, whole->output);
    for (int i = 0; i < part.epilogue.count; i++) {
        pln_access *operand = &part.epilogue.steps[i].operand;
        operand->offset += part.first_column * operand->strides[1];
    }
    pln_shape shape = whole->output->shape;
    shape.dims[shape.rank - 1] = part.columns;
    part.output = pln_ir_reshape(ir, slice->output, &shape);
    return part;
}

static const char *split_product(pln_ir *ir, int product, slices *list) {
    static const char *const untiled = "the slices do not tile the product's columns";
    if (list->count > PLN_MAX_PARTS)
        return "one product has no room for so many outputs";
    pln_kernel fused = ir->groups[product].kernel;
    const pln_part whole = fused.product.parts[0];
    int64_t covered = 0;
    for (int i = 0; i < list->count; i++) {
        fused.product.parts[i] = cut_part(ir, &whole, map_of(ir, list->groups[i]));
        if (fused.product.parts[i].first_column != covered)
            return untiled;
        covered += fused.product.parts[i].columns;
    }
    if (covered != whole.columns)
        return untiled;
    fused.product.part_count = list->count;
    list->groups[list->count] = product;
    return pln_merge(ir, &fused, list->groups, list->count + 1);
}

void pln_fuse_slices(pln_ir *ir) {
    slices *lists = calloc((size_t)ir->op_count + 1, sizeof *lists); /* by product */
    if (!lists) {
        ir->out_of_memory = true;
        return;
    }
    for (int group = 0; group < ir->op_count; group++) {
        const pln_kernel *kernel = &ir->groups[group].kernel;
        if (ir->groups[group].merged_into != PLN_NO_GROUP || kernel->main.op != PLN_OP_SLICE)
            continue;
        const pln_buffer *source = kernel->map.source.buffer;
        const pln_kernel *producer = pln_producer(ir, source);
        if (producer && producer->kind == PLN_KERNEL_PRODUCT &&
            sliced_columns(&kernel->map, producer->product.parts[0].output) > 0)
            add_slice(ir, &lists[pln_writer(source)], group);
    }
    for (int product = 0; product < ir->op_count; product++) {
        const char *reason =
            lists[product].count ? split_product(ir, product, &lists[product]) : NULL;
        if (reason)
            pln_note_miss(ir, product, lists[product].groups[0], reason);
    }
    free(lists);
}
