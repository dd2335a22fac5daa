#include "ops/record.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/arguments.h"
#include "core/shape.h"
#include "groups/group.h"

/* Ids only let a graph recognise another's values, so it does no harm that they wrap around. */
static uint32_t next_graph_id(void) {
    static _Atomic uint32_t latest;
    uint32_t id;
    do
        id = atomic_fetch_add(&latest, 1) + 1;
    while (id == 0);
    return id;
}

pln_value pln_graph_fail(pln_graph *g, const char *call, pln_status status) {
    g->status = status;
    (void)snprintf(g->message, sizeof g->message, "%s: %s", call, pln_last_error());
    (void)pln_graph_status(g);
    return PLN_NONE;
}

pln_graph *pln_graph_new(pln_device *device) {
    pln_graph *g = calloc(1, sizeof *g);
    if (!g)
        return NULL;
    g->id = next_graph_id();
    g->value_count = 1;
    if (device)
        g->device = pln_device_retain(device);
    else
        pln_graph_fail(g, "graph_new", PLN_REFUSE("device is NULL"));
    return g;
}

void pln_graph_free(pln_graph *g) {
    if (!g)
        return;
    for (size_t i = 0; i < g->node_count; i++) {
        pln_tensor_free(g->nodes[i].tensor);
        pln_cache_free(g->nodes[i].params.cache);
        pln_group_free(g->nodes[i].params.group);
    }
    for (size_t i = 0; i < g->output_count; i++)
        pln_tensor_free(g->outputs[i].tensor);
    free(g->nodes);
    free(g->values);
    free(g->outputs);
    pln_ordered_free(&g->output_ends);
    pln_device_free(g->device);
    free(g);
}

pln_status pln_graph_status(const pln_graph *g) {
    if (!g)
        return pln_fail_host_memory("graph_new");
    return g->status == PLN_OK ? PLN_OK : pln_fail(g->status, "%s", g->message);
}

pln_value_id pln_graph_find(const pln_graph *g, pln_value value) {
    return g && value.graph == g->id && value.index < g->value_count ? value.index : 0;
}

pln_dtype pln_value_dtype(const pln_graph *g, pln_value value) {
    pln_value_id id = pln_graph_find(g, value);
    return id ? g->values[id].buffer.dtype : PLN_NO_DTYPE;
}

pln_shape pln_value_shape(const pln_graph *g, pln_value value) {
    pln_value_id id = pln_graph_find(g, value);
    return id ? g->values[id].buffer.shape : (pln_shape){0};
}

/* `array` with room for `needed` entries, or NULL, which leaves it as it was. */
static void *with_room(void *array, size_t *capacity, size_t needed, size_t entry_size) {
    if (needed <= *capacity)
        return array;
    size_t larger = 2 * needed + 32;
    void *grown = larger <= INT32_MAX ? realloc(array, larger * entry_size) : NULL;
    if (grown)
        *capacity = larger;
    return grown;
}

static pln_value out_of_memory(pln_graph *g, const char *call) {
    return pln_graph_fail(g, call, pln_fail(PLN_ERROR_MEMORY, "out of host memory"));
}

static pln_value append(pln_graph *g, const char *call, pln_node node,
                        const pln_buffer outputs[PLN_MAX_OUTPUTS]) {
    pln_node *nodes = with_room(g->nodes, &g->node_capacity, g->node_count + 1, sizeof *nodes);
    if (!nodes)
        return out_of_memory(g, call);
    g->nodes = nodes;
    pln_graph_value *values =
        with_room(g->values, &g->value_capacity, g->value_count + PLN_MAX_OUTPUTS, sizeof *values);
    if (!values)
        return out_of_memory(g, call);
    g->values = values;
    values[0] = (pln_graph_value){0};

    for (int i = 0; i < PLN_MAX_OUTPUTS && outputs[i].dtype; i++) {
        node.outputs[i] = (pln_value_id)g->value_count;
        values[g->value_count++] = (pln_graph_value){outputs[i], (uint32_t)g->node_count};
    }
    if (node.tensor)
        pln_tensor_retain(node.tensor);
    if (node.params.cache)
        pln_cache_retain(node.params.cache);
    if (node.params.group)
        pln_group_retain(node.params.group);
    nodes[g->node_count++] = node;
    return node.outputs[0] ? (pln_value){g->id, node.outputs[0]} : PLN_NONE;
}

