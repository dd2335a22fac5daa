#include "backends/cpu/device/block.h"

#include <string.h>

pln_window pln_window_at(const pln_access *access, const pln_block_origin *place) {
    int64_t offset = access->offset;
    for (int axis = 0; axis < place->rank; axis++)
        offset += place->index[axis] * access->strides[axis];
    return (pln_window){.dtype = access->buffer->dtype,
                        .start = pln_element_at(access->buffer, offset),
                        .row_stride = place->rank > 1 ? access->strides[place->rank - 2] : 0,
                        .column_stride = place->rank > 0 ? access->strides[place->rank - 1] : 0};
}

PLN_INLINE void gather(char *target, const char *source, int64_t count, int64_t stride,
                       int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(target + i * size, source + i * stride * size, (size_t)size);
}

static void copy_rows(pln_window window, int64_t rows, int64_t columns, void *target,
                      int64_t stride) {
    int64_t size = pln_element_bytes(window.dtype);
    for (int64_t row = 0; row < rows; row++) {
        const char *from = window.start + row * window.row_stride * size;
        char *to = (char *)target + row * stride * size;
        if (window.column_stride == 1)
            memmove(to, from, (size_t)(columns * size));
        else if (size == 2)
            gather(to, from, columns, window.column_stride, 2);
        else
            gather(to, from, columns, window.column_stride, 4);
    }
}

void pln_copy_window(const pln_isa *isa, pln_window window, int64_t rows, int64_t columns,
                     void *target, int64_t stride) {
    int64_t size = pln_element_bytes(window.dtype), whole_rows = 0;
    if (window.row_stride == 1 && window.column_stride > 1) {
        int64_t whole_columns = columns / PLN_SQUARE * PLN_SQUARE;
        whole_rows = rows / PLN_SQUARE * PLN_SQUARE;
        isa->transpose(&(pln_rows_in){window.dtype, window.start, window.column_stride, 0},
                       whole_columns, whole_rows, target, stride);
        if (whole_columns < columns) {
            pln_window rest = window;
            rest.start += whole_columns * window.column_stride * size;
            copy_rows(rest, whole_rows, columns - whole_columns,
                      (char *)target + whole_columns * size, stride);
        }
    }
    if (whole_rows < rows) {
        window.start += whole_rows * size;
        copy_rows(window, rows - whole_rows, columns, (char *)target + whole_rows * stride * size,
                  stride);
    }
}

void pln_load_window(const pln_isa *isa, pln_window window, const pln_block *block) {
    if (window.column_stride == 1) {
        isa->widen(block, window.dtype, window.start, window.row_stride);
        return;
    }
    uint32_t gathered[PLN_BLOCK_FLOATS];
    pln_copy_window(isa, window, block->rows, block->columns, gathered, block->columns);
    isa->widen(block, window.dtype, gathered, block->columns);
}

void pln_load_run(const pln_isa *isa, const pln_buffer *buffer, int64_t first, int64_t count,
                  float *values) {
    pln_block block = pln_row_block(values, count);
    isa->widen(&block, buffer->dtype, pln_element_at(buffer, first), 0);
}

void pln_store_run(const pln_isa *isa, const pln_buffer *buffer, int64_t first, int64_t count,
                   float *values) {
    pln_block block = pln_row_block(values, count);
    isa->narrow(&block, buffer->dtype, pln_element_at(buffer, first), 0);
}

void pln_apply_epilogue(const pln_isa *isa, const pln_epilogue *epilogue,
                        const pln_block_origin *place, const pln_block *block) {
    _Alignas(64) float operand[PLN_BLOCK_FLOATS];
    int64_t count = block->rows * block->stride;
    for (int i = 0; i < epilogue->count; i++) {
        const pln_step *step = &epilogue->steps[i];
        const float *first = block->values, *second = NULL;
        if (step->operand.buffer) {
            pln_load_window(isa, pln_window_at(&step->operand, place),
                            &(pln_block){operand, block->rows, block->columns, block->stride});
            first = step->operand_is_first ? operand : block->values;
            second = step->operand_is_first ? block->values : operand;
        }
        if (step->op != PLN_OP_CAST)
            isa->apply(step->op, block->values, first, second, step->scalar, count);
        isa->round(step->dtype, block->values, count);
    }
}

void pln_finish_block(const pln_isa *isa, const pln_epilogue *epilogue, const pln_buffer *output,
                      int64_t row, int64_t column, const pln_block *block) {
    int64_t width = pln_shape_columns(&output->shape);
    if (epilogue->count > 0)
        pln_apply_epilogue(isa, epilogue, &(pln_block_origin){2, {row, column}}, block);
    isa->narrow(block, output->dtype, pln_element_at(output, row * width + column), width);
}
