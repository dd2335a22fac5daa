/* What every kind does with blocks of floats: load them, normalise them, run epilogues and store
 * them. Fused and unfused kernels share these, which is why their bits agree. */
#ifndef PLANISH_CPU_BLOCK_H
#define PLANISH_CPU_BLOCK_H

#include "backends/cpu/device/work.h"

/* The most floats, padding included, of a block that goes through an epilogue. */
enum { PLN_BLOCK_FLOATS = 4096 };

/* Where a block starts in a kernel's space. Its rows and columns are the last two axes. */
typedef struct pln_block_origin {
    int rank;
    int64_t index[PLN_MAX_SPACE_RANK];
} pln_block_origin;

/* A block's elements in a buffer. Strides count elements. */
typedef struct pln_window {
    pln_dtype dtype;
    const char *start;
    int64_t row_stride, column_stride;
} pln_window;

static inline pln_block pln_row_block(float *values, int64_t count) {
    return (pln_block){values, 1, count, pln_padded(count)};
}

pln_window pln_window_at(const pln_access *access, const pln_block_origin *place);

/* Copies elements, bits unchanged, to rows that are `stride` elements apart. */
void pln_copy_window(const pln_isa *isa, pln_window window, int64_t rows, int64_t columns,
                     void *target, int64_t stride);

void pln_load_window(const pln_isa *isa, pln_window window, const pln_block *block);

/* `count` neighbouring elements, from element `first`. */
void pln_load_run(const pln_isa *isa, const pln_buffer *buffer, int64_t first, int64_t count,
                  float *values);
void pln_store_run(const pln_isa *isa, const pln_buffer *buffer, int64_t first, int64_t count,
                   float *values);

void pln_apply_epilogue(const pln_isa *isa, const pln_epilogue *epilogue,
                        const pln_block_origin *place, const pln_block *block);

/* The epilogue and then the store, for a block at `row` and `column` of an output. */
void pln_finish_block(const pln_isa *isa, const pln_epilogue *epilogue, const pln_buffer *output,
                      int64_t row, int64_t column, const pln_block *block);

/* Normalises row `row` of some input, held with zero padding, and rounds it to `dtype`. */
void pln_normalize(const pln_isa *isa, const pln_norm *norm, pln_dtype dtype, int64_t row,
                   float *values, int64_t count);

#endif
