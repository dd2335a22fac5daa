/* An elementwise op joins the kernel that makes one of its operands, as a last step. */
#include "compiler/fuse.h"

static const char *const uneven = "an operand does not broadcast over the first kernel's axes";

/* Adds the map's steps to an epilogue in `space`, and makes `*output` the map's. */
static const char *append(pln_ir *ir, const pln_map_kernel *map, const pln_space *space,
                          pln_epilogue *epilogue, const pln_buffer **output) {
    if (epilogue->count + map->epilogue.count > PLN_MAX_STEPS)
        return "the epilogue is full";
    pln_epilogue steps = map->epilogue;
    pln_space own_space = pln_map_space(map);
    if (!pln_epilogue_move(&steps, &own_space, space))
        return uneven;
    for (int i = 0; i < steps.count; i++)
        epilogue->steps[epilogue->count++] = steps.steps[i];
    *output = pln_ir_reshape(ir, map->output, &(*output)->shape);
    return NULL;
}

static const char *append_to_rows(pln_ir *ir, const pln_map_kernel *map, pln_epilogue *epilogue,
                                  const pln_buffer **output) {
    pln_space space = pln_row_space(*output);
    return append(ir, map, &space, epilogue, output);
}

static const char *append_to_map(pln_ir *ir, const pln_map_kernel *map, pln_map_kernel *fused) {
    pln_space own_space = pln_map_space(map);
    if (!pln_map_refine(fused, &own_space))
        return uneven;
    pln_space space = pln_map_space(fused);
    const char *reason = append(ir, map, &space, &fused->epilogue, &fused->output);
    pln_map_simplify(fused);
    return reason;
}

/* Heads have no epilogue, but can round once more on their way out. */
static const char *append_to_heads(pln_ir *ir, const pln_map_kernel *map, pln_kernel *fused) {
    pln_heads_kernel *heads = &fused->heads;
    bool is_attention = fused->main.op == PLN_OP_CACHE_ATTENTION;
    pln_dtype unrounded = is_attention ? heads->attention_dtype : heads->q.source->dtype;
    if (!pln_only_rounds(&map->epilogue) || heads->output->dtype != unrounded)
        return "one cast is all that can follow RoPE or attention";
    heads->output = pln_ir_reshape(ir, map->output, &heads->output->shape);
    if (!is_attention)
        heads->q_dtype = heads->output->dtype;
    return NULL;
}

static pln_part *part_writing(pln_product_kernel *product, const pln_buffer *buffer) {
    pln_part *part = product->parts;
    while (pln_storage_of(part->output) != pln_storage_of(buffer))
        part++;
    return part;
}

/* Tries to run `map`, which stands for `group`, at the end of the kernel that makes its source. */
static const char *join_source(pln_ir *ir, int group, const pln_map_kernel *map) {
    pln_kernel fused = *pln_producer(ir, map->source.buffer);
    const char *reason;
    if (fused.kind == PLN_KERNEL_MAP) {
        reason = append_to_map(ir, map, &fused.map);
    } else if (fused.kind == PLN_KERNEL_NORM) {
        reason = append_to_rows(ir, map, &fused.norm.epilogue, &fused.norm.output);
    } else if (fused.kind == PLN_KERNEL_EMBED) {
        reason = append_to_rows(ir, map, &fused.embed.epilogue, &fused.embed.output);
    } else if (fused.kind == PLN_KERNEL_COMBINE) {
        reason = append_to_rows(ir, map, &fused.combine.epilogue, &fused.combine.output);
    } else if (fused.kind == PLN_KERNEL_CONV) {
        reason = append_to_rows(ir, map, &fused.conv.epilogue, &fused.conv.output);
    } else if (fused.kind == PLN_KERNEL_PRODUCT || fused.kind == PLN_KERNEL_EXPERTS) {
        pln_part *part = part_writing(&fused.product, map->source.buffer);
        reason = append_to_rows(ir, map, &part->epilogue, &part->output);
    } else {
        reason = append_to_heads(ir, map, &fused);
    }
    if (reason)
        return reason;
    return pln_merge(ir, &fused, (int[]){pln_writer(map->source.buffer), group}, 2);
}

