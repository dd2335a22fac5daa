/* The delta rule takes in the L2 norms and scale of its queries and keys, and then reads its heads
 * straight from the rows that they were sliced from. */
#include "compiler/fuse.h"

enum { Q, K, V };

static pln_delta_heads *heads_of(pln_kernel *kernel, int which) {
    return which == Q ? &kernel->delta.q : which == K ? &kernel->delta.k : &kernel->delta.v;
}

static bool only_scales(const pln_epilogue *epilogue) {
    return epilogue->count == 0 || (epilogue->count == 1 && epilogue->steps[0].op == PLN_OP_SCALE);
}

static void take_norm(pln_ir *ir, int group, int which) {
    pln_kernel fused = ir->groups[group].kernel;
    pln_delta_heads *heads = heads_of(&fused, which);
    const pln_buffer *normed = heads->source;
    const pln_kernel *producer = pln_producer(ir, normed);
    if (!producer || producer->main.op != PLN_OP_L2_NORM)
        return;
    const pln_norm_kernel *norm = &producer->norm;
    if (!only_scales(&norm->epilogue) ||
        pln_shape_columns(&norm->x->shape) != pln_shape_columns(&normed->shape))
        return;
    heads->source = pln_ir_reshape(ir, norm->x, &normed->shape);
    heads->norm = norm->norm;
    heads->scale = norm->epilogue.count ? norm->epilogue.steps[0].scalar : 1;
    pln_merge_pair(ir, &fused, pln_writer(normed), group);
}

static void take_slice(pln_ir *ir, int group, int which) {
    pln_kernel fused = ir->groups[group].kernel;
    pln_delta_heads *heads = heads_of(&fused, which);
    const pln_buffer *sliced = heads->source;
    const pln_kernel *producer = pln_producer(ir, sliced);
    if (!producer || producer->main.op != PLN_OP_SLICE || producer->kind != PLN_KERNEL_MAP ||
        producer->map.epilogue.count > 0)
        return;
    int64_t rows = sliced->shape.dims[0], width = heads->pitch;
    pln_space from = pln_map_space(&producer->map), to = {2, {rows, width}};
    pln_access read = producer->map.source;
    if (!pln_access_move(&read, &from, &to) || (width > 1 && read.strides[1] != 1))
        return;
    heads->source = read.buffer;
    heads->offset = read.offset;
    heads->pitch = rows > 1 ? read.strides[0] : width;
    pln_merge_pair(ir, &fused, pln_writer(sliced), group);
}

void pln_fuse_delta(pln_ir *ir, int group) {
    if (ir->groups[group].kernel.kind != PLN_KERNEL_DELTA)
        return;
    for (int which = Q; which <= V; which++) {
        if (which != V)
            take_norm(ir, group, which);
        take_slice(ir, group, which);
    }
}
