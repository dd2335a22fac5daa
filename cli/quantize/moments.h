/* What a matrix's inputs are like, and so what rounding it costs.
 *
 * A row w that is rounded to q errs by (w - q) . x for an input x. Over all inputs the squared
 * error is (w - q)' H (w - q), where H, the Hessian, is the sum of x x'. Inputs are correlated, so
 * the columns that are not yet rounded can make up for much of the error in those that are. That is
 * GPTQ. With H = U' D U, for a unit upper triangle U and a diagonal D, the error is the sum of
 * D[j] * (e[j] + U[j, j+1:] . e[j+1:])^2, where e = w - q: so round the last column first, and aim
 * each at its weight plus that dot product.
 *
 * To bound the memory, only blocks on H's diagonal are kept. */
#ifndef PLANISH_CLI_QUANTIZE_MOMENTS_H
#define PLANISH_CLI_QUANTIZE_MOMENTS_H

#include <planish/base.h>

typedef struct moments {
    int64_t columns;
    int64_t blocks, block; /* how many, and their size; the last may run past the columns */
    int64_t count;         /* of inputs */
    float *matrix;         /* [blocks, block, block]: H, and once factored U, in `order` */

    /* Set by factoring. */
    int32_t *order; /* [blocks, block]: each block's columns, from the least excited to the most */
    float *importance; /* [blocks * block]: D, by column */
} moments;

/* Free it whatever this returns. */
pln_status moments_init(moments *m, int64_t columns, int64_t largest_block);
void moments_free(moments *m);

/* `caution` is how far to distrust the correlations, beside what few inputs call for: 0 for a
 * matrix that only multiplies. */
pln_status moments_factor(moments *m, float caution);

#endif
