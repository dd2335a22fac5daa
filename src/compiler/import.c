/* From a recorded graph to one group an op: unused ops go, reshapes become views, and PLN_FAST's
 * rounding becomes explicit casts. */
#include <limits.h>
#include <stdlib.h>

#include "compiler/compile.h"
#include "groups/group.h"
#include "ops/table.h"

typedef struct importer {
    pln_ir *ir;
    const pln_graph *g;
    const pln_goal *goal;
    bool *is_live;              /* by node */
    const pln_buffer **buffers; /* by value */
} importer;

/* The cache's entry, which is made on first use. */
static pln_ir_cache *cache_entry(pln_ir *ir, pln_cache *cache) {
    for (int i = ir->cache_count - 1; i >= 0; i--)
        if (ir->caches[i].cache == cache)
            return &ir->caches[i];
    ir->caches[ir->cache_count] = (pln_ir_cache){pln_cache_retain(cache), PLN_NO_GROUP, 0};
    return &ir->caches[ir->cache_count++];
}

static bool is_cache_listed(const pln_ir *ir, const pln_cache *cache) {
    for (int i = 0; i < ir->cache_count; i++)
        if (ir->caches[i].cache == cache)
            return true;
    return false;
}

static bool is_team_listed(const pln_ir *ir, const pln_group *team) {
    for (int i = 0; i < ir->team_count; i++)
        if (ir->teams[i] == team)
            return true;
    return false;
}

/* Walks backwards, so a cache or team is listed by now if a later op that is needed uses it. */
static void mark_live_nodes(importer *self) {
    const pln_graph *g = self->g;
    for (size_t i = 0; i < self->goal->output_count; i++)
        self->is_live[g->values[self->goal->outputs[i].value].node] = true;
    for (size_t index = g->node_count; index-- > 0;) {
        const pln_node *node = &g->nodes[index];
        if (pln_op_info_of(node->op)->has_effect)
            self->is_live[index] |= self->goal->keeps_every_write ||
                                    is_cache_listed(self->ir, node->params.cache) ||
                                    is_team_listed(self->ir, node->params.group);
        if (!self->is_live[index])
            continue;
        if (node->params.cache)
            cache_entry(self->ir, node->params.cache);
        if (node->params.group && !is_team_listed(self->ir, node->params.group))
            self->ir->teams[self->ir->team_count++] = pln_group_retain(node->params.group);
        for (int i = 0; i < PLN_MAX_INPUTS; i++)
            if (node->inputs[i])
                self->is_live[g->values[node->inputs[i]].node] = true;
    }
}

static pln_status add_op(pln_ir *ir, const pln_call *call) {
    int index = ir->op_count++;
    pln_ir_group *group = &ir->groups[index];
    pln_lower(ir, call, &group->kernel);
    group->merged_into = group->after = PLN_NO_GROUP;
    group->position = ir->order[index] = index;
    group->must_wait = false;
    ir->ops[index] = (pln_op_record){.op = call->op,
                                     .is_copy = call->op == PLN_OP_CAST &&
                                                group->kernel.map.epilogue.count == 0};

    if (call->params.cache) {
        pln_ir_cache *entry = cache_entry(ir, call->params.cache);
        group->after = entry->last_op;
        entry->last_op = index;
    }
    /* One order over all teams, or two ranks could each wait in a different one. */
    if (call->params.group) {
        group->after = ir->last_collective;
        ir->last_collective = index;
    }
    /* One order over all expert caches too, since a kernel has room for one op to follow. */
    if (call->params.expert_cache) {
        group->after = ir->last_on_expert_cache;
        ir->last_on_expert_cache = index;
    }
    for (int i = 0; i < PLN_MAX_INPUTS; i++)
        if (call->inputs[i])
            pln_storage_of(call->inputs[i])->reads++;
    for (int i = 0; i < PLN_MAX_OUTPUTS; i++)
        if (call->outputs[i])
            pln_storage_of(call->outputs[i])->writer = index;

    const char *reason = ir->device->backend->refuses(ir->device, &group->kernel);
    if (reason)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s: device %s cannot run it: %s",
                        pln_op_name(call->op), ir->device->name, reason);
    return PLN_OK;
}

