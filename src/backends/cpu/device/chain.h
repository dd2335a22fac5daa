/* The quick way from memory to memory: the commonest elementwise steps, run in registers. It gives
 * the bits of block.h's way, which takes whatever this declines. */
#ifndef PLANISH_CPU_CHAIN_H
#define PLANISH_CPU_CHAIN_H

#include "backends/cpu/device/block.h"

/* Too large to stay in the caches. */
static inline bool pln_is_large(const pln_buffer *output) {
    return pln_shape_elements(&output->shape) * pln_element_bytes(output->dtype) >= 32 << 20;
}

static inline int64_t pln_task_elements(const pln_buffer *output) {
    return pln_is_large(output) ? 16 * PLN_BLOCK_FLOATS : PLN_BLOCK_FLOATS;
}

/* A window whose columns are neighbours, `columns` wide. */
pln_rows_in pln_rows_of(pln_window window, int64_t columns);

/* Starts a chain with no links, which moves bits unchanged if its dtypes agree. It writes from
 * element `offset` of `output`, in rows that are `stride` apart. The caller gives it a source.
 * False if it cannot take such rows. */
bool pln_begin_chain(pln_chain *chain, const pln_buffer *output, int64_t offset, int64_t stride,
                     int64_t rows, int64_t columns);

/* False if a step is not one for a chain. */
bool pln_link_epilogue(pln_chain *chain, const pln_epilogue *epilogue,
                       const pln_block_origin *place);

#endif
