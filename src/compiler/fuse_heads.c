/* Fusions on the way to attention. RoPE takes in the norm before it, and a cache write takes in
 * the preparation of its keys and values. The queries' preparation then joins the write, and at
 * decode the whole becomes attention's prologue. */
#include "compiler/fuse.h"

/* A kernel that only prepares heads, in the terms of the kernel that would take it in. */
typedef struct preparation {
    int group;
    pln_heads heads;
    pln_rotation rotation;
    bool is_rounded; /* to another dtype than the source's */
} preparation;

static bool is_head_norm(const pln_norm_kernel *norm, const pln_buffer *heads) {
    return norm->norm.op == PLN_OP_RMS_NORM && !norm->residual &&
           pln_only_rounds(&norm->epilogue) &&
           pln_shape_columns(&norm->x->shape) == pln_shape_columns(&heads->shape);
}

static bool is_cast(const pln_map_kernel *map) {
    return pln_only_rounds(&map->epilogue) && pln_map_reads_whole(map, &map->source);
}

static bool find_preparation(pln_ir *ir, const pln_buffer *heads, preparation *found) {
    const pln_kernel *kernel = pln_producer(ir, heads);
    if (!kernel)
        return false;
    *found = (preparation){.group = pln_writer(heads)};
    if (kernel->main.op == PLN_OP_ROPE &&
        pln_shape_equal(&kernel->heads.output->shape, &heads->shape)) {
        found->heads = kernel->heads.q;
        found->rotation = kernel->heads.rotation;
    } else if (kernel->kind == PLN_KERNEL_NORM && is_head_norm(&kernel->norm, heads)) {
        found->heads.source = pln_ir_reshape(ir, kernel->norm.x, &heads->shape);
        found->heads.norm = kernel->norm.norm;
    } else if (kernel->kind == PLN_KERNEL_MAP && is_cast(&kernel->map)) {
        found->heads.source = pln_ir_reshape(ir, kernel->map.source.buffer, &heads->shape);
    } else {
        return false;
    }
    found->is_rounded = found->heads.source->dtype != heads->dtype;
    return true;
}

static bool same_rotation(const pln_rotation *a, const pln_rotation *b) {
    return pln_same_data(a->positions, b->positions) &&
           pln_same_data(a->frequencies, b->frequencies) && pln_same_data(a->axes, b->axes) &&
           a->amplitude == b->amplitude && a->interleaved == b->interleaved;
}

static void fuse_rope(pln_ir *ir, int group) {
    pln_kernel fused = ir->groups[group].kernel;
    preparation q;
    if (!find_preparation(ir, fused.heads.q.source, &q) || q.heads.is_rotated || q.is_rounded)
        return;
    fused.heads.q = q.heads;
    fused.heads.q.is_rotated = true;
    pln_merge_pair(ir, &fused, q.group, group);
}

static void fuse_keys(pln_ir *ir, int group) {
    pln_kernel fused = ir->groups[group].kernel;
    preparation k;
    if (!find_preparation(ir, fused.heads.k.source, &k) || k.is_rounded)
        return;
    fused.heads.k = k.heads;
    fused.heads.rotation = k.rotation;
    pln_merge_pair(ir, &fused, k.group, group);
}

static void fuse_values(pln_ir *ir, int group) {
    pln_kernel fused = ir->groups[group].kernel;
    preparation v;
    if (!find_preparation(ir, fused.heads.v, &v) || v.is_rounded || v.heads.is_rotated)
        return;
    fused.heads.v = v.heads.source;
    fused.heads.v_norm = v.heads.norm;
    pln_merge_pair(ir, &fused, v.group, group);
}

/* The group just before attention on its cache, if that writes the same rows of the same layer. */
static int matching_write(const pln_ir *ir, int group) {
    int previous = pln_ir_group_of(ir, ir->groups[group].after);
    if (previous == PLN_NO_GROUP)
        return PLN_NO_GROUP;
    const pln_kernel *write = &ir->groups[previous].kernel, *attention = &ir->groups[group].kernel;
    bool matches = write->main.op == PLN_OP_CACHE_WRITE &&
                   write->main.params.layer == attention->main.params.layer &&
                   pln_same_data(write->heads.sequences, attention->heads.sequences) &&
                   pln_same_data(write->heads.positions, attention->heads.positions) &&
                   pln_same_data(write->heads.page_tables, attention->heads.page_tables);
    return matches ? previous : PLN_NO_GROUP;
}

static void join_queries_to_write(pln_ir *ir, const preparation *q, const pln_buffer *prepared,
                                  int write) {
    pln_kernel fused = ir->groups[write].kernel;
    if (q->heads.is_rotated) {
        if (fused.heads.k.is_rotated && !same_rotation(&q->rotation, &fused.heads.rotation)) {
            pln_note_miss(ir, q->group, write, "queries and keys are rotated differently");
            return;
        }
        fused.heads.rotation = q->rotation;
    }
    fused.heads.q = q->heads;
    fused.heads.q_dtype = prepared->dtype;
    fused.heads.output = prepared;
    pln_merge_pair(ir, &fused, q->group, write);
}

static void join_queries_to_attention(pln_ir *ir, const preparation *q, int group) {
    pln_kernel fused = ir->groups[group].kernel;
    fused.heads.q = q->heads;
    fused.heads.rotation = q->rotation;
    pln_merge_pair(ir, &fused, q->group, group);
}

static void join_write_to_attention(pln_ir *ir, int write, int group) {
    const pln_heads_kernel *prologue = &ir->groups[write].kernel.heads;
    pln_kernel fused = ir->groups[group].kernel;
    if (prologue->q.source)
        fused.heads.q = prologue->q;
    fused.heads.k = prologue->k;
    fused.heads.v = prologue->v;
    fused.heads.v_norm = prologue->v_norm;
    fused.heads.rotation = prologue->rotation;
    pln_merge_pair(ir, &fused, write, group);
}

static void fuse_attention(pln_ir *ir, int group) {
    const pln_buffer *queries = ir->groups[group].kernel.heads.q.source;
    int write = matching_write(ir, group);
    preparation q;
    bool is_prepared = find_preparation(ir, queries, &q);
    if (write != PLN_NO_GROUP && is_prepared)
        join_queries_to_write(ir, &q, queries, write);
    if (ir->options.phase != PLN_DECODE)
        return;
    if (write != PLN_NO_GROUP)
        join_write_to_attention(ir, write, group);
    else if (is_prepared)
        join_queries_to_attention(ir, &q, group);
}

void pln_fuse_heads(pln_ir *ir, int group) {
    pln_op op = ir->groups[group].kernel.main.op;
    if (op == PLN_OP_ROPE)
        fuse_rope(ir, group);
    if (op == PLN_OP_CACHE_WRITE) {
        fuse_keys(ir, group);
        fuse_values(ir, group);
    }
    if (op == PLN_OP_CACHE_ATTENTION)
        fuse_attention(ir, group);
}
