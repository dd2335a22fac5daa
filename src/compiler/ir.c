#include "compiler/ir.h"

#include <stdlib.h>

static const pln_buffer *add_view(pln_ir *ir, const pln_buffer *description, pln_storage *storage) {
    pln_view *view = malloc(sizeof *view);
    if (!view) {
        ir->out_of_memory = true;
        return NULL;
    }
    *view = (pln_view){.buffer = *description, .storage = storage, .next = ir->views};
    ir->views = view;
    return &view->buffer;
}

const pln_buffer *pln_ir_buffer(pln_ir *ir, const pln_buffer *description) {
    pln_storage *storage = malloc(sizeof *storage);
    if (!storage) {
        ir->out_of_memory = true;
        return NULL;
    }
    *storage = (pln_storage){.next = ir->storages,
                             .number = ir->storages ? ir->storages->number + 1 : 0,
                             .bytes = pln_buffer_bytes(description),
                             .writer = PLN_NO_GROUP,
                             .last_reader = PLN_NO_GROUP,
                             .last_product = PLN_NO_GROUP};
    ir->storages = storage;
    return add_view(ir, description, storage);
}

const pln_buffer *pln_ir_reshape(pln_ir *ir, const pln_buffer *buffer, const pln_shape *shape) {
    if (pln_shape_equal(&buffer->shape, shape))
        return buffer;
    pln_buffer description = *buffer;
    description.shape = *shape;
    const pln_buffer *view = add_view(ir, &description, pln_storage_of(buffer));
    return view ? view : buffer;
}

int pln_ir_group_of(const pln_ir *ir, int op) {
    while (op != PLN_NO_GROUP && ir->groups[op].merged_into != PLN_NO_GROUP)
        op = ir->groups[op].merged_into;
    return op;
}

void pln_ir_drop_groups(pln_ir *ir) {
    free(ir->groups);
    free(ir->order);
    free(ir->waiting);
    free(ir->outputs);
    ir->groups = NULL;
    ir->order = ir->waiting = NULL;
    ir->outputs = NULL;
}

void pln_ir_free(pln_ir *ir) {
    for (pln_view *view = ir->views, *next; view; view = next) {
        next = view->next;
        free(view);
    }
    for (pln_storage *storage = ir->storages, *next; storage; storage = next) {
        next = storage->next;
        pln_tensor_free(storage->tensor);
        free(storage);
    }
    for (int i = 0; i < ir->cache_count; i++)
        pln_cache_free(ir->caches[i].cache);
    for (int i = 0; i < ir->team_count; i++)
        pln_group_free(ir->teams[i]);
    pln_ir_drop_groups(ir);
    free(ir->caches);
    free(ir->teams);
    free(ir->ops);
    free(ir->misses);
    free(ir->kernels);
    free(ir->first_ops);
    pln_device_free(ir->device);
    *ir = (pln_ir){0};
}
