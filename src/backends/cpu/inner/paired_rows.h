/* The part of int8_product.h that Arm's i8mm replaces. Its instruction multiplies two rows of the
 * input by two of the weight, over eight columns. The sums are integers, so the bits are those of
 * the plain dot product. */
#ifndef PLANISH_CPU_INNER_PAIRED_ROWS_H
#define PLANISH_CPU_INNER_PAIRED_ROWS_H

/* Two quads of a vector become eight columns of its first two rows, and of its last two. */
PLN_INLINE void make_octets(unpacked_span *span, int chunks) {
    for (int quad = 0; quad < chunks * PLN_CHUNK_QUADS; quad += 2) {
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            words left = span->quads[quad][vector], right = span->quads[quad + 1][vector];
            span->octets[quad][vector] = vzip1q_u32(left, right);
            span->octets[quad + 1][vector] = vzip2q_u32(left, right);
        }
    }
}

/* Converts between one vector for each of two input rows, and one for each half of the outputs. */
PLN_INLINE void transpose_pairs(microtile *p, extent e) {
    FOR_MICROTILE(e) {
        if (r % 2 == 0) {
            int64x2_t upper = (int64x2_t)p->partials[r][v],
                      lower = (int64x2_t)p->partials[r + 1][v];
            p->partials[r][v] = (ints)vzip1q_s64(upper, lower);
            p->partials[r + 1][v] = (ints)vzip2q_s64(upper, lower);
        }
    }
}

PLN_INLINE void dot_half_chunk(microtile *p, extent e, const unpacked_span *span,
                               const pln_int8_span *x, int chunk, int half) {
    int first = chunk * PLN_CHUNK_QUADS + half * HALF_QUADS;
    PLN_UNROLL
    for (int octet = 0; octet < 2; octet++) {
        FOR_MICROTILE(e) {
            int64x2_t upper = (int64x2_t)vld1q_s8(x[r & ~1].codes + first * 4);
            int64x2_t lower = (int64x2_t)vld1q_s8(x[r | 1].codes + first * 4);
            int64x2_t rows = octet == 0 ? vzip1q_s64(upper, lower) : vzip2q_s64(upper, lower);
            words codes = span->octets[first + 2 * octet + r % 2][e.first_vector + v];
            p->partials[r][v] = vmmlaq_s32(p->partials[r][v], (int8x16_t)rows, (int8x16_t)codes);
        }
    }
}

#endif
