/* Fusions of a norm with the add before it or the linears after it. */
#include "compiler/fuse.h"

static bool is_residual_add(const pln_kernel *kernel) {
    if (!kernel || kernel->family != PLN_FAMILY_MAP)
        return false;
    const pln_map_kernel *map = &kernel->map;
    const pln_step *step = &map->epilogue.steps[0];
    return map->epilogue.count == 1 && step->op == PLN_OP_ADD &&
           pln_map_reads_whole(map, &map->source) && pln_map_reads_whole(map, &step->operand);
}

void pln_fuse_residual_norm(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (kernel->family != PLN_FAMILY_NORM)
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

void pln_fuse_norm_prologue(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (kernel->main.op != PLN_OP_LINEAR)
        return;
    const pln_buffer *x = kernel->product.x;
    const pln_kernel *producer = pln_producer(ir, x);
    if (!producer || producer->family != PLN_FAMILY_NORM)
        return;
    const char *reason = prologue_obstacle(&producer->norm, x);
    if (reason) {
        pln_note_miss(ir, pln_writer(x), group, reason);
        return;
    }
    pln_kernel fused = *kernel;
    fused.product.x = pln_ir_reshape(ir, producer->norm.x, &x->shape);
    fused.product.norm = producer->norm.norm;
    pln_merge_pair(ir, &fused, pln_writer(x), group);
}
