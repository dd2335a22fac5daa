/* The Walsh-Hadamard transform, and resizing. */
#include "batch.cuh"
#include "transform_arguments.h"
#include "walk.cuh"

/* A block transforms its rows in shared memory, one butterfly stage between barriers. */
KERNEL hadamard(ARGUMENTS pln_cuda_hadamard_arguments args) {
    extern __shared__ float values[];
    int64_t first = int64_t{blockIdx.x} * args.span;
    int count = min(args.elements - first, int64_t{args.span});
    begin_kernel();
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += PLN_TRANSFORM_THREADS)
        values[i] = load(args.x, first + i);
    __syncthreads();
    for (int bit = 1; bit < args.size; bit *= 2) {
        for (int pair = threadIdx.x; pair < count / 2; pair += PLN_TRANSFORM_THREADS) {
            int i = 2 * pair - (pair & (bit - 1));
            float low = values[i], high = values[i + bit];
            values[i] = low + high;
            values[i + bit] = low - high;
        }
        __syncthreads();
    }
    for (int i = threadIdx.x; i < count; i += PLN_TRANSFORM_THREADS)
        store(args.output, first + i, values[i] * args.factor);
}

using Resize = pln_cuda_resize_arguments;

/* A thread finds the taps of one output row or column, in double. Sources of no weight are left
 * out, so that an infinity among them does not spread. */
KERNEL resize_taps(ARGUMENTS Resize args) {
    begin_kernel();
    bool is_column = grid_thread() >= args.axes[0].to;
    const pln_cuda_resize_axis &axis = args.axes[is_column];
    int64_t index = grid_thread() - (is_column ? args.axes[0].to : 0);
    if (index >= axis.to)
        return;
    double from = axis.from, to = axis.to;
    double centre = (index + 0.5) * from / to - 0.5, radius = fmax(1.0, from / to);
    if (args.align_corners)
        centre = to > 1 ? index * (from - 1) / (to - 1) : 0, radius = 1;
    int64_t first = fmax(0.0, floor(centre - radius) + 1);
    int64_t last = fmin(from - 1, ceil(centre + radius) - 1);
    auto weight = [&](int64_t source) { return fmax(0.0, 1 - fabs(source - centre) / radius); };

    double total = 0;
    for (int64_t source = first; source <= last; source++)
        total += weight(source);
    for (int64_t source = first; source <= last; source++)
        axis.weights[index * axis.most_taps + source - first] = weight(source) / total;
    axis.taps[index] = {first, last - first + 1};
}

/* One source row's share of a pixel: its taps across. Two are loaded at a time, which is all that
 * an enlargement has. */
template <int WIDTH>
DEVICE void blend_across(const Resize &args, int64_t first, int count, const float *weights,
                         float (&sums)[WIDTH]) {
    for (int tap = 0; tap < count; tap += 2) {
        bool has_second = tap + 1 < count;
        int64_t index[2] = {first + tap * args.channels,
                            first + (tap + has_second) * args.channels};
        float x[2 * WIDTH], near = weights[tap], far = weights[tap + has_second];
        widen(args.x.dtype, fetch<WIDTH>(args.x, index), x);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            sums[i] = fmaf(near, x[i], sums[i]);
            if (has_second)
                sums[i] = fmaf(far, x[WIDTH + i], sums[i]);
        }
    }
}

/* A thread takes a piece of the channels in a few neighbouring pixels, which share sources. */
template <int WIDTH>
DEVICE void resize(const Resize &args) {
    const pln_cuda_resize_axis &down = args.axes[0], &across = args.axes[1];
    int64_t row = grid_thread(), channel = split_off(row, args.pieces) * WIDTH;
    int64_t column = split_off(row, args.groups) * PLN_RESIZE_PIXELS;
    int64_t end = min(column + PLN_RESIZE_PIXELS, across.to);
    begin_kernel();
    if (row >= down.to)
        return;
    pln_cuda_taps rows = down.taps[row];
    for (; column < end; column++) {
        pln_cuda_taps columns = across.taps[column];
        int64_t first = (rows.first * across.from + columns.first) * args.channels + channel;
        float sums[WIDTH] = {};
        for (int tap = 0; tap < rows.count; tap++, first += across.from * args.channels) {
            float line[WIDTH] = {}, weight = down.weights[row * down.most_taps + tap];
            blend_across(args, first, columns.count, across.weights + column * across.most_taps,
                         line);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                sums[i] = fmaf(weight, line[i], sums[i]);
        }
        round_all(args.output.dtype, sums);
        store_rounded<WIDTH, 1>(args.output, {(row * across.to + column) * args.channels + channel},
                                {true}, sums);
    }
}

KERNEL resize_quads(ARGUMENTS Resize args) {
    resize<4>(args);
}

KERNEL resize_elements(ARGUMENTS Resize args) {
    resize<1>(args);
}
