/* The device's form of the compiler's descriptions. */
#include "backends/cuda/device/state.h"

_Static_assert((int)PLN_CUDA_MAX_STEPS == (int)PLN_MAX_STEPS, "an epilogue must fit");

static void *pointer_to(const pln_buffer *buffer) {
    return buffer ? (void *)(uintptr_t)buffer->address : NULL;
}

int64_t pln_cuda_columns(const pln_buffer *buffer) {
    return buffer->shape.rank ? buffer->shape.dims[buffer->shape.rank - 1] : 1;
}

int64_t pln_cuda_rows(const pln_buffer *buffer) {
    int64_t rows = 1;
    for (int axis = 0; axis < buffer->shape.rank - 1; axis++)
        rows *= buffer->shape.dims[axis];
    return rows;
}

pln_cuda_array pln_cuda_array_of(const pln_buffer *buffer) {
    if (!buffer)
        return (pln_cuda_array){0, PLN_F32};
    return (pln_cuda_array){buffer->address, buffer->dtype};
}

pln_cuda_epilogue pln_cuda_epilogue_of(const pln_epilogue *epilogue) {
    pln_cuda_epilogue result = {.count = epilogue->count};
    for (int i = 0; i < epilogue->count; i++) {
        const pln_step *step = &epilogue->steps[i];
        pln_cuda_array operand = pln_cuda_array_of(step->operand.buffer);
        if (step->operand.buffer)
            operand.address += step->operand.offset * pln_dtype_size(operand.dtype);
        result.steps[i] = (pln_cuda_step){
            .operand = operand,
            .row_stride = step->operand.strides[0],
            .column_stride = step->operand.strides[1],
            .op = step->op,
            .dtype = step->dtype,
            .scalar = step->scalar,
            .operand_is_first = step->operand_is_first,
        };
    }
    return result;
}

pln_cuda_norm pln_cuda_norm_of(const pln_norm *norm) {
    return (pln_cuda_norm){
        .op = norm->op,
        .eps = norm->eps,
        .one_plus_weight = norm->one_plus_weight,
        .weight = pln_cuda_array_of(norm->weight),
        .bias = pln_cuda_array_of(norm->bias),
        .gate = pln_cuda_array_of(norm->gate),
    };
}

static pln_cuda_head_source head_source_of(const pln_heads *heads) {
    return (pln_cuda_head_source){
        .source = pln_cuda_array_of(heads->source),
        .norm = pln_cuda_norm_of(&heads->norm),
        .heads = heads->source ? (int)heads->source->shape.dims[1] : 0,
        .is_rotated = heads->is_rotated,
    };
}

static pln_cuda_rotation rotation_of(const pln_rotation *rotation) {
    if (!rotation->positions)
        return (pln_cuda_rotation){0};
    return (pln_cuda_rotation){
        .positions = pointer_to(rotation->positions),
        .axes = pointer_to(rotation->axes),
        .frequencies = pointer_to(rotation->frequencies),
        .pairs = (int)pln_cuda_columns(rotation->frequencies),
        .axis_count = (int)pln_cuda_rows(rotation->positions),
        .amplitude = rotation->amplitude,
        .interleaved = rotation->interleaved,
    };
}

static pln_cuda_pages pages_of(const pln_kernel *kernel) {
    const pln_heads_kernel *heads = &kernel->heads;
    if (!heads->page_tables)
        return (pln_cuda_pages){0};
    pln_cuda_pages pages = {
        .sequences = pointer_to(heads->sequences),
        .positions = pointer_to(heads->positions),
        .tables = pointer_to(heads->page_tables),
        .table_rows = (int)pln_cuda_rows(heads->page_tables),
        .table_columns = (int)pln_cuda_columns(heads->page_tables),
    };
    pln_cuda_locate_layer(kernel->main.params.cache, kernel->main.params.layer, &pages);
    return pages;
}

pln_cuda_heads pln_cuda_heads_of(pln_cuda_fault_sink *faults, const pln_kernel *kernel) {
    const pln_heads_kernel *heads = &kernel->heads;
    const pln_buffer *any = heads->q.source ? heads->q.source : heads->k.source;
    return (pln_cuda_heads){
        .q = head_source_of(&heads->q),
        .k = head_source_of(&heads->k),
        .v = pln_cuda_array_of(heads->v),
        .output = pln_cuda_array_of(heads->output),
        .v_norm = pln_cuda_norm_of(&heads->v_norm),
        .sinks = pointer_to(heads->sinks),
        .q_dtype = heads->q_dtype,
        .attention_dtype = heads->attention_dtype,
        .rotation = rotation_of(&heads->rotation),
        .pages = pages_of(kernel),
        .rows = any->shape.dims[0],
        .head_size = (int)pln_cuda_columns(any),
        .value_size = heads->page_tables ? (int)kernel->main.params.cache->layout.value_size : 0,
        .scale = kernel->main.params.scalar,
        .soft_cap = kernel->main.params.soft_cap,
        .window = kernel->main.params.window,
        .faults = faults,
    };
}
