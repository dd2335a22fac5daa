#include "compiler/compile.h"

static pln_status check_options(const pln_compile_options *options) {
    if (options->precision != PLN_FAST && options->precision != PLN_EXACT)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "compile: precision is %d, expected PLN_FAST or PLN_EXACT",
                        (int)options->precision);
    if (options->phase != PLN_PREFILL && options->phase != PLN_DECODE)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "compile: phase is %d, expected PLN_PREFILL or PLN_DECODE",
                        (int)options->phase);
    return PLN_CHECK_RESERVED("compile: options", options);
}

pln_status pln_ir_compile(const pln_graph *g, const pln_goal *goal,
                          const pln_compile_options *options, pln_ir *ir) {
    *ir = (pln_ir){.device = pln_device_retain(g->device)};
    if (options)
        ir->options = *options;
    pln_status status = check_options(&ir->options);
    if (status == PLN_OK)
        status = pln_ir_import(ir, g, goal);
    if (status != PLN_OK)
        return status;

    if (!ir->options.no_fusion)
        pln_ir_fuse(ir);
    if (ir->out_of_memory)
        return pln_fail_host_memory("compile");

    status = pln_ir_schedule(ir, g);
    return status == PLN_OK ? pln_ir_plan_arena(ir) : status;
}

void pln_ir_bind(pln_ir *ir, pln_address arena) {
    for (pln_view *view = ir->views; view; view = view->next) {
        const pln_storage *storage = view->storage;
        if (storage->tensor)
            view->buffer.address = pln_tensor_address(storage->tensor);
        else if (storage->writer != PLN_NO_GROUP)
            view->buffer.address = arena + storage->offset;
    }
    for (int i = 0; i < ir->kernel_count; i++)
        ir->kernels[i].scratch += arena - ir->arena;
    ir->arena = arena;
}