/* The same map, with its first step's operand as the running value. */
static pln_map_kernel swap_operands(const pln_map_kernel *map) {
    pln_map_kernel swapped = *map;
    pln_step *step = &swapped.epilogue.steps[0];
    swapped.source = step->operand;
    step->operand = map->source;
    step->operand_is_first = !step->operand_is_first;
    return swapped;
}

/* The position of the kernel that the map's source comes from, or -1 if it is not one to join. */
static int host_position(const pln_ir *ir, const pln_map_kernel *map, bool products_only) {
    if (!pln_map_reads_whole(map, &map->source))
        return -1;
    const pln_kernel *host = pln_producer(ir, map->source.buffer);
    if (!host || host->kind == PLN_KERNEL_PLAIN || host->kind == PLN_KERNEL_DELTA ||
        (products_only && host->kind != PLN_KERNEL_PRODUCT))
        return -1;
    return ir->groups[pln_writer(map->source.buffer)].position;
}

/* A shared expert's sum with the others is left to the kernel that combines those. */
static bool reads_combined(const pln_ir *ir, const pln_map_kernel *map) {
    const pln_kernel *host = map->source.buffer ? pln_producer(ir, map->source.buffer) : NULL;
    return host && host->kind == PLN_KERNEL_COMBINE;
}

static void fuse(pln_ir *ir, int group, bool products_only) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    if (kernel->kind != PLN_KERNEL_MAP)
        return;
    pln_map_kernel ways[2] = {kernel->map, swap_operands(&kernel->map)};
    if (products_only && (reads_combined(ir, &ways[0]) || reads_combined(ir, &ways[1])))
        return;
    int positions[2] = {host_position(ir, &ways[0], products_only),
                        host_position(ir, &ways[1], products_only)};
    /* The later kernel is tried first: by then the other operand is ready. */
    int best = positions[1] > positions[0];
    if (positions[best] < 0)
        return;
    const char *reason = join_source(ir, group, &ways[best]);
    if (!reason || (positions[!best] >= 0 && !join_source(ir, group, &ways[!best])))
        return;
    if (!products_only)
        pln_note_miss(ir, pln_writer(ways[best].source.buffer), group, reason);
}

/* Tries to have a step read what a lone slice would have copied, where it lies. */
static void read_in_place(pln_ir *ir, int group, int part, int step) {
    pln_kernel fused = ir->groups[group].kernel;
    pln_access *operand = &fused.product.parts[part].epilogue.steps[step].operand;
    pln_space space = pln_row_space(fused.product.parts[part].output);
    const pln_kernel *slice = operand->buffer ? pln_producer(ir, operand->buffer) : NULL;
    if (!slice || slice->main.op != PLN_OP_SLICE || slice->op_count > 1 ||
        !pln_access_is_whole(operand, &space))
        return;
    int writer = pln_writer(operand->buffer);
    pln_space own_space = pln_map_space(&slice->map);
    *operand = slice->map.source;
    if (pln_access_move(operand, &own_space, &space))
        pln_merge_pair(ir, &fused, writer, group);
}

void pln_fuse_sliced_operands(pln_ir *ir, int group) {
    const pln_kernel *kernel = &ir->groups[group].kernel;
    for (int i = 0; kernel->kind == PLN_KERNEL_PRODUCT && i < kernel->product.part_count; i++) {
        for (int step = 0; step < kernel->product.parts[i].epilogue.count; step++)
            read_in_place(ir, group, i, step);
    }
}

void pln_fuse_product_epilogue(pln_ir *ir, int group) {
    fuse(ir, group, true);
}

void pln_fuse_epilogue(pln_ir *ir, int group) {
    fuse(ir, group, false);
}
