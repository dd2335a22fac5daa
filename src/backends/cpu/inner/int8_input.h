/* Rounds a linear's input into the spans that isa.h describes. */
#ifndef PLANISH_CPU_INNER_INT8_INPUT_H
#define PLANISH_CPU_INNER_INT8_INPUT_H

#include "backends/cpu/inner/vector.h"
#include "core/half.h"

/* A peak is the bits of a magnitude, with its column in the low byte. NaN is the highest. */
enum {
    COLUMN_MASK = PLN_SPAN_COLUMNS - 1,
    LOWEST_PEAK = 0x06000000, /* about 2e-35: 127 over this is finite */
    MOST_HALVINGS = 60,       /* so that no sum is subnormal */
};

PLN_INLINE int32_t peak_of_chunk(const float *values, int chunk) {
    ints peaks = {0};
    PLN_UNROLL
    for (int i = 0; i < PLN_CHUNK_COLUMNS; i += LANES) {
        int column = chunk * PLN_CHUNK_COLUMNS + i;
        ints magnitudes = (ints)load(values + column) & (INT32_MAX - COLUMN_MASK);
        peaks = larger_ints(peaks, magnitudes | ((ints)lane_numbers() + column));
    }
    return largest_lane(peaks);
}

PLN_INLINE int32_t highest_peak(const int32_t peaks[PLN_SPAN_CHUNKS]) {
    int32_t highest = 0;
    PLN_UNROLL
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++)
        highest = peaks[chunk] > highest ? peaks[chunk] : highest;
    return highest;
}

/* No less than the magnitude. */
PLN_INLINE int32_t bound_of(int32_t peak) {
    return (peak > LOWEST_PEAK ? peak : LOWEST_PEAK) | COLUMN_MASK;
}

/* It is never padding, which the weight lacks: of zeros it takes the first. */
PLN_INLINE void take_outlier(float *values, int32_t peaks[PLN_SPAN_CHUNKS], pln_int8_span *span) {
    int32_t peak = highest_peak(peaks), column = peak > COLUMN_MASK ? peak & COLUMN_MASK : 0;
    span->outlier = values[column];
    span->outlier_column = (uint32_t)column;
    span->outlier_shift = column % 2 ? 0 : 16;
    memset(span->pick, 0, sizeof span->pick);
    span->pick[column % 4] = 1;
    values[column] = 0;
    peaks[column / PLN_CHUNK_COLUMNS] = peak_of_chunk(values, column / PLN_CHUNK_COLUMNS);
}

/* `steps` has each chunk's 2^-k. */
PLN_INLINE void sum_codes(pln_int8_span *span, const float steps[PLN_SPAN_CHUNKS]) {
    static const int8_t ones[16] = {1, 1, 1, 1};
    int32_t quads[PLN_SPAN_COLUMNS / 4];
    PLN_UNROLL
    for (int i = 0; i < PLN_SPAN_COLUMNS / 4; i += LANES) {
        words codes = load_words(span->codes + i * 4) ^ (SIGNED_BYTES ? 0 : 0x80808080);
        ints sums = dot(WIDE, (ints){0}, codes, ones, 0) - (SIGNED_BYTES ? 0 : 4 * 128);
        memcpy(quads + i, &sums, sizeof sums);
    }
    float *sums = span->sums;
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++) {
        const int32_t *q = quads + chunk * PLN_CHUNK_QUADS;
        float first = (float)(q[0] + q[1] + q[2] + q[3]) * steps[chunk];
        float second = (float)(q[4] + q[5] + q[6] + q[7]) * steps[chunk];
        sums[pln_sum_index(PLN_SPAN_GROUPS, 2 * chunk)] = first;
        sums[pln_sum_index(PLN_SPAN_GROUPS, 2 * chunk + 1)] = second;
        sums[PLN_SPAN_CHUNKS + chunk] = first + second;
    }
    for (int i = PLN_SPAN_CHUNKS - 1; i > 1; i--)
        sums[i] = sums[2 * i] + sums[2 * i + 1];
}

/* NaN and infinities spread through the outlier. */
static void quantize(float values[PLN_SPAN_COLUMNS], pln_int8_span *span) {
    int32_t peaks[PLN_SPAN_CHUNKS];
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++)
        peaks[chunk] = peak_of_chunk(values, chunk);
    take_outlier(values, peaks, span);

    int32_t top = bound_of(highest_peak(peaks));
    span->unit = pln_f32_from_bits((uint32_t)top) / 127;
    float inverse = 1 / span->unit, steps[PLN_SPAN_CHUNKS];
    for (int chunk = 0; chunk < PLN_SPAN_CHUNKS; chunk++) {
        uint32_t halvings = (uint32_t)pln_min((top - bound_of(peaks[chunk])) >> 23, MOST_HALVINGS);
        steps[chunk] = pln_f32_from_bits((127 - halvings) << 23);
        span->zeros[chunk] = ROUNDER * steps[chunk];
        float factor = inverse * pln_f32_from_bits((127 + halvings) << 23);
        PLN_UNROLL
        for (int i = 0; i < PLN_CHUNK_COLUMNS; i += LANES) {
            int column = chunk * PLN_CHUNK_COLUMNS + i;
            floats shifted = multiply_add(load(values + column), splat(factor), splat(ROUNDER));
            store_bytes(span->codes + column, (ints)((words)shifted - ROUNDER_BITS));
        }
    }
    sum_codes(span, steps);
    values[span->outlier_column] = span->outlier;
}

#endif
