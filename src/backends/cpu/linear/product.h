/* The pieces of a product, as the experts' kernel shares them with linears and matmuls. */
#ifndef PLANISH_CPU_PRODUCT_H
#define PLANISH_CPU_PRODUCT_H

#include "backends/cpu/device/block.h"

enum {
    /* Each thread prepares this few rows for itself, which costs less than a barrier. */
    PLN_MOST_PRIVATE_ROWS = 2,
    PLN_PREPARED_ROWS = 4, /* by one task */
    PLN_MOST_TASK_ROWS = 128,
    PLN_FEWEST_CODES_ROWS = 64, /* that repay multiply_codes */
};

/* product_input.c */

typedef enum pln_input_form { PLN_FLOATS_FORM, PLN_HALVES_FORM, PLN_SPANS_FORM } pln_input_form;

pln_input_form pln_form_for(const pln_work *work, const pln_buffer *weight);

/* Places the forms of `rows` prepared rows, in the shared scratch unless they are few. */
void pln_lay_out_input(pln_work *work, int64_t rows);

char *pln_prepared_input(const pln_work *work, const pln_worker *worker);

/* The elements from one chunk of columns to the next, in the form of halves. An odd number of cache
 * lines keeps a row's chunks out of each other's cache sets. */
static inline int64_t pln_halves_stride(const pln_product_shape *shape) {
    return (shape->rows | 1) * PLN_CHUNK_COLUMNS;
}

/* Row `source` of x, normalised, as floats. */
void pln_load_input_row(const pln_work *work, int64_t source, float *values);

/* Makes prepared row `row` from row `source` of x. */
void pln_prepare_row(const pln_work *work, const pln_worker *worker, int64_t source, int64_t row);

/* observe.c */

/* Adds a last stage, if the device has an observer. */
void pln_schedule_observer(pln_work *work);

/* row_tile.c */

/* What one task multiplies: prepared rows by a few tiles of a part's weight. */
typedef struct pln_row_tile {
    const pln_part *part;
    int64_t first_column; /* the weight's row that gives the part's column 0 */
    int64_t first_tile;
    int64_t row, rows;
} pln_row_tile;

/* Given the input's layout and `task_rows`, cuts each of `row_tiles` row tiles into tasks. */
void pln_cut_columns(pln_work *work, int64_t row_tiles);

/* The part's columns that a row tile covers, as an empty block in the thread's scratch. `column`
 * gets the first. */
pln_block pln_row_tile_sums(const pln_work *work, const pln_worker *worker,
                            const pln_row_tile *row_tile, int64_t *column);

/* Fills that block with the products, rounded and gated. */
void pln_multiply_row_tile(const pln_work *work, const pln_worker *worker,
                           const pln_row_tile *row_tile, const pln_block *block);

#endif