static pln_status add_cast(pln_ir *ir, const pln_buffer *x, pln_dtype dtype,
                           const pln_buffer **result) {
    *result = pln_ir_buffer(ir, &(pln_buffer){.dtype = dtype, .shape = x->shape});
    if (!*result)
        return pln_fail_host_memory("compile");
    return add_op(ir, &(pln_call){.op = PLN_OP_CAST, .inputs = {x}, .outputs = {*result}});
}

/* Every op that wants a value rounded to one dtype shares one cast. */
static pln_status round_input(pln_ir *ir, const pln_buffer **input, pln_dtype dtype) {
    const pln_buffer *x = *input;
    if (!x || dtype == x->dtype)
        return PLN_OK;
    const pln_buffer **rounded = &pln_storage_of(x)->rounded[dtype];
    pln_status status = *rounded ? PLN_OK : add_cast(ir, x, dtype, rounded);
    if (status == PLN_OK)
        *input = pln_ir_reshape(ir, *rounded, &x->shape);
    return status;
}

static pln_status round_inputs(pln_ir *ir, pln_call *call) {
    const pln_op_info *info = pln_op_info_of(call->op);
    if (ir->options.precision != PLN_FAST || !info->may_round)
        return PLN_OK;
    pln_dtype dtype = ir->device->backend->fast_input_dtype(ir->device, call);
    pln_status status = PLN_OK;
    for (int i = 0; i < PLN_MAX_INPUTS && dtype != PLN_NO_DTYPE && status == PLN_OK; i++) {
        if (i == 0 || info->operands[i].is_rounded_too)
            status = round_input(ir, &call->inputs[i], dtype);
    }
    return status;
}

static pln_status import_input(importer *self, const pln_node *node) {
    pln_buffer description = self->g->values[node->outputs[0]].buffer;
    pln_address start = pln_tensor_address(node->tensor), end = start + node->tensor->bytes;
    description.is_steady =
        self->goal->outputs != self->g->outputs || !pln_graph_next_overlap(self->g, &start, end);
    const pln_buffer *buffer = pln_ir_buffer(self->ir, &description);
    if (!buffer)
        return pln_fail_host_memory("compile");
    pln_storage *storage = pln_storage_of(buffer);
    storage->tensor = pln_tensor_retain(node->tensor);
    storage->bytes = node->tensor->bytes;
    storage->is_input = true;
    self->buffers[node->outputs[0]] = buffer;
    return PLN_OK;
}

static pln_status import_op(importer *self, size_t index) {
    const pln_node *node = &self->g->nodes[index];
    pln_call call = {.op = node->op, .params = node->params};
    for (int i = 0; i < PLN_MAX_INPUTS; i++) {
        call.inputs[i] = self->buffers[node->inputs[i]];
        if (call.inputs[i])
            pln_storage_of(call.inputs[i])->last_node = index;
    }
    for (int i = 0; i < PLN_MAX_OUTPUTS && node->outputs[i]; i++) {
        call.outputs[i] = pln_ir_buffer(self->ir, &self->g->values[node->outputs[i]].buffer);
        if (!call.outputs[i])
            return pln_fail_host_memory("compile");
        self->buffers[node->outputs[i]] = call.outputs[i];
    }
    pln_status status = round_inputs(self->ir, &call);
    return status == PLN_OK ? add_op(self->ir, &call) : status;
}

static pln_status import_node(importer *self, size_t index) {
    const pln_node *node = &self->g->nodes[index];
    if (node->op == PLN_OP_INPUT)
        return import_input(self, node);
    if (node->op != PLN_OP_RESHAPE)
        return import_op(self, index);
    self->buffers[node->outputs[0]] = pln_ir_reshape(
        self->ir, self->buffers[node->inputs[0]], &self->g->values[node->outputs[0]].buffer.shape);
    return self->ir->out_of_memory ? pln_fail_host_memory("compile") : PLN_OK;
}

