#include "core/cache_codes.h"

#include <math.h>

void pln_rotate_head(float *head, int size) {
    int block = pln_rotation_block(size);
    for (int stride = 1; stride < block; stride *= 2) {
        for (int start = 0; start < size; start += 2 * stride) {
            for (int i = start; i < start + stride; i++) {
                float low = head[i], high = head[i + stride];
                head[i] = low + high;
                head[i + stride] = low - high;
            }
        }
    }
    float factor = 1 / sqrtf((float)block);
    for (int i = 0; i < size; i++)
        head[i] *= factor;
}

float pln_quantize_head(const float *rotated, int size, int bits, int8_t *codes) {
    float largest = 0, limit = (float)pln_largest_code(bits);
    for (int i = 0; i < size && !isnan(largest); i++)
        largest = isfinite(rotated[i]) ? fmaxf(largest, fabsf(rotated[i])) : NAN;
    float scale = largest / limit;
    /* A subnormal scale is coarse enough to send a code past the limit. */
    for (int i = 0; i < size; i++)
        codes[i] = (int8_t)(scale > 0 ? fminf(fmaxf(rintf(rotated[i] / scale), -limit), limit) : 0);
    return scale;
}
