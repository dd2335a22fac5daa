/* Lists the kernels in order, and decides how each output reaches its tensor. */
#include <stdlib.h>

#include "compiler/compile.h"
#include "compiler/uses.h"

static void follow_cache_writes(pln_ir *ir, pln_kernel *kernel) {
    const pln_params *params = &kernel->main.params;
    if (kernel->kind != PLN_KERNEL_HEADS || !params->cache)
        return;
    pln_ir_cache *entry = ir->caches;
    while (entry->cache != params->cache)
        entry++;
    kernel->heads.is_past_steady = params->layer >= entry->layers_written;
    if (kernel->heads.k.source && kernel->heads.is_past_steady)
        entry->layers_written = params->layer + 1;
}

/* Takes the kernel in the next place into the list. */
static void count_kernel(pln_ir *ir) {
    int index = ir->kernel_count++;
    follow_cache_writes(ir, &ir->kernels[index]);
    pln_uses uses;
    pln_kernel_uses(&ir->kernels[index], &uses);
    for (int i = 0; i < uses.read_count; i++)
        pln_storage_of(uses.reads[i].buffer)->last_reader = index;
    for (int i = 0; i < uses.write_count; i++)
        pln_storage_of(uses.writes[i])->writer = index;
}

/* Whether a kernel can write `output` over `input` while it reads it. */
static bool works_in_place(const pln_kernel *kernel, const pln_storage *input,
                           const pln_ir_output *output) {
    const pln_storage *result = pln_storage_of(output->value);
    if (pln_tensor_address(input->tensor) != pln_tensor_address(output->tensor) ||
        input->bytes != result->bytes)
        return false;
    pln_uses uses;
    pln_kernel_uses(kernel, &uses);
    for (int i = 0; i < uses.read_count; i++) {
        const pln_use *read = &uses.reads[i];
        if (pln_storage_of(read->buffer) == input &&
            (!read->in_step_with || pln_storage_of(read->in_step_with) != result))
            return false;
    }
    return true;
}

/* Whether writing the output straight into its tensor would spoil an input that it overlaps. */
static bool spoils(const pln_ir *ir, const pln_ir_output *output, const pln_storage *input) {
    const pln_storage *result = pln_storage_of(output->value);
    if (input->last_reader < result->writer)
        return false;
    return input->last_reader > result->writer ||
           !works_in_place(&ir->kernels[result->writer], input, output);
}

/* The result waits in the arena, and a copy delivers it after every other kernel has run. */
static pln_status deliver_by_copy(pln_ir *ir, const pln_ir_output *output) {
    const pln_buffer *target = pln_ir_buffer(ir, output->value);
    if (!target)
        return pln_fail_host_memory("compile");
    pln_storage_of(target)->tensor = pln_tensor_retain(output->tensor);
    pln_storage_of(target)->is_output = true;
    pln_storage_of(output->value)->is_output = false;
    ir->intermediate_bytes += pln_storage_of(target)->bytes;

    pln_call copy = {.op = PLN_OP_CAST, .inputs = {output->value}, .outputs = {target}};
    ir->ops[ir->op_count++] =
        (pln_op_record){.op = PLN_OP_CAST, .is_copy = true, .kernel = ir->kernel_count};
    pln_lower(ir, &copy, &ir->kernels[ir->kernel_count]);
    count_kernel(ir);
    return PLN_OK;
}

/* Only the graph's own outputs overwrite inputs, and the IR lists them in the graph's order. */
static void find_spoilers(pln_ir *ir, const pln_graph *g, const pln_storage *input) {
    pln_address at = pln_tensor_address(input->tensor), end = at + input->bytes;
    for (const pln_graph_output *overlap; (overlap = pln_graph_next_overlap(g, &at, end));) {
        pln_ir_output *output = &ir->outputs[overlap - g->outputs];
        output->needs_copy |= spoils(ir, output, input);
    }
}

static pln_status deliver_outputs(pln_ir *ir, const pln_graph *g) {
    for (const pln_view *view = ir->views; view; view = view->next)
        if (view->storage->is_input && !view->buffer.is_steady)
            find_spoilers(ir, g, view->storage);
    pln_status status = PLN_OK;
    for (int i = 0; i < ir->output_count && status == PLN_OK; i++) {
        const pln_ir_output *output = &ir->outputs[i];
        if (output->needs_copy)
            status = deliver_by_copy(ir, output);
        else
            pln_storage_of(output->value)->tensor = pln_tensor_retain(output->tensor);
    }
    return status;
}

static void link_ops(pln_ir *ir) {
    for (int op = ir->op_count; op-- > 0;) {
        ir->ops[op].next = ir->first_ops[ir->ops[op].kernel];
        ir->first_ops[ir->ops[op].kernel] = op;
    }
}

/* Two ops that one pattern left apart may have been joined by another. */
static void drop_stale_misses(pln_ir *ir) {
    size_t kept = 0;
    for (size_t i = 0; i < ir->miss_count; i++)
        if (ir->ops[ir->misses[i].first].kernel != ir->ops[ir->misses[i].second].kernel)
            ir->misses[kept++] = ir->misses[i];
    ir->miss_count = kept;
}

pln_status pln_ir_schedule(pln_ir *ir, const pln_graph *g) {
    size_t capacity = (size_t)ir->output_count + 1;
    for (int i = 0; i < ir->op_count; i++)
        capacity += ir->order[i] != PLN_NO_GROUP;
    ir->kernels = malloc(capacity * sizeof *ir->kernels);
    ir->first_ops = calloc(capacity, sizeof *ir->first_ops);
    if (!ir->kernels || !ir->first_ops)
        return pln_fail_host_memory("compile");

    for (int i = 0; i < ir->op_count; i++) {
        int group = ir->order[i];
        if (group == PLN_NO_GROUP)
            continue;
        ir->ops[group].kernel = ir->kernel_count;
        ir->kernels[ir->kernel_count] = ir->groups[group].kernel;
        count_kernel(ir);
    }
    for (int op = 0; op < ir->op_count; op++)
        ir->ops[op].kernel = ir->ops[pln_ir_group_of(ir, op)].kernel;
    drop_stale_misses(ir);

    pln_status status = deliver_outputs(ir, g);
    link_ops(ir);
    pln_ir_drop_groups(ir);
    return status;
}
