/* Linears and matmul in f32. Each output is one chain of fused multiply-adds in the order of k, so
 * tiles of any size give the same bits.
 *
 * A block's threads form a square of 16 by 16 over its tile. While they multiply one stage of k
 * from shared memory, they load the next into registers. */
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/weight_layout.cuh"
#include "backends/cuda/linear/f32_product_arguments.h"

using Arguments = pln_cuda_f32_product_arguments;
constexpr int THREADS = PLN_F32_PRODUCT_THREADS, SIDE = 16;

/* What a block computes. */
struct Work {
    const pln_cuda_f32_part &part;
    int64_t batch, row, column;
};

DEVICE bool is_gated(const pln_cuda_f32_part &part) {
    return part.gate != PLN_OP_NONE;
}

template <int ROWS, int HALF>
DEVICE Work find_work(const Arguments &args) {
    unsigned rest = blockIdx.x / args.row_tiles, tile = rest % args.column_tiles;
    int number = args.part_count - 1;
    while (args.parts[number].first_tile > tile)
        number--;
    const pln_cuda_f32_part &part = args.parts[number];
    return {part, rest / args.column_tiles, int64_t{blockIdx.x % args.row_tiles} * ROWS,
            int64_t{tile - part.first_tile} * (is_gated(part) ? HALF : 2 * HALF)};
}

/* A stage in shared memory is [k][row or column], padded so that writing down k avoids conflicts.
 */
template <int ROWS, int HALF, int DEPTH>
struct Stage {
    float x[DEPTH][ROWS + 4], weights[DEPTH][2 * HALF + 4];
};

/* Where quad `number` of a stage starts, as {line, k}. It runs along k, or else across the lines.
 */
template <int LINES, int DEPTH>
DEVICE int2 place_in_stage(int number, bool runs_across) {
    if (runs_across)
        return {number * 4 % LINES, number * 4 / LINES};
    return {number * 4 / DEPTH, number * 4 % DEPTH};
}