static pln_status check_device(const pln_graph *g, const char *name, const pln_device *device) {
    if (device != g->device)
        return PLN_REFUSE("%s belongs to another device handle (%s) than the graph (%s)", name,
                          device->name, g->device->name);
    return PLN_OK;
}

static pln_status check_tensor(const pln_graph *g, const pln_tensor *tensor) {
    return tensor ? check_device(g, "tensor", tensor->device) : PLN_REFUSE("tensor is NULL");
}

pln_value pln_input(pln_graph *g, pln_tensor *tensor) {
    if (!pln_graph_is_sound(g))
        return PLN_NONE;
    if (check_tensor(g, tensor) != PLN_OK)
        return pln_graph_fail(g, "input", PLN_ERROR_ARGUMENT);
    pln_buffer outputs[PLN_MAX_OUTPUTS] = {{
        .dtype = tensor->dtype,
        .shape = tensor->shape,
        .weight = tensor->dtype == PLN_PACKED ? &tensor->weight : NULL,
    }};
    return append(g, "input", (pln_node){.op = PLN_OP_INPUT, .tensor = tensor}, outputs);
}

pln_value pln_constant(pln_graph *g, pln_dtype dtype, pln_shape shape, const void *data) {
    if (!pln_graph_is_sound(g))
        return PLN_NONE;
    pln_tensor *tensor = NULL;
    pln_status status =
        data ? pln_tensor_new(g->device, dtype, shape, data, &tensor) : PLN_REFUSE("data is NULL");
    if (status != PLN_OK)
        return pln_graph_fail(g, "constant", status);
    pln_value value = pln_input(g, tensor);
    pln_tensor_free(tensor);
    return value;
}

static pln_status find_operand(const pln_graph *g, const char *name, pln_value value,
                               pln_value_id *id) {
    *id = pln_graph_find(g, value);
    if (*id)
        return PLN_OK;
    if (value.graph || value.index)
        return PLN_REFUSE("%s is a value of another graph", name);
    return PLN_REFUSE("%s is PLN_NONE, expected a value", name);
}

const pln_graph_output *pln_graph_next_overlap(const pln_graph *g, pln_address *from,
                                               pln_address end) {
    pln_pair found;
    if (!pln_ordered_first_from(&g->output_ends, *from + 1, &found) ||
        pln_tensor_address(g->outputs[found.value].tensor) >= end)
        return NULL;
    *from = found.key;
    return &g->outputs[found.value];
}

static pln_status check_output(const pln_graph *g, const pln_tensor *tensor,
                               const pln_buffer *value) {
    if (value->dtype == PLN_PACKED)
        return PLN_REFUSE("value is a packed weight, whose layout is private");
    if (tensor->dtype != value->dtype)
        return PLN_REFUSE("tensor has dtype %s, expected %s", pln_dtype_name(tensor->dtype),
                          pln_dtype_name(value->dtype));
    size_t bytes = pln_buffer_bytes(value);
    if (tensor->bytes < bytes)
        return PLN_REFUSE("tensor has shape %s, too small for a value of shape %s",
                          pln_shape_text(&tensor->shape).text, pln_shape_text(&value->shape).text);
    pln_address start = pln_tensor_address(tensor), end = start + bytes;
    if (pln_graph_next_overlap(g, &start, end))
        return PLN_REFUSE("tensor overlaps an earlier output");
    return PLN_OK;
}

