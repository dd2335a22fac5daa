/* The int8 product, on Arm's matrix instruction. */
#define DOT_PAIRS_ROWS 1

#include "backends/cpu/inner/neon.h"

#include "backends/cpu/inner/int8_product.h"

void pln_multiply_int8_i8mm(const pln_tile_product *product, const pln_int8_span *x,
                            int64_t stride) {
    multiply_int8(product, x, stride);
}
