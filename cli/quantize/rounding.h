/* Turning a few rows of a matrix into MLX's affine codes. */
#ifndef PLANISH_CLI_QUANTIZE_ROUNDING_H
#define PLANISH_CLI_QUANTIZE_ROUNDING_H

#include "quantize/moments.h"

#include <planish/tensor.h>

typedef struct rounding {
    int bits, group;
    pln_dtype dtype;         /* of the scales and biases */
    const moments *inputs;   /* factored; or NULL, to round each weight to its nearest code */
    const float *importance; /* of each column's squared error */

    int64_t rows, columns;
    const float *values;   /* [rows, columns], all finite */
    uint8_t *codes;        /* [rows, columns * bits / 8], from a byte's lowest bit up */
    void *scales, *biases; /* [rows, columns / group] */
} rounding;

pln_status quantize_round(const rounding *job);

#endif
