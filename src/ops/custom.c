/* The op that runs a caller's kernel. Its reference is that kernel's C function. */
#include "core/registry.h"
#include "ops/define.h"

_Static_assert(PLN_MAX_CUSTOM_INPUTS <= PLN_MAX_INPUTS, "a node holds a custom kernel's inputs");

/* CUDA's limits hold on every device, so that a graph which records on one records on all. */
static pln_status complete_launch(pln_custom_launch *launch) {
    static const int32_t most_blocks[] = {INT32_MAX, 65535, 65535};
    static const int32_t most_threads[] = {1024, 1024, 64};
    pln_status status = pln_expect_range("launch.shared_bytes", launch->shared_bytes, 0, INT32_MAX);
    for (int axis = 0; axis < 3 && status == PLN_OK; axis++) {
        launch->blocks[axis] += launch->blocks[axis] == 0;
        launch->threads[axis] += launch->threads[axis] == 0;
        status = pln_expect_range("launch.blocks", launch->blocks[axis], 1, most_blocks[axis]);
        if (status == PLN_OK)
            status =
                pln_expect_range("launch.threads", launch->threads[axis], 1, most_threads[axis]);
    }
    return status;
}

static pln_status infer_custom(pln_draft *draft) {
    for (int i = 0; i < draft->count; i++) {
        if (!draft->inputs[i])
            return PLN_REFUSE("inputs[%d] is PLN_NONE, expected a value", i);
    }
    if (pln_dtype_size(draft->outputs[0].dtype) == 0)
        return PLN_REFUSE("dtype is %s, expected f32, f16, bf16 or i32",
                          pln_dtype_name(draft->outputs[0].dtype));
    if (draft->params.tasks == 0)
        draft->params.tasks = 1;
    pln_status status = pln_expect_range("tasks", draft->params.tasks, 1, INT32_MAX);
    return status == PLN_OK ? complete_launch(&draft->params.launch) : status;
}

static int64_t task_count(const pln_call *call) {
    return call->params.tasks;
}

static pln_custom_operand operand_of(const pln_buffer *buffer) {
    return (pln_custom_operand){
        .data = pln_buffer_data(buffer), .dtype = buffer->dtype, .shape = buffer->shape};
}

static void run_task(const pln_call *call, int64_t task, const pln_workspace *workspace) {
    const pln_registration *entry = call->params.custom;
    pln_custom_operand inputs[PLN_MAX_CUSTOM_INPUTS], output = operand_of(call->outputs[0]);
    size_t count = 0;
    for (; count < PLN_MAX_CUSTOM_INPUTS && call->inputs[count]; count++)
        inputs[count] = operand_of(call->inputs[count]);
    int result = entry->kernel.function(&(pln_custom_call){.user = entry->kernel.user,
                                                           .inputs = inputs,
                                                           .input_count = count,
                                                           .output = &output,
                                                           .task = task,
                                                           .task_count = task_count(call)});
    if (result != 0 && workspace->fault->kind == PLN_FAULT_NONE)
        *workspace->fault = (pln_fault){PLN_FAULT_CUSTOM, result, entry->number};
}

#define INPUT(index)                                                                               \
    [index] = {.name = "inputs[" #index "]", .kind = PLN_OPERAND_PLAIN, .is_optional = true}

const pln_op_info pln_custom_ops[] = {
    {PLN_OP_CUSTOM,
     "custom",
     {INPUT(0), INPUT(1), INPUT(2), INPUT(3), INPUT(4), INPUT(5), INPUT(6), INPUT(7)},
     .infer = infer_custom,
     .units = task_count,
     .reference = run_task},
    {0},
};

static pln_status check_arguments(const pln_device *device, const char *name,
                                  const pln_value *inputs, size_t input_count) {
    if (!name || (input_count > 0 && !inputs))
        return PLN_REFUSE("%s is NULL", name ? "inputs" : "name");
    if (input_count > PLN_MAX_CUSTOM_INPUTS)
        return PLN_REFUSE("input_count is %zu, expected at most %d", input_count,
                          PLN_MAX_CUSTOM_INPUTS);
    if (!pln_registry_find(device, name))
        return PLN_REFUSE("no kernel \"%.64s\" is registered with device %s", name, device->name);
    return PLN_OK;
}

pln_value pln_custom(pln_graph *g, const char *name, const pln_value *inputs, size_t input_count,
                     pln_dtype dtype, pln_shape shape, const pln_custom_options *options) {
    if (!pln_graph_is_sound(g))
        return PLN_NONE;
    if (check_arguments(g->device, name, inputs, input_count) != PLN_OK)
        return pln_graph_fail(g, "custom", PLN_ERROR_ARGUMENT);
    pln_custom_options given = options ? *options : (pln_custom_options){0};
    pln_op_request request = {
        .params = {.custom = pln_registry_find(g->device, name),
                   .tasks = given.tasks,
                   .launch = given.launch},
        .count = (int64_t)input_count,
        .output = {.dtype = dtype, .shape = shape},
        .reserved = given.reserved,
        .reserved_bytes = sizeof given.reserved,
    };
    for (size_t i = 0; i < input_count; i++)
        request.inputs[i] = inputs[i];
    return pln_record(g, pln_custom_ops, &request);
}
