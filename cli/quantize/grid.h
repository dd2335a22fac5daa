/* Choosing a group's grid: the values code * scale + bias to which its weights are rounded.
 *
 * Rows are independent, so GRID_ROWS of them go side by side, a row to a vector lane. */
#ifndef PLANISH_CLI_QUANTIZE_GRID_H
#define PLANISH_CLI_QUANTIZE_GRID_H

#include <planish/tensor.h>

enum { GRID_ROWS = 32 };

/* Runs the next statement for each row r. The compiler makes vector code of it. */
#define FOR_GRID_ROWS for (int r = 0; r < GRID_ROWS; r++)

/* One column of those rows. */
typedef struct grid_column {
    float at[GRID_ROWS];
} grid_column;

typedef struct grid {
    float scale[GRID_ROWS], bias[GRID_ROWS];
    float inverse[GRID_ROWS]; /* of the scale, or 0 if that is */
} grid;

/* Looks for the grid with the least squared error over `count` finite columns, each weighed by its
 * importance. Its scales and biases are exact in `dtype`. */
pln_status grid_choose(const grid_column *columns, const float *importance, int count, int bits,
                       pln_dtype dtype, grid *chosen);

/* The code from 0 to `top` that is nearest a position on the grid. */
static inline float grid_nearest(float position, float top) {
    position = position > 0 ? position : 0;
    position = position < top ? position : top;
    return position + 0x1p23f - 0x1p23f;
}

#endif
