#include "compiler/uses.h"

#include "compiler/ir.h"
#include "compiler/space.h"

static void add_read(pln_uses *uses, const pln_buffer *buffer) {
    if (buffer)
        uses->reads[uses->read_count++] = (pln_use){.buffer = buffer};
}

static void add_write(pln_uses *uses, const pln_buffer *buffer) {
    if (buffer)
        uses->writes[uses->write_count++] = buffer;
}

static void add_access(pln_uses *uses, const pln_access *access, const pln_space *space,
                       const pln_buffer *output) {
    if (access->buffer)
        uses->reads[uses->read_count++] =
            (pln_use){access->buffer, pln_access_is_whole(access, space) ? output : NULL};
}

static void add_epilogue(pln_uses *uses, const pln_epilogue *epilogue, pln_space space,
                         const pln_buffer *output) {
    for (int i = 0; i < epilogue->count; i++)
        add_access(uses, &epilogue->steps[i].operand, &space, output);
    add_write(uses, output);
}

static void add_norm(pln_uses *uses, const pln_norm *norm) {
    add_read(uses, norm->weight);
    add_read(uses, norm->bias);
    add_read(uses, norm->gate);
}

static void map_uses(const pln_map_kernel *map, pln_uses *uses) {
    pln_space space = pln_map_space(map);
    add_access(uses, &map->source, &space, map->output);
    add_epilogue(uses, &map->epilogue, space, map->output);
}

static void norm_uses(const pln_norm_kernel *norm, pln_uses *uses) {
    uses->reads[uses->read_count++] = (pln_use){norm->x, norm->residual ? NULL : norm->output};
    add_read(uses, norm->residual);
    add_norm(uses, &norm->norm);
    add_write(uses, norm->sum);
    add_epilogue(uses, &norm->epilogue, pln_row_space(norm->output), norm->output);
}

static void embed_uses(const pln_embed_kernel *embed, pln_uses *uses) {
    add_read(uses, embed->table);
    add_read(uses, embed->ids);
    add_epilogue(uses, &embed->epilogue, pln_row_space(embed->output), embed->output);
}

static void product_uses(const pln_product_kernel *product, pln_uses *uses) {
    add_read(uses, product->x);
    add_norm(uses, &product->norm);
    for (int i = 0; i < product->part_count; i++) {
        const pln_part *part = &product->parts[i];
        add_read(uses, part->weight);
        add_read(uses, part->up_weight);
        add_read(uses, part->bias);
        add_read(uses, part->up_bias);
        add_epilogue(uses, &part->epilogue, pln_row_space(part->output), part->output);
    }
}

static void heads_uses(const pln_heads_kernel *heads, pln_uses *uses) {
    add_read(uses, heads->q.source);
    add_norm(uses, &heads->q.norm);
    add_read(uses, heads->k.source);
    add_norm(uses, &heads->k.norm);
    add_read(uses, heads->v);
    add_norm(uses, &heads->v_norm);
    add_read(uses, heads->rotation.positions);
    add_read(uses, heads->rotation.frequencies);
    add_read(uses, heads->rotation.axes);
    add_read(uses, heads->sequences);
    add_read(uses, heads->positions);
    add_read(uses, heads->page_tables);
    add_read(uses, heads->horizons);
    add_read(uses, heads->sinks);
    add_read(uses, heads->bias);
    add_read(uses, heads->value_queries);
    add_write(uses, heads->output);
}

static void experts_uses(const pln_experts_kernel *experts, pln_uses *uses) {
    product_uses(&experts->product, uses);
    add_read(uses, experts->shares);
    if (experts->logits) {
        add_read(uses, experts->logits);
        add_read(uses, experts->routing_bias);
        add_write(uses, experts->experts);
        add_write(uses, experts->routed_shares);
    } else {
        add_read(uses, experts->experts);
    }
}

static void combine_uses(const pln_combine_kernel *combine, pln_uses *uses) {
    add_read(uses, combine->x);
    add_read(uses, combine->shares);
    add_epilogue(uses, &combine->epilogue, pln_row_space(combine->output), combine->output);
}

static void conv_uses(const pln_conv_kernel *conv, pln_uses *uses) {
    add_read(uses, conv->x);
    add_read(uses, conv->weight);
    add_read(uses, conv->slots);
    add_read(uses, conv->positions);
    add_epilogue(uses, &conv->epilogue, pln_row_space(conv->output), conv->output);
}

static void delta_uses(const pln_delta_kernel *delta, pln_uses *uses) {
    add_read(uses, delta->q.source);
    add_read(uses, delta->k.source);
    add_read(uses, delta->v.source);
    add_read(uses, delta->log_decay);
    add_read(uses, delta->beta);
    add_read(uses, delta->slots);
    add_read(uses, delta->positions);
    add_write(uses, delta->output);
}

static void call_uses(const pln_call *call, pln_uses *uses) {
    for (int i = 0; i < PLN_MAX_INPUTS; i++)
        add_read(uses, call->inputs[i]);
    for (int i = 0; i < PLN_MAX_OUTPUTS; i++)
        add_write(uses, call->outputs[i]);
}

void pln_kernel_uses(const pln_kernel *kernel, pln_uses *uses) {
    uses->read_count = uses->write_count = 0;
    switch (kernel->kind) {
    case PLN_KERNEL_PLAIN:
        call_uses(&kernel->main, uses);
        break;
    case PLN_KERNEL_MAP:
        map_uses(&kernel->map, uses);
        break;
    case PLN_KERNEL_NORM:
        norm_uses(&kernel->norm, uses);
        break;
    case PLN_KERNEL_EMBED:
        embed_uses(&kernel->embed, uses);
        break;
    case PLN_KERNEL_PRODUCT:
        product_uses(&kernel->product, uses);
        break;
    case PLN_KERNEL_HEADS:
        heads_uses(&kernel->heads, uses);
        break;
    case PLN_KERNEL_EXPERTS:
        experts_uses(&kernel->experts, uses);
        break;
    case PLN_KERNEL_COMBINE:
        combine_uses(&kernel->combine, uses);
        break;
    case PLN_KERNEL_CONV:
        conv_uses(&kernel->conv, uses);
        break;
    case PLN_KERNEL_DELTA:
        delta_uses(&kernel->delta, uses);
        break;
    }
}

bool pln_read_is_repeated(const pln_uses *uses, int read) {
    for (int i = 0; i < read; i++)
        if (pln_storage_of(uses->reads[i].buffer) == pln_storage_of(uses->reads[read].buffer))
            return true;
    return false;
}