void pln_output(pln_graph *g, pln_tensor *tensor, pln_value value) {
    if (!pln_graph_is_sound(g))
        return;
    pln_value_id id;
    if (check_tensor(g, tensor) || find_operand(g, "value", value, &id) ||
        check_output(g, tensor, &g->values[id].buffer)) {
        pln_graph_fail(g, "output", PLN_ERROR_ARGUMENT);
        return;
    }
    pln_graph_output *outputs =
        with_room(g->outputs, &g->output_capacity, g->output_count + 1, sizeof *outputs);
    if (outputs)
        g->outputs = outputs;
    if (!outputs || !pln_ordered_reserve(&g->output_ends, g->output_count + 1)) {
        out_of_memory(g, "output");
        return;
    }
    pln_address end = pln_tensor_address(tensor) + pln_buffer_bytes(&g->values[id].buffer);
    pln_ordered_add(&g->output_ends, (pln_pair){end, g->output_count});
    outputs[g->output_count++] = (pln_graph_output){pln_tensor_retain(tensor), id, g->node_count};
}

static pln_status check_dtype(const pln_operand *operand, pln_dtype dtype) {
    enum { FLOATS = 1 << PLN_F32 | 1 << PLN_F16 | 1 << PLN_BF16 };
    static const struct {
        unsigned dtypes;
        const char *text;
    } kinds[] = {
        [PLN_OPERAND_FLOAT] = {FLOATS, "f32, f16 or bf16"},
        [PLN_OPERAND_F32] = {1 << PLN_F32, "f32"},
        [PLN_OPERAND_I32] = {1 << PLN_I32, "i32"},
        [PLN_OPERAND_PLAIN] = {FLOATS | 1 << PLN_I32, "f32, f16, bf16 or i32"},
        [PLN_OPERAND_WEIGHT] = {FLOATS | 1 << PLN_PACKED, "f32, f16, bf16 or packed"},
        [PLN_OPERAND_PACKED] = {1 << PLN_PACKED, "packed"},
    };
    if (kinds[operand->kind].dtypes >> dtype & 1)
        return PLN_OK;
    return PLN_REFUSE("%s has dtype %s, expected %s", operand->name, pln_dtype_name(dtype),
                      kinds[operand->kind].text);
}

/* Fills in the node's inputs and the draft. */
static pln_status check_request(const pln_graph *g, const pln_op_info *info,
                                const pln_op_request *request, pln_node *node, pln_draft *draft) {
    for (int i = 0; i < PLN_MAX_INPUTS; i++) {
        const pln_operand *operand = &info->operands[i];
        pln_value value = request->inputs[i];
        if (!operand->kind || (operand->is_optional && !value.graph && !value.index))
            continue;
        if (find_operand(g, operand->name, value, &node->inputs[i]) != PLN_OK)
            return PLN_ERROR_ARGUMENT;
        draft->inputs[i] = &g->values[node->inputs[i]].buffer;
        if (check_dtype(operand, draft->inputs[i]->dtype) != PLN_OK)
            return PLN_ERROR_ARGUMENT;
    }
    const pln_cache *cache = request->params.cache;
    const pln_group *group = request->params.group;
    if (pln_check_reserved("options", request->reserved, request->reserved_bytes) ||
        pln_check_reserved("rows", request->rows_reserved, request->rows_reserved_bytes) ||
        (cache && check_device(g, "cache", cache->device)) ||
        (group && check_device(g, "group", group->device)) || info->infer(draft))
        return PLN_ERROR_ARGUMENT;
    return draft->outputs[0].dtype ? pln_shape_check("the result", &draft->outputs[0].shape)
                                   : PLN_OK;
}

pln_value pln_record(pln_graph *g, const pln_op_info *info, const pln_op_request *request) {
    if (!pln_graph_is_sound(g))
        return PLN_NONE;
    pln_node node = {.op = info->op};
    pln_draft draft = {
        .params = request->params, .count = request->count, .outputs = {request->output}};
    pln_status status = check_request(g, info, request, &node, &draft);
    if (status != PLN_OK)
        return pln_graph_fail(g, info->name, status);
    node.params = draft.params;
    return append(g, info->name, node, draft.outputs);
}
