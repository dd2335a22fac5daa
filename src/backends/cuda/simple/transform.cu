/* The Walsh-Hadamard transform, and resizing. */
#include "backends/cuda/device/walk_arguments.h"

enum { PLN_TRANSFORM_THREADS = 256 };

typedef struct pln_cuda_hadamard_arguments {
    pln_cuda_array x, output;
    int64_t elements;
    int size, span; /* a row's elements, and a block's: a whole number of rows */
    float factor;
} pln_cuda_hadamard_arguments;

/* The sources that one output index draws on. */
typedef struct pln_cuda_taps {
    int64_t first, count;
} pln_cuda_taps;

typedef struct pln_cuda_resize_axis {
    int64_t from, to, most_taps;
    pln_cuda_taps *taps; /* [to] */
    float *weights;      /* [to, most_taps] */
} pln_cuda_resize_axis;

typedef struct pln_cuda_resize_arguments {
    pln_cuda_array x, output;
    bool align_corners;
    pln_cuda_resize_axis axes[2];
    int64_t channels, run_rows;
    pln_cuda_divisor pieces, width; /* in a pixel; of the output */
} pln_cuda_resize_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/walk.cuh"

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

/* One output column's view of the source: any row of it, blended across. */
template <int WIDTH>
struct Column {
    struct Piece {
        float at[WIDTH];
    };

    pln_cuda_array x; /* from the first tap in row 0 */
    int64_t row_stride, channels;
    int64_t count;
    const float *weights;

    /* Two taps are loaded at a time, which is all that an enlargement has. */
    DEVICE Piece blend(int64_t row) const {
        Piece sums = {};
        int64_t first = row * row_stride;
#pragma unroll 1
        for (int tap = 0; tap < count; tap += 2, first += 2 * channels) {
            bool has_second = tap + 1 < count;
            int64_t index[2] = {first, has_second ? first + channels : first};
            float values[2 * WIDTH], near = weights[tap], far = weights[tap + has_second];
            widen(x.dtype, fetch<WIDTH>(x, index), values);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                sums.at[i] = fmaf(near, values[i], sums.at[i]);
                if (has_second)
                    sums.at[i] = fmaf(far, values[WIDTH + i], sums.at[i]);
            }
        }
        return sums;
    }
};

/* A thread takes a piece of the channels in a run of pixels down one column. It keeps the last two
 * source rows that it has blended, since in an enlargement the next pixels need the same. */
template <int WIDTH>
DEVICE void resize(const Resize &args) {
    const pln_cuda_resize_axis &down = args.axes[0], &across = args.axes[1];
    int64_t run = grid_thread(), channel = split_off(run, args.pieces) * WIDTH;
    int64_t column = split_off(run, args.width), row = run * args.run_rows;
    begin_kernel();
    if (row >= down.to)
        return;
    pln_cuda_taps taps = across.taps[column];
    Column<WIDTH> source = {advanced(args.x, taps.first * args.channels + channel),
                            across.from * args.channels, args.channels, taps.count,
                            across.weights + column * across.most_taps};
    typename Column<WIDTH>::Piece near = {}, far = {};
    int64_t held = -2; /* the source row of `near`; that of `far` is the next */
    int64_t index = (row * across.to + column) * args.channels + channel;
    const float *weights = down.weights + row * down.most_taps;
#pragma unroll 1
    for (int left = min(down.to - row, args.run_rows); left; left--, row++) {
        taps = down.taps[row];
        if (taps.first != held) {
            near = taps.first == held + 1 ? far : source.blend(taps.first);
            held = taps.first;
            far = source.blend(min(held + 1, down.from - 1));
        }
        float sums[WIDTH] = {};
        auto add = [&](int tap, const typename Column<WIDTH>::Piece &piece) {
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                sums[i] = fmaf(weights[tap], piece.at[i], sums[i]);
        };
        add(0, near);
        if (taps.count > 1)
            add(1, far);
#pragma unroll 1
        for (int tap = 2; tap < taps.count; tap++)
            add(tap, source.blend(held + tap));
        round_all(args.output.dtype, sums);
        store_rounded<WIDTH, 1>(args.output, {index}, {true}, sums);
        index += across.to * args.channels, weights += down.most_taps;
    }
}

KERNEL __launch_bounds__(PLN_TRANSFORM_THREADS, 4) resize_quads(ARGUMENTS Resize args) {
    resize<4>(args);
}

KERNEL resize_elements(ARGUMENTS Resize args) {
    resize<1>(args);
}
#endif
