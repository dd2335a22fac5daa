/* What a quantised cache holds for one head of one key or value, as cache.h describes it. Devices
 * may order the codes as they like, and differ in the last bits of the arithmetic.
 *
 * The rotation is orthonormal and its own inverse. So attention rotates the query, multiplies each
 * product with a key's codes by that key's scale, weighs each value's codes by its probability
 * times its scale, and rotates the result. */
#ifndef PLANISH_CORE_CACHE_CODES_H
#define PLANISH_CORE_CACHE_CODES_H

#include <stdint.h>

static inline int pln_rotation_block(int head_size) {
    return head_size & -head_size;
}

/* Codes run from minus this to this. */
static inline int pln_largest_code(int bits) {
    return (1 << (bits - 1)) - 1;
}

void pln_rotate_head(float *head, int size);

/* Gives the codes of a rotated head, and returns its scale. The codes are zeros if the scale is
 * zero, or if an element is not finite, which makes the scale NaN. */
float pln_quantize_head(const float *rotated, int size, int bits, int8_t *codes);

#endif
