/* Describes a lone op as a kernel of its kind. */
#include <string.h>

#include "compiler/compile.h"
#include "compiler/space.h"
#include "ops/table.h"

/* Reads `buffer` across a shape that it broadcasts to. */
static pln_access broadcast(const pln_buffer *buffer, const pln_shape *to) {
    pln_access access = {.buffer = buffer};
    int64_t stride = 1;
    for (int back = 1; buffer && back <= buffer->shape.rank; back++) {
        int64_t size = buffer->shape.dims[buffer->shape.rank - back];
        access.strides[to->rank - back] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return access;
}

static void lower_elementwise(const pln_call *call, pln_map_kernel *map) {
    const pln_buffer *output = call->outputs[0];
    map->rank = output->shape.rank;
    memcpy(map->space, output->shape.dims, sizeof output->shape.dims);
    map->source = broadcast(call->inputs[0], &output->shape);
    if (call->op == PLN_OP_CAST && call->inputs[0]->dtype == output->dtype)
        return;
    map->epilogue.count = 1;
    map->epilogue.steps[0] = (pln_step){.op = call->op,
                                        .dtype = output->dtype,
                                        .scalar = call->params.scalar,
                                        .operand = broadcast(call->inputs[1], &output->shape)};
}

static void lower_permute(const pln_call *call, pln_map_kernel *map) {
    const pln_shape *shape = &call->inputs[0]->shape;
    map->rank = shape->rank;
    map->source.buffer = call->inputs[0];
    for (int axis = 0; axis < shape->rank; axis++) {
        int from = (int)call->params.axes.dims[axis];
        map->space[axis] = shape->dims[from];
        map->source.strides[axis] = pln_shape_span(shape, from + 1, shape->rank);
    }
}

/* Both ops see their input as [outer, axis, inner], and a repeat adds an axis that stands still. */
static void lower_slice_or_repeat(const pln_call *call, pln_map_kernel *map) {
    const pln_shape *shape = &call->inputs[0]->shape;
    int axis = call->params.axis;
    int64_t size = shape->dims[axis], new_size = call->outputs[0]->shape.dims[axis];
    int64_t inner = pln_shape_span(shape, axis + 1, shape->rank);
    bool is_slice = call->op == PLN_OP_SLICE;
    *map = (pln_map_kernel){.rank = 4,
                            .space = {pln_shape_span(shape, 0, axis), is_slice ? new_size : size,
                                      is_slice ? 1 : new_size / size, inner},
                            .source = {.buffer = call->inputs[0],
                                       .offset = is_slice ? call->params.start * inner : 0,
                                       .strides = {size * inner, inner, 0, 1}}};
}

static void lower_map(const pln_call *call, pln_map_kernel *map) {
    if (call->op == PLN_OP_PERMUTE)
        lower_permute(call, map);
    else if (call->op == PLN_OP_SLICE || call->op == PLN_OP_REPEAT)
        lower_slice_or_repeat(call, map);
    else
        lower_elementwise(call, map);
    map->output = call->outputs[0];
    pln_map_simplify(map);
}

static void lower_norm(const pln_call *call, pln_norm_kernel *norm) {
    norm->x = call->inputs[0];
    norm->input_dtype = norm->x->dtype;
    norm->norm = (pln_norm){.op = call->op,
                            .eps = call->params.scalar,
                            .one_plus_weight = call->params.one_plus_weight,
                            .weight = call->inputs[1],
                            .bias = call->inputs[2],
                            .gate = call->inputs[3]};
    norm->output = call->outputs[0];
}

static void lower_embed(const pln_call *call, pln_embed_kernel *embed) {
    embed->table = call->inputs[0];
    embed->ids = call->inputs[1];
    embed->output = call->outputs[0];
}

static void lower_product(const pln_call *call, pln_product_kernel *product) {
    const pln_buffer *output = call->outputs[0];
    product->x = call->inputs[0];
    product->input_dtype = product->x->dtype;
    product->part_count = 1;
    product->parts[0] = (pln_part){.weight = call->inputs[1],
                                   .columns = pln_shape_columns(&output->shape),
                                   .dtype = output->dtype,
                                   .output = output};
}

static void lower_heads(const pln_call *call, pln_heads_kernel *heads) {
    if (call->op == PLN_OP_CACHE_WRITE) {
        heads->k.source = call->inputs[0];
        heads->v = call->inputs[4];
    } else {
        heads->q.source = call->inputs[0];
        heads->q_dtype = call->inputs[0]->dtype;
        heads->output = call->outputs[0];
        heads->attention_dtype = call->outputs[0]->dtype;
    }
    if (call->op == PLN_OP_ROPE) {
        heads->q.is_rotated = true;
        heads->rotation = (pln_rotation){.positions = call->inputs[1],
                                         .frequencies = call->inputs[2],
                                         .axes = call->inputs[3],
                                         .amplitude = call->params.scalar,
                                         .interleaved = call->params.interleaved};
    } else {
        heads->sequences = call->inputs[1];
        heads->positions = call->inputs[2];
        heads->page_tables = call->inputs[3];
    }
    if (call->op == PLN_OP_CACHE_ATTENTION) {
        heads->horizons = call->inputs[4];
        heads->sinks = call->inputs[PLN_ATTENTION_SINKS];
        heads->bias = call->inputs[PLN_ATTENTION_BIASES];
        heads->value_queries = call->inputs[7];
    }
}

static void lower_combine(const pln_call *call, pln_combine_kernel *combine) {
    combine->x = call->inputs[0];
    combine->shares = call->inputs[1];
    combine->output = call->outputs[0];
}

static void lower_conv(const pln_call *call, pln_conv_kernel *conv) {
    conv->x = call->inputs[0];
    conv->slots = call->inputs[1];
    conv->positions = call->inputs[2];
    conv->weight = call->inputs[3];
    conv->output = call->outputs[0];
}

static pln_delta_heads whole_heads(const pln_buffer *heads) {
    return (pln_delta_heads){
        .source = heads, .pitch = pln_shape_span(&heads->shape, 1, 3), .scale = 1};
}

static void lower_delta(const pln_call *call, pln_delta_kernel *delta) {
    delta->q = whole_heads(call->inputs[0]);
    delta->key_heads = call->inputs[0]->shape.dims[1];
    delta->slots = call->inputs[1];
    delta->positions = call->inputs[2];
    delta->k = whole_heads(call->inputs[3]);
    delta->v = whole_heads(call->inputs[4]);
    delta->log_decay = call->inputs[5];
    delta->beta = call->inputs[6];
    delta->output = call->outputs[0];
}

void pln_lower(const pln_ir *ir, const pln_call *call, pln_kernel *kernel) {
    memset(kernel, 0, sizeof *kernel);
    kernel->main = *call;
    kernel->op_count = 1;
    kernel->precision = ir->options.precision;
    kernel->phase = ir->options.phase;
    kernel->kind = pln_op_info_of(call->op)->kind;
    switch (kernel->kind) {
    case PLN_KERNEL_MAP:
        lower_map(call, &kernel->map);
        break;
    case PLN_KERNEL_NORM:
        lower_norm(call, &kernel->norm);
        break;
    case PLN_KERNEL_EMBED:
        lower_embed(call, &kernel->embed);
        break;
    case PLN_KERNEL_PRODUCT:
        lower_product(call, &kernel->product);
        break;
    case PLN_KERNEL_HEADS:
        lower_heads(call, &kernel->heads);
        break;
    case PLN_KERNEL_EXPERTS:
        lower_product(call, &kernel->experts.product);
        kernel->experts.experts = call->inputs[2];
        kernel->experts.product.parts[0].bias = call->inputs[3];
        break;
    case PLN_KERNEL_COMBINE:
        lower_combine(call, &kernel->combine);
        break;
    case PLN_KERNEL_CONV:
        lower_conv(call, &kernel->conv);
        break;
    case PLN_KERNEL_DELTA:
        lower_delta(call, &kernel->delta);
        break;
    case PLN_KERNEL_PLAIN:
        break;
    }
}
