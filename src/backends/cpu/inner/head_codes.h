/* The quantised cache's heads, as core/cache_codes.h defines them. */
#ifndef PLANISH_CPU_INNER_HEAD_CODES_H
#define PLANISH_CPU_INNER_HEAD_CODES_H

#include <math.h>

#include "backends/cpu/inner/vector.h"
#include "core/cache_codes.h"
#include "core/half.h"

/* The transform of one vector: element j is negated in the lanes that share an odd number of bits
 * with j. */
PLN_INLINE floats hadamard_of_lanes(const float *values) {
    floats total = {0};
    PLN_UNROLL
    for (uint32_t j = 0; j < LANES; j++) {
        words shared = lane_numbers() & j;
        shared ^= shared >> 2;
        total += (floats)((words)splat(values[j]) ^ (shared ^ shared >> 1) << 31);
    }
    return total;
}

static void rotate_head(float *head, int size) {
    int block = pln_rotation_block(size);
    float factor = 1 / sqrtf((float)block);
    for (int i = 0; i < size; i += LANES)
        store(head + i, hadamard_of_lanes(head + i) * factor);
    for (int stride = LANES; stride < block; stride *= 2) {
        for (int i = 0; i < size; i = (i + stride + LANES) & ~stride) {
            floats low = load(head + i), high = load(head + i + stride);
            store(head + i, low + high);
            store(head + i + stride, low - high);
        }
    }
}

static float quantize_head(const float *head, int size, int bits, int8_t *codes) {
    ints magnitudes = {0};
    for (int i = 0; i < size; i += LANES)
        magnitudes = larger_ints(magnitudes, (ints)load(head + i) & 0x7fffffff);
    float limit = (float)pln_largest_code(bits);
    float scale = pln_f32_from_bits((uint32_t)largest_lane(magnitudes)) / limit;
    if (scale == 0 || !isfinite(scale)) {
        memset(codes, 0, (size_t)size);
        return scale == 0 ? 0 : NAN;
    }
    for (int i = 0; i < size; i += LANES) {
        floats code = clamp(load(head + i) / scale, -limit, limit);
        store_bytes(codes + i, (ints)((words)(code + ROUNDER) - ROUNDER_BITS));
    }
    return scale;
}

static void spread_nibbles(const char *source, int64_t rows, int64_t bytes, intptr_t ahead,
                           char *target) {
    for (int64_t row = 0; row < rows; row++, source += bytes, target += 2 * bytes) {
        int64_t i = 0;
        for (; i + LANES * 4 <= bytes; i += LANES * 4) {
            pln_prefetch(source + i, ahead, false);
            store(target + i, (floats)(load_words(source + i) << 4 & 0xf0f0f0f0));
            store(target + bytes + i, (floats)(load_words(source + i) & 0xf0f0f0f0));
        }
        for (; i < bytes; i += 8) {
            uint64_t both;
            memcpy(&both, source + i, sizeof both);
            uint64_t low = both << 4 & 0xf0f0f0f0f0f0f0f0, high = both & 0xf0f0f0f0f0f0f0f0;
            memcpy(target + i, &low, sizeof low);
            memcpy(target + bytes + i, &high, sizeof high);
        }
    }
}

#endif