static pln_status check_overwritten_inputs(const importer *self) {
    for (const pln_view *view = self->ir->views; view; view = view->next) {
        const pln_storage *input = view->storage;
        if (!input->is_input || view->buffer.is_steady)
            continue;
        pln_address at = pln_tensor_address(input->tensor), end = at + input->bytes;
        for (const pln_graph_output *output;
             (output = pln_graph_next_overlap(self->g, &at, end));) {
            if (input->last_node > self->g->values[output->value].node)
                return pln_fail(PLN_ERROR_ARGUMENT,
                                "output: tensor overlaps an input that %s reads after the value is "
                                "made, expected a tensor that no later op reads",
                                pln_op_name(self->g->nodes[input->last_node].op));
        }
    }
    return PLN_OK;
}

/* Each output gets a result of its own, so an input, or a value given twice, is copied. */
static pln_status import_output(importer *self, const pln_graph_output *output) {
    pln_ir *ir = self->ir;
    const pln_buffer *value = self->buffers[output->value];
    if (pln_storage_of(value)->is_input || pln_storage_of(value)->is_output) {
        pln_status status = add_cast(ir, value, value->dtype, &value);
        if (status != PLN_OK)
            return status;
    }
    pln_storage_of(value)->is_output = true;
    ir->outputs[ir->output_count++] = (pln_ir_output){.value = value, .tensor = output->tensor};
    return PLN_OK;
}

static pln_status import_all(importer *self) {
    pln_status status = PLN_OK;
    mark_live_nodes(self);
    for (size_t i = 0; i < self->g->node_count && status == PLN_OK; i++)
        if (self->is_live[i])
            status = import_node(self, i);
    if (status == PLN_OK)
        status = check_overwritten_inputs(self);
    for (size_t i = 0; i < self->goal->output_count && status == PLN_OK; i++)
        status = import_output(self, &self->goal->outputs[i]);
    for (const pln_storage *storage = self->ir->storages; storage; storage = storage->next)
        if (!storage->is_input && !storage->is_output)
            self->ir->intermediate_bytes += storage->bytes;
    return status;
}

pln_status pln_ir_import(pln_ir *ir, const pln_graph *g, const pln_goal *goal) {
    /* An op may bring a cast, or on a cache two, and an output a copy here and another when it is
     * scheduled. */
    size_t most_ops = 1 + 2 * goal->output_count, most_caches = 1, most_teams = 1;
    for (size_t i = 0; i < g->node_count; i++) {
        most_ops += g->nodes[i].op == PLN_OP_INPUT || g->nodes[i].op == PLN_OP_RESHAPE
                        ? 0
                        : 2 + (g->nodes[i].params.cache != NULL);
        most_caches += g->nodes[i].params.cache != NULL;
        most_teams += g->nodes[i].params.group != NULL;
    }
    if (most_ops > INT_MAX)
        return pln_fail(PLN_ERROR_LIMIT, "compile: the graph has too many ops");

    ir->groups = malloc(most_ops * sizeof *ir->groups);
    ir->ops = malloc(most_ops * sizeof *ir->ops);
    ir->order = malloc(most_ops * sizeof *ir->order);
    ir->waiting = malloc(most_ops * sizeof *ir->waiting);
    ir->caches = calloc(most_caches, sizeof *ir->caches);
    ir->teams = calloc(most_teams, sizeof(pln_group *));
    ir->last_collective = ir->last_on_expert_cache = PLN_NO_GROUP;
    ir->outputs = calloc(goal->output_count + 1, sizeof *ir->outputs);
    importer self = {.ir = ir,
                     .g = g,
                     .goal = goal,
                     .is_live = calloc(g->node_count + 1, sizeof(bool)),
                     .buffers = calloc(g->value_count + 1, sizeof(const pln_buffer *))};
    bool has_memory = ir->groups && ir->ops && ir->order && ir->waiting && ir->caches &&
                      ir->teams && ir->outputs && self.is_live && self.buffers;
    pln_status status = has_memory ? import_all(&self) : pln_fail_host_memory("compile");
    free(self.is_live);
    free(self.buffers);
    return status;
}
