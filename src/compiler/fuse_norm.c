/* Fusions of a norm with the add before it or the linears after it. */
#include "compiler/fuse.h"

static bool is_residual_add(const pln_kernel *kernel) {
    if (!kernel || kernel->kind != PLN_KERNEL_MAP)
        return false;
    const pln_map_kernel *map = &kernel->map;
    const pln_step *step = &map->epilogue.steps[0];
    return map->epilogue.count == 1 && step->op == PLN_OP_ADD &&
           pln_map_reads_whole(map, &map->source) && pln_map_reads_whole(map, &step->operand);
}

void pln_fuse_residual_norm(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (kernel->kind != PLN_KERNEL_NORM)
        return;
    const pln_buffer *sum = kernel->norm.x;
    const pln_kernel *add = pln_producer(ir, sum);
    if (!is_residual_add(add))
        return;

    pln_kernel fused = *kernel;
    fused.norm.x = pln_ir_reshape(ir, add->map.source.buffer, &sum->shape);
    fused.norm.residual =
        pln_ir_reshape(ir, add->map.epilogue.steps[0].operand.buffer, &sum->shape);
    if (pln_storage_of(sum)->reads > 1 || pln_storage_of(sum)->is_output)
        fused.norm.sum = sum;
    pln_merge_pair(ir, &fused, pln_writer(sum), group);
}

static const char *prologue_obstacle(const pln_norm_kernel *norm, const pln_buffer *x) {
    if (norm->residual)
        return "the norm's kernel adds a residual too";
    if (!pln_only_rounds(&norm->epilogue))
        return "more than a cast stands between the norm and the linear";
    if (pln_shape_columns(&norm->x->shape) != pln_shape_columns(&x->shape))
        return "the norm and the linear have different rows";
    return NULL;
}

static pln_kernel with_prologue(pln_ir *ir, const pln_kernel *kernel, const pln_norm_kernel *norm) {
    pln_kernel fused = *kernel;
    fused.product.x = pln_ir_reshape(ir, norm->x, &kernel->product.x->shape);
    fused.product.norm = norm->norm;
    return fused;
}

/* A norm that feeds only a router and its experts is repeated in both, if both can take it. */
static const char *share_with_router(pln_ir *ir, int router, int experts) {
    int writer = pln_writer(ir->groups[experts].kernel.product.x);
    const pln_norm_kernel *norm = &ir->groups[writer].kernel.norm;
    const char *reason = prologue_obstacle(norm, ir->groups[router].kernel.product.x);
    pln_kernel fused[2];
    for (int i = 0; i < 2 && !reason; i++) {
        fused[i] = with_prologue(ir, &ir->groups[i ? experts : router].kernel, norm);
        fused[i].op_count += ir->groups[writer].kernel.op_count;
        reason = ir->device->backend->refuses(ir->device, &fused[i]);
    }
    if (reason)
        return reason;
    pln_replace(ir, experts, &fused[1]);
    return pln_merge(ir, &fused[0], (int[]){writer, router}, 2);
}

void pln_fuse_norm_prologue(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    bool is_experts = kernel->kind == PLN_KERNEL_EXPERTS && !kernel->experts.shares;
    /* A router may have been given its prologue already, by its experts. */
    if ((kernel->main.op != PLN_OP_LINEAR && !is_experts) || kernel->product.norm.op)
        return;
    const pln_buffer *x = kernel->product.x;
    const pln_kernel *producer = pln_producer(ir, x);
    if (!producer || producer->kind != PLN_KERNEL_NORM)
        return;
    const pln_storage *normed = pln_storage_of(x);
    int writer = normed->writer;
    const char *reason = prologue_obstacle(&producer->norm, x);
    if (!reason && is_experts && normed->last_product != PLN_NO_GROUP && normed->reads == 2 &&
        !normed->is_output) {
        reason = share_with_router(ir, normed->last_product, group);
    } else if (!reason) {
        pln_kernel fused = with_prologue(ir, kernel, &producer->norm);
        reason = pln_merge(ir, &fused, (int[]){writer, group}, 2);
    }
    if (reason)
        pln_note_miss(ir, writer, group, reason);
}
