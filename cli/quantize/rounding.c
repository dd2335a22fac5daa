#include "quantize/rounding.h"

#include "common/arithmetic.h"
#include "quantize/grid.h"
#include "support/bytes.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

/* GRID_ROWS of the job's rows, or its last few and then zeros. */
typedef struct batch {
    const rounding *job;
    int64_t first, rows;
    grid_column *columns; /* the weights, each until it is replaced by its code */
    grid_column *errors;  /* for one block of the moments, in its order */
    grid *grids;
} batch;

static void load_columns(const batch *b) {
    const float *values = b->job->values + b->first * b->job->columns;
    for (int64_t i = 0; i < b->job->columns; i++)
        FOR_GRID_ROWS b->columns[i].at[r] = r < b->rows ? values[r * b->job->columns + i] : 0;
}

static pln_status choose_grids(const batch *b) {
    const rounding *job = b->job;
    for (int64_t first = 0; first < job->columns; first += job->group)
        PLN_TRY(grid_choose(b->columns + first, job->importance + first, job->group, job->bits,
                            job->dtype, &b->grids[first / job->group]));
    return PLN_OK;
}

/* Gives a column the codes nearest its weights plus `nudge`, and returns the weights' errors. */
static grid_column round_column(const batch *b, int64_t column, grid_column nudge) {
    const grid *g = &b->grids[column / b->job->group];
    float top = (float)((1 << b->job->bits) - 1);
    grid_column weights = b->columns[column], codes, errors;
    FOR_GRID_ROWS {
        float offset = weights.at[r] - g->bias[r];
        codes.at[r] = grid_nearest((offset + nudge.at[r]) * g->inverse[r], top);
        errors.at[r] = offset - codes.at[r] * g->scale[r];
    }
    b->columns[column] = codes;
    return errors;
}

static grid_column weighed_sum(const float *factors, const grid_column *columns, int64_t count) {
    grid_column sum = {{0}};
    for (int64_t i = 0; i < count; i++) {
        _Pragma("GCC unroll 8") FOR_GRID_ROWS sum.at[r] += factors[i] * columns[i].at[r];
    }
    return sum;
}

/* As moments.h explains: each column makes up for the errors of those rounded before it. */
static void round_with_feedback(const batch *b, const moments *m) {
    for (int64_t first = 0; first < m->columns; first += m->block) {
        for (int64_t j = m->block - 1; j >= 0; j--) {
            const float *u = m->matrix + (first + j) * m->block;
            int64_t column = m->order[first + j];
            grid_column nudge = weighed_sum(u + j + 1, b->errors + j + 1, m->block - j - 1);
            b->errors[j] =
                column < m->columns ? round_column(b, column, nudge) : (grid_column){{0}};
        }
    }
}

static pln_status store_row(const batch *b, int r) {
    const rounding *job = b->job;
    int64_t row = b->first + r, groups = job->columns / job->group;
    uint8_t *codes = job->codes + row * job->columns / 8 * job->bits;
    for (int64_t first = 0; first < job->columns; first += 8, codes += job->bits) {
        uint64_t word = 0;
        for (int i = 0; i < 8; i++)
            word |= (uint64_t)(int)b->columns[first + i].at[r] << i * job->bits;
        memcpy(codes, &word, (size_t)job->bits);
    }
    for (int64_t g = 0; g < groups; g++) {
        size_t at = (size_t)(row * groups + g) * pln_dtype_size(job->dtype);
        PLN_TRY(
            pln_convert(PLN_F32, &b->grids[g].scale[r], job->dtype, (char *)job->scales + at, 1));
        PLN_TRY(
            pln_convert(PLN_F32, &b->grids[g].bias[r], job->dtype, (char *)job->biases + at, 1));
    }
    return PLN_OK;
}

static pln_status round_batch(const batch *b) {
    load_columns(b);
    PLN_TRY(choose_grids(b));
    if (b->job->inputs)
        round_with_feedback(b, b->job->inputs);
    for (int64_t i = 0; !b->job->inputs && i < b->job->columns; i++)
        round_column(b, i, (grid_column){{0}});
    for (int r = 0; r < b->rows; r++)
        PLN_TRY(store_row(b, r));
    return PLN_OK;
}

pln_status quantize_round(const rounding *job) {
    batch b = {.job = job,
               .columns = calloc((size_t)job->columns, sizeof *b.columns),
               .errors = calloc(job->inputs ? (size_t)job->inputs->block : 1, sizeof *b.errors),
               .grids = calloc((size_t)(job->columns / job->group), sizeof *b.grids)};
    pln_status status = b.columns && b.errors && b.grids ? PLN_OK : pln_out_of_memory();
    for (; b.first < job->rows && !status; b.first += GRID_ROWS) {
        b.rows = pln_min(job->rows - b.first, GRID_ROWS);
        status = round_batch(&b);
    }
    free(b.columns);
    free(b.errors);
    free(b.grids);
    return status;
}
