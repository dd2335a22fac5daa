/* Maps: a strided read, elementwise steps and a contiguous write.
 *
 * Threads take neighbouring pieces of the output. A piece past the end reads a valid place
 * instead, so that no load waits on a branch, and is not stored. */
#include "backends/cuda/device/walk_arguments.h"

/* A thread takes PLN_MAP_PIECES quads or single elements; a transposing block takes a square. */
enum { PLN_MAP_THREADS = 256, PLN_MAP_PIECES = 4, PLN_MAP_TILE = 64 };

/* The square of a transpose that only moves 16-bit elements. */
enum { PLN_MAP_HALVES_TILE = 128 };

typedef struct pln_cuda_map_strides {
    bool is_flat; /* laid out as the output is */
    int64_t along[PLN_CUDA_MAX_AXES];
} pln_cuda_map_strides;

typedef struct pln_cuda_map_arguments {
    pln_cuda_array source, output;
    int64_t elements;
    pln_cuda_epilogue epilogue; /* its operands go by operand_strides */
    pln_cuda_map_strides source_strides, operand_strides[PLN_CUDA_MAX_STEPS];
    pln_cuda_space space;

    /* A transpose sees the output as [any, rows, between, columns], where the source is contiguous
     * along the rows. */
    int64_t rows, columns;
    pln_cuda_divisor row_tiles, between, column_tiles;
} pln_cuda_map_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/device/walk.cuh"

using Arguments = pln_cuda_map_arguments;
constexpr int PIECES = PLN_MAP_PIECES;

template <int WIDTH>
DEVICE Fetched<WIDTH, PIECES> fetch_strided(const Arguments &args, const pln_cuda_array &array,
                                            const pln_cuda_map_strides &strides,
                                            const int64_t (&index)[PIECES]) {
    if (strides.is_flat)
        return fetch<WIDTH>(array, index);
    int64_t offset[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; i++)
        offset[i] = index[i];
    walk(args.space, strides.along, offset);
    if (WIDTH == 1 || strides.along[args.space.rank - 1] != 0)
        return fetch<WIDTH>(array, offset);

    Fetched<1, PIECES> single = fetch<1>(array, offset);
    uint32_t spread = element_bytes(array.dtype) == 2 ? 0x10001 : 1;
    Fetched<WIDTH, PIECES> repeated;
#pragma unroll
    for (int i = 0; i < WIDTH * PIECES; i++)
        repeated.words[i / WIDTH][i % WIDTH] = single.words[i / WIDTH][0] * spread;
    return repeated;
}

template <int WIDTH>
DEVICE Fetched<WIDTH, PIECES> fetch_operand(const Arguments &args, int step,
                                            const int64_t (&index)[PIECES]) {
    if (step >= args.epilogue.count || !args.epilogue.steps[step].operand.address)
        return {};
    return fetch_strided<WIDTH>(args, args.epilogue.steps[step].operand, args.operand_strides[step],
                                index);
}

/* Applies the steps and stores. `fetched` is the first step's operand. */
template <int WIDTH>
DEVICE void finish(const Arguments &args, const int64_t (&index)[PIECES],
                   const bool (&exists)[PIECES], float (&values)[WIDTH * PIECES],
                   Fetched<WIDTH, PIECES> fetched) {
#pragma unroll 1
    for (int s = 0; s < args.epilogue.count; s++) {
        const pln_cuda_step &step = args.epilogue.steps[s];
        float operand[WIDTH * PIECES];
        widen(step.operand.dtype, fetched, operand);
        apply_step(step, values, operand);
        if (s + 1 == args.epilogue.count)
            break;
        fetched = fetch_operand<WIDTH>(args, s + 1, index);
    }
    store_rounded<WIDTH>(args.output, index, exists, values);
}

template <int WIDTH>
DEVICE void map(const Arguments &args) {
    begin_kernel();
    int64_t first = (int64_t{blockIdx.x} * PIECES * PLN_MAP_THREADS + threadIdx.x) * WIDTH;
    int64_t index[PIECES];
    bool exists[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
        int64_t place = first + i * PLN_MAP_THREADS * WIDTH;
        exists[i] = place < args.elements;
        index[i] = exists[i] ? place : 0;
    }
    auto source = fetch_strided<WIDTH>(args, args.source, args.source_strides, index);
    auto operand = fetch_operand<WIDTH>(args, 0, index);
    float values[WIDTH * PIECES];
    widen(args.source.dtype, source, values);
    finish<WIDTH>(args, index, exists, values, operand);
}

/* A block's square of the output: its first element, and how much of it exists. */
struct Square {
    int64_t first;
    int rows, columns;
};

DEVICE Square find_square(const Arguments &args, int64_t side) {
    int64_t block = blockIdx.x;
    int64_t column = split_off(block, args.column_tiles) * side;
    int64_t between = split_off(block, args.between);
    int64_t row = split_off(block, args.row_tiles) * side;
    return {((block * args.rows + row) * args.between.value + between) * args.columns + column,
            static_cast<int>(min(args.rows - row, side)),
            static_cast<int>(min(args.columns - column, side))};
}

