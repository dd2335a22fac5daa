#include "backends/cpu/device/chain.h"

enum { AHEAD_BYTES = 4096 };

pln_rows_in pln_rows_of(pln_window window, int64_t columns) {
    int64_t size = pln_element_bytes(window.dtype), row_bytes = columns * size;
    bool has_gaps = window.row_stride > columns && row_bytes < 2 * AHEAD_BYTES;
    intptr_t ahead =
        has_gaps ? pln_ceil_div(AHEAD_BYTES, row_bytes) * window.row_stride * size : AHEAD_BYTES;
    return (pln_rows_in){window.dtype, window.start, window.row_stride, ahead};
}

bool pln_begin_chain(pln_chain *chain, const pln_buffer *output, int64_t offset, int64_t stride,
                     int64_t rows, int64_t columns) {
    chain->rows = rows;
    chain->columns = columns;
    chain->count = 0;
    chain->dtype = output->dtype;
    chain->target = pln_element_at(output, offset);
    chain->stride = stride;
    int64_t row_step = rows > 1 ? stride * pln_element_bytes(output->dtype) : 0;
    chain->is_streamed =
        pln_is_large(output) && (uintptr_t)chain->target % 64 == 0 && row_step % 64 == 0;
    return columns % PLN_CHAIN_COLUMNS == 0;
}

static bool link_step(pln_link *link, const pln_step *step, const pln_block_origin *place,
                      int64_t columns) {
    *link = (pln_link){.op = step->op, .dtype = step->dtype, .factor = step->scalar};
    if (step->op == PLN_OP_SCALE || step->op == PLN_OP_CAST)
        return true;
    bool is_gate = step->op == PLN_OP_SILU_MUL && !step->operand_is_first;
    if (step->op != PLN_OP_ADD && step->op != PLN_OP_MUL && !is_gate)
        return false;
    pln_window operand = pln_window_at(&step->operand, place);
    link->operand = pln_rows_of(operand, columns);
    return operand.column_stride == 1;
}

bool pln_link_epilogue(pln_chain *chain, const pln_epilogue *epilogue,
                       const pln_block_origin *place) {
    for (int i = 0; i < epilogue->count; i++) {
        if (!link_step(&chain->links[chain->count++], &epilogue->steps[i], place, chain->columns))
            return false;
    }
    /* The store does the last rounding. */
    if (chain->count > 0 && chain->links[chain->count - 1].dtype == chain->dtype)
        chain->links[chain->count - 1].dtype = PLN_F32;
    return true;
}