template <int DEPTH, int PITCH>
DEVICE void put_quad(float (&stage)[DEPTH][PITCH], int2 place, bool runs_across, const Quad &quad) {
    if (runs_across) {
        *reinterpret_cast<float4 *>(&stage[place.y][place.x]) = {quad.at[0], quad.at[1], quad.at[2],
                                                                 quad.at[3]};
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        stage[place.y + i][place.x] = quad.at[i];
}

/* The part's column for a column of the tile. */
template <int HALF>
DEVICE int64_t part_column(const Work &work, int tile_column) {
    return work.column + (is_gated(work.part) ? tile_column % HALF : tile_column);
}

DEVICE int64_t weight_index(const Arguments &args, const Work &work,
                            const pln_cuda_f32_weight &weight, int64_t column, int64_t k) {
    column += work.part.first_column;
    return args.is_matmul ? (work.batch * args.depth + k) * weight.line + column
                          : column * weight.line + k;
}

/* Loads a thread's quads of each stage in turn, from operands of any dtype, size and alignment. */
template <int ROWS, int HALF, int DEPTH>
struct AnyLoader {
    static constexpr int WEIGHT_QUADS = 2 * HALF * DEPTH / 4 / THREADS;
    static_assert(ROWS * DEPTH / 4 == THREADS);
    const Arguments &args;
    const Work &work;
    int64_t start = 0;
    Quad x, weights[WEIGHT_QUADS];

    DEVICE AnyLoader(const Arguments &arguments, const Work &block)
        : args(arguments), work(block) {}

    DEVICE Quad load_weights(int2 place) const {
        const pln_cuda_f32_weight &weight = work.part.halves[place.x / HALF];
        int64_t column = part_column<HALF>(work, place.x), k = start + place.y;
        Quad quad = {};
        if (column >= work.part.columns || k >= args.depth)
            return quad;
        if (weight.array.dtype != PLN_PACKED)
            return load_quad(weight.array, weight_index(args, work, weight, column, k),
                             args.is_matmul ? work.part.columns - column : args.depth - k);
#pragma unroll 1
        for (int i = 0; i < 4; i++) {
            float element =
                k + i < args.depth
                    ? weight_element(weight.packed, work.part.first_column + column, k + i)
                    : 0.0f;
            quad = {{quad.at[1], quad.at[2], quad.at[3], element}};
        }
        return quad;
    }

    DEVICE void load_next() {
        int2 place = place_in_stage<ROWS, DEPTH>(threadIdx.x, false);
        int64_t row = work.row + place.x, k = start + place.y;
        x = load_quad(args.x, (work.batch * args.rows + row) * args.depth + k,
                      row < args.rows ? args.depth - k : 0);
#pragma unroll
        for (int i = 0; i < WEIGHT_QUADS; i++)
            weights[i] = load_weights(
                place_in_stage<2 * HALF, DEPTH>(i * THREADS + threadIdx.x, args.is_matmul));
        start += DEPTH;
    }
};

/* The same for aligned f32 operands and whole stages. What lies past an edge is read from the edge,
 * and reaches only outputs that are not stored. */
template <int ROWS, int HALF, int DEPTH>
struct AlignedLoader {
    static constexpr int WEIGHT_QUADS = 1;
    static_assert(ROWS * DEPTH / 4 == THREADS && 2 * HALF == ROWS);
    const float4 *next_x, *next_weights;
    int64_t weight_step;
    Quad x, weights[WEIGHT_QUADS];

    DEVICE AlignedLoader(const Arguments &args, const Work &work) {
        int2 place = place_in_stage<ROWS, DEPTH>(threadIdx.x, false);
        int64_t row = work.batch * args.rows + min(work.row + place.x, args.rows - 1);
        next_x =
            reinterpret_cast<const float4 *>(args.x.address) + (row * args.depth + place.y) / 4;

        place = place_in_stage<2 * HALF, DEPTH>(threadIdx.x, args.is_matmul);
        const pln_cuda_f32_weight &weight = work.part.halves[place.x / HALF];
        int64_t column = part_column<HALF>(work, place.x);
        next_weights =
            reinterpret_cast<const float4 *>(weight.array.address) +
            weight_index(args, work, weight, column < work.part.columns ? column : 0, place.y) / 4;
        weight_step = DEPTH / 4 * (args.is_matmul ? weight.line : 1);
    }

    DEVICE void load_next() {
        float4 a = *next_x, b = *next_weights;
        x = {{a.x, a.y, a.z, a.w}};
        weights[0] = {{b.x, b.y, b.z, b.w}};
        next_x += DEPTH / 4;
        next_weights += weight_step;
    }
};

/* A thread's outputs along a side of the tile come in spans of up to four. */
template <int SPAN>
DEVICE int spread(int thread, int i) {
    return i / SPAN * SIDE * SPAN + thread * SPAN + i % SPAN;
}

/* Warps are 4 by 8 threads, which makes the fewest distinct reads of shared memory. */
DEVICE int thread_row() {
    return warp_index() / 2 * 4 + lane_index() / 2 % 4;
}

DEVICE int thread_column() {
    return warp_index() % 2 * 8 + lane_index() / 8 * 2 + lane_index() % 2;
}

template <int SPAN, int COUNT>
DEVICE void read_spans(const float *line, int thread, float (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i += SPAN) {
        if constexpr (SPAN == 4) {
            float4 x = *reinterpret_cast<const float4 *>(line + spread<SPAN>(thread, i));
            values[i] = x.x, values[i + 1] = x.y, values[i + 2] = x.z, values[i + 3] = x.w;
        } else {
            values[i] = line[spread<SPAN>(thread, i)];
        }
    }
}

/* Rounds, gates and stores the thread's sums of one row: a span from each half. */
template <int SPAN>
DEVICE void finish_row(const Work &work, int64_t row, const float (&sums)[2 * SPAN]) {
    const pln_cuda_f32_part &part = work.part;
    Quad first = {}, second = {};
    /* Adding zero gives a zero one sign, however much padding the last stage had. */
#pragma unroll
    for (int i = 0; i < SPAN; i++)
        first.at[i] = sums[i] + 0.0f, second.at[i] = sums[SPAN + i] + 0.0f;
    round_all(part.dtype, first.at);
    round_all(part.dtype, second.at);
    if (is_gated(part))
        apply_op(part.gate, first.at, second.at, part.gate_scalar, part.dtype);
#pragma unroll 1
    for (int half = 0; half < (is_gated(part) ? 1 : 2); half++) {
        int64_t column = work.column + spread<SPAN>(thread_column(), half * SPAN);
        int64_t count = min(part.columns - column, int64_t{SPAN});
        if (count <= 0)
            return;
        apply_epilogue(part.epilogue, first, row, column, count);
        store_quad(part.output, row * part.columns + column, first, count);
        first = second;
    }
}

template <template <int, int, int> typename Loader, int ROWS, int HALF, int DEPTH>
DEVICE void multiply(const Arguments &args) {
    constexpr int HELD_ROWS = ROWS / SIDE, SPAN = HALF / SIDE;
    __shared__ __align__(16) Stage<ROWS, HALF, DEPTH> stages[2];
    Work work = find_work<ROWS, HALF>(args);
    Loader<ROWS, HALF, DEPTH> loader(args, work);
    float sums[HELD_ROWS][2 * SPAN] = {};
    begin_kernel();

    loader.load_next();
    for (int64_t left = (args.depth + DEPTH - 1) / DEPTH; left--;) {
        auto &stage = stages[left & 1];
        put_quad(stage.x, place_in_stage<ROWS, DEPTH>(threadIdx.x, false), false, loader.x);
#pragma unroll
        for (int i = 0; i < loader.WEIGHT_QUADS; i++)
            put_quad(stage.weights,
                     place_in_stage<2 * HALF, DEPTH>(i * THREADS + threadIdx.x, args.is_matmul),
                     args.is_matmul, loader.weights[i]);
        if (left)
            loader.load_next();
        __syncthreads();
#pragma unroll 8
        for (int k = 0; k < DEPTH; k++) {
            float x[HELD_ROWS], weights[2 * SPAN];
            read_spans<SPAN>(stage.x[k], thread_row(), x);
            read_spans<SPAN>(stage.weights[k], thread_column(), weights);
#pragma unroll
            for (int r = 0; r < HELD_ROWS; r++) {
#pragma unroll
                for (int c = 0; c < 2 * SPAN; c++)
                    sums[r][c] = fmaf(x[r], weights[c], sums[r][c]);
            }
        }
    }

    /* Rows move up through the registers, so that one copy of the epilogue serves them all. */
#pragma unroll 1
    for (int r = 0; r < HELD_ROWS; r++) {
        int64_t row = work.row + spread<SPAN>(thread_row(), r);
        if (row >= args.rows)
            return;
        finish_row<SPAN>(work, work.batch * args.rows + row, sums[0]);
#pragma unroll
        for (int i = 2 * SPAN; i < HELD_ROWS * 2 * SPAN; i++)
            sums[i / (2 * SPAN) - 1][i % (2 * SPAN)] = sums[i / (2 * SPAN)][i % (2 * SPAN)];
    }
}

KERNEL __launch_bounds__(THREADS, 2) large_aligned_tiles(ARGUMENTS Arguments args) {
    multiply<AlignedLoader, PLN_LARGE_TILE_ROWS, PLN_LARGE_TILE_HALF, PLN_LARGE_TILE_DEPTH>(args);
}

KERNEL __launch_bounds__(THREADS) large_tiles(ARGUMENTS Arguments args) {
    multiply<AnyLoader, PLN_LARGE_TILE_ROWS, PLN_LARGE_TILE_HALF, PLN_LARGE_TILE_DEPTH>(args);
}

KERNEL __launch_bounds__(THREADS) small_tiles(ARGUMENTS Arguments args) {
    multiply<AnyLoader, PLN_SMALL_TILE_ROWS, PLN_SMALL_TILE_HALF, PLN_SMALL_TILE_DEPTH>(args);
}
