/* Fusions of expert linears with the routing before them or the weighted sum after them. */
#include "compiler/fuse.h"

void pln_fuse_combine(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (kernel->kind != PLN_KERNEL_COMBINE)
        return;
    const pln_combine_kernel *combine = &kernel->combine;
    const pln_kernel *linear = pln_producer(ir, combine->x);
    if (!linear || linear->kind != PLN_KERNEL_EXPERTS)
        return;
    if (linear->op_count > 1 ||
        !pln_shape_equal(&linear->main.outputs[0]->shape, &combine->x->shape)) {
        pln_note_miss(ir, pln_writer(combine->x), group,
                      "another op stands between the experts and their sum");
        return;
    }
    pln_kernel fused = *linear;
    fused.experts.shares = combine->shares;
    fused.experts.product.parts[0].epilogue = combine->epilogue;
    fused.experts.product.parts[0].output = combine->output;
    pln_merge_pair(ir, &fused, pln_writer(combine->x), group);
}

void pln_fuse_route_prologue(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (kernel->kind != PLN_KERNEL_EXPERTS || kernel->experts.shares)
        return;
    const pln_buffer *experts = kernel->experts.experts;
    const pln_kernel *route = pln_producer(ir, experts);
    if (!route || route->main.op != PLN_OP_ROUTE ||
        !pln_shape_equal(&route->main.outputs[1]->shape, &experts->shape))
        return;
    pln_kernel fused = *kernel;
    fused.experts.logits = route->main.inputs[0];
    fused.experts.routed_shares = route->main.outputs[0];
    fused.experts.routing_bias = route->main.inputs[1];
    fused.experts.routing = route->main.params.routing;
    pln_merge_pair(ir, &fused, pln_writer(experts), group);
}
