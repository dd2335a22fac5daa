/* The one order in which fast attention over a cache sums, whatever kernel runs it.
 *
 * 1. Positions are cut into segments at fixed places, which depend only on the window and the
 * heads' size.
 * 2. Within a segment, an online softmax from nothing takes a page of keys at a time, in order. Its
 *    products are chains of tensor-core instructions, and the rest is in softmax.cuh.
 * 3. The segments' results are folded from left to right, and a sink joins their total.
 *
 * A page or a segment that a query cannot see changes nothing. So a prompt's kernel may take many
 * queries through the same pages, and a step's may give the segments to different blocks. */
#ifndef PLANISH_CUDA_ATTENTION_ORDER_H
#define PLANISH_CUDA_ATTENTION_ORDER_H

#ifdef __CUDACC__
#define PLN_ANYWHERE __host__ __device__ __forceinline__
#else
#define PLN_ANYWHERE static inline
#endif

/* Short segments let a step use many SMs, and long ones spare a prompt its folds. So they start at
 * 256 positions, and grow to about an eighth of what a query there can see. Wide heads are
 * few and their pages slow, so theirs start at 64. */
enum { PLN_FIRST_SEGMENT_SHIFT = 8, PLN_WIDE_SEGMENT_SHIFT = 6, PLN_SEGMENTS_AN_OCTAVE = 8 };

/* The segment that holds a position has 1 << shift of them, from a multiple of that. */
PLN_ANYWHERE int pln_segment_shift(int position, int window, int first_shift) {
    int seen = window > 0 && window < position ? window : position;
    int shift = first_shift;
    while (seen >> shift >= 2 * PLN_SEGMENTS_AN_OCTAVE)
        shift++;
    return shift;
}

/* How many segments come before it. */
PLN_ANYWHERE int pln_segment_number(int position, int window, int first_shift) {
    int shift = pln_segment_shift(position, window, first_shift);
    return (shift - first_shift) * PLN_SEGMENTS_AN_OCTAVE + (position >> shift);
}

/* The segment's last position. */
PLN_ANYWHERE int pln_segment_end(int position, int window, int first_shift) {
    return position | ((1 << pln_segment_shift(position, window, first_shift)) - 1);
}

#endif