/* Piece i of a thread, in a square: which line it is on, and where along that line. */
template <int WIDTH>
DEVICE int2 place_in_square(int round, int i) {
    int element = ((round * PIECES + i) * PLN_MAP_THREADS + threadIdx.x) * WIDTH;
    return {element % PLN_MAP_TILE, element / PLN_MAP_TILE};
}

/* Reads a square along the source's lines, and writes it along the output's. */
template <int WIDTH>
DEVICE void transpose(const Arguments &args) {
    constexpr int ROUNDS = PLN_MAP_TILE * PLN_MAP_TILE / (PLN_MAP_THREADS * PIECES * WIDTH);
    __shared__ float tile[PLN_MAP_TILE][PLN_MAP_TILE + 1]; /* [column][row] */
    Square square = find_square(args, PLN_MAP_TILE);
    int64_t corner[1] = {square.first};
    walk(args.space, args.source_strides.along, corner);
    int64_t column_stride = args.source_strides.along[args.space.rank - 1];
    int64_t index[PIECES];
    bool exists[PIECES];
    float values[WIDTH * PIECES];
    begin_kernel();

#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            auto [row, column] = place_in_square<WIDTH>(round, i);
            bool is_inside = row < square.rows && column < square.columns;
            index[i] = corner[0] + (is_inside ? column * column_stride + row : 0);
        }
        widen(args.source.dtype, fetch<WIDTH>(args.source, index), values);
#pragma unroll
        for (int i = 0; i < WIDTH * PIECES; i++) {
            auto [row, column] = place_in_square<WIDTH>(round, i / WIDTH);
            tile[column][row + i % WIDTH] = values[i];
        }
    }
    __syncthreads();

#pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            auto [column, row] = place_in_square<WIDTH>(round, i);
            exists[i] = row < square.rows && column < square.columns;
            index[i] =
                square.first + (exists[i] ? row * (args.between.value * args.columns) + column : 0);
#pragma unroll
            for (int j = 0; j < WIDTH; j++)
                values[i * WIDTH + j] = tile[column + j][row];
        }
        finish<WIDTH>(args, index, exists, values, fetch_operand<WIDTH>(args, 0, index));
    }
}

/* Moves 16-bit elements in runs of eight. The square is copied to shared memory as it is, swizzled
 * against bank conflicts, and each thread turns eight runs in its registers. */
KERNEL __launch_bounds__(PLN_MAP_THREADS, 3) transpose_halves(ARGUMENTS Arguments args) {
    constexpr int RUNS = PLN_MAP_HALVES_TILE / 8;
    static_assert(RUNS * RUNS == PLN_MAP_THREADS);
    __shared__ uint4 tile[PLN_MAP_HALVES_TILE][RUNS]; /* [column][run of rows] */
    Square square = find_square(args, PLN_MAP_HALVES_TILE);
    int64_t corner[1] = {square.first};
    walk(args.space, args.source_strides.along, corner);
    int64_t column_stride = args.source_strides.along[args.space.rank - 1];
    int along = threadIdx.x % RUNS, across = threadIdx.x / RUNS;
    begin_kernel();

    if (8 * along < square.rows && 8 * across < square.columns) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int64_t index = corner[0] + (8 * across + i) * column_stride + 8 * along;
            start_copy(shared_address(&tile[8 * across + i][along ^ across % 8]),
                       args.source.address + 2 * index);
        }
    }
    end_copy_group();
    wait_for_copies<0>();
    __syncthreads();

    if (8 * across >= square.rows || 8 * along >= square.columns)
        return;
    uint4 runs[8];
#pragma unroll
    for (int i = 0; i < 8; i++)
        runs[i] = tile[8 * along + i][across ^ along % 8];
#pragma unroll
    for (int row = 0; row < 8; row++) {
        auto pair = [&](int i) {
            return __byte_perm((&runs[i].x)[row / 2], (&runs[i + 1].x)[row / 2],
                               row % 2 ? 0x7632 : 0x5410);
        };
        int64_t index =
            square.first + (8 * across + row) * (args.between.value * args.columns) + 8 * along;
        *reinterpret_cast<uint4 *>(args.output.address + 2 * index) = {pair(0), pair(2), pair(4),
                                                                       pair(6)};
    }
}

KERNEL __launch_bounds__(PLN_MAP_THREADS, 4) map_quads(ARGUMENTS Arguments args) {
    map<4>(args);
}

KERNEL __launch_bounds__(PLN_MAP_THREADS) map_elements(ARGUMENTS Arguments args) {
    map<1>(args);
}

KERNEL __launch_bounds__(PLN_MAP_THREADS, 4) transpose_quads(ARGUMENTS Arguments args) {
    transpose<4>(args);
}

KERNEL __launch_bounds__(PLN_MAP_THREADS) transpose_elements(ARGUMENTS Arguments args) {
    transpose<1>(args);
}
#endif
