/* The norms, with a residual before them and an epilogue after. Both kinds of kernel here sum a row
 * in the order that norm.cuh gives, so they agree bit for bit. */
#include "backends/cuda/device/arguments.h"

enum { PLN_NORM_THREADS = 256 };

typedef struct pln_cuda_norm_arguments {
    pln_cuda_array x, residual, sum, output;
    pln_dtype input_dtype;
    int64_t rows, length;
    int group_shift; /* 1 << group_shift threads share a row */
    pln_cuda_norm norm;
    pln_cuda_epilogue epilogue;
    uint64_t addend;   /* the usual kernels have this in place of the epilogue */
    const float *gain; /* and then this one factor, or null */
} pln_cuda_norm_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/norm.cuh"

using Arguments = pln_cuda_norm_arguments;
static_assert(PLN_NORM_THREADS == NORM_LANES);
constexpr int WARPS = NORM_LANES / WARP;

/* Finishes the sums of a group's rows. A group of fewer than NORM_LANES threads leaves out only
 * lanes whose sums would be zero. */
template <int ROWS>
DEVICE void group_sums(int group_shift, float (&sums)[ROWS], float (&partials)[ROWS][WARPS]) {
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        sums[r] = warp_sum(sums[r]);
    int warps = (1 << group_shift) / WARP;
    if (warps == 1)
        return;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        if (lane_index() == 0)
            partials[r][warp_index()] = sums[r];
        sums[r] = 0.0f;
    }
    __syncthreads();
    int first = warp_index() & -warps;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            sums[r] += warp < warps ? partials[r][first + warp] : 0.0f;
    }
}

/* What follows the scaling. `load_bias` and `load_gate` fill an array with the matching elements.
 */
template <int N, typename LoadBias, typename LoadGate>
DEVICE void shift_and_gate(const Arguments &args, float (&x)[N], LoadBias load_bias,
                           LoadGate load_gate) {
    float other[N];
    if (args.norm.bias.address) {
        load_bias(other);
        apply_op(PLN_OP_ADD, x, other, 0.0f, PLN_F32);
    }
    if (args.norm.gate.address) {
        load_gate(other);
#pragma unroll
        for (int i = 0; i < N; i++)
            x[i] *= silu(other[i]);
    }
    round_all(args.input_dtype, x);
}

/* A group holds ROWS rows in registers, as QUADS aligned quads a thread each. Quads that do not
 * exist read a valid place, count for nothing and are not stored. */
template <int ROWS, int QUADS>
DEVICE void normalise_held_rows(const Arguments &args) {
    constexpr int COUNT = ROWS * QUADS, N = 4 * COUNT;
    __shared__ float partials[2][ROWS][WARPS];
    int group_shift = QUADS > 1 ? 8 : args.group_shift, length = args.length;
    int member = threadIdx.x & ((1 << group_shift) - 1);
    int64_t block_row = int64_t{blockIdx.x} * (NORM_LANES >> group_shift) * ROWS;
    int last_row = min(args.rows - 1 - block_row, int64_t{NORM_LANES});
    int rows[ROWS], columns[QUADS], index[COUNT];
    bool exists[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        int r = i / QUADS, row = (threadIdx.x >> group_shift) * ROWS + r;
        int q = i % QUADS, column = (q * NORM_LANES + member) * 4;
        exists[i] = row <= last_row && column < length;
        rows[r] = min(row, last_row);
        columns[q] = column < length ? column : 0;
        index[i] = rows[r] * length + columns[q];
    }
    auto of_block = [&](const pln_cuda_array &array) {
        return advanced(array, block_row * length);
    };
    const pln_cuda_array &weight = args.norm.weight;
    let_next_kernel_start();
    if (blockIdx.x == 0 && weight.address) {
#pragma unroll
        for (int q = 0; q < QUADS; q++)
            prefetch_line(weight.address + columns[q] * element_bytes(weight.dtype));
    }
    wait_for_inputs();

    float x[N];
    auto fetched = fetch<4>(of_block(args.x), index);
    if (args.residual.address) {
        float residual[N];
        widen(args.residual.dtype, fetch<4>(of_block(args.residual), index), residual);
        widen(args.x.dtype, fetched, x);
        apply_op(PLN_OP_ADD, x, residual, 0.0f, args.input_dtype);
        if (args.sum.address)
            store_rounded<4>(of_block(args.sum), index, exists, x);
    } else {
        widen(args.x.dtype, fetched, x);
    }
    Fetched<4, QUADS> fetched_weights = {};
    if (weight.address)
        fetched_weights = fetch<4>(weight, columns);

    if (args.norm.op == PLN_OP_LAYER_NORM) {
        float means[ROWS] = {};
#pragma unroll
        for (int i = 0; i < N; i++)
            means[i / 4 / QUADS] += exists[i / 4] ? x[i] : 0.0f;
        group_sums(group_shift, means, partials[0]);
#pragma unroll
        for (int i = 0; i < N; i++)
            x[i] -= means[i / 4 / QUADS] / static_cast<float>(length);
    }
    float factors[ROWS] = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        Quad quad = {{x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]}};
        if (exists[i])
            factors[i / QUADS] = add_squares(factors[i / QUADS], quad);
    }
    group_sums(group_shift, factors, partials[1]);
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        factors[r] = norm_factor(args.norm, factors[r], length);

    if (weight.address) {
        float weights[4 * QUADS];
        widen(weight.dtype, fetched_weights, weights);
#pragma unroll
        for (int i = 0; i < N; i++) {
            float w = weights[i % (4 * QUADS)];
            x[i] =
                normalise(x[i], factors[i / 4 / QUADS], args.norm.one_plus_weight ? w + 1.0f : w);
        }
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            x[i] = normalise(x[i], factors[i / 4 / QUADS], 1.0f);
    }
    auto load_bias = [&](float(&bias)[N]) {
        float row[4 * QUADS];
        widen(args.norm.bias.dtype, fetch<4>(args.norm.bias, columns), row);
#pragma unroll
        for (int i = 0; i < N; i++)
            bias[i] = row[i % (4 * QUADS)];
    };
    shift_and_gate(args, x, load_bias, [&](float(&gate)[N]) {
        widen(args.norm.gate.dtype, fetch<4>(of_block(args.norm.gate), index), gate);
    });
    apply_epilogue_to_quads(args.epilogue, x, [&](const pln_cuda_step &step, int i) {
        return (block_row + rows[i / QUADS]) * step.row_stride + columns[i % QUADS];
    });
    store_rounded<4>(of_block(args.output), index, exists, x);
}

KERNEL __launch_bounds__(NORM_LANES, 4) norm_1024(ARGUMENTS Arguments args) {
    normalise_held_rows<4, 1>(args);
}

KERNEL __launch_bounds__(NORM_LANES, 4) norm_2048(ARGUMENTS Arguments args) {
    normalise_held_rows<2, 2>(args);
}

KERNEL __launch_bounds__(NORM_LANES, 4) norm_4096(ARGUMENTS Arguments args) {
    normalise_held_rows<1, 4>(args);
}

KERNEL __launch_bounds__(NORM_LANES, 2) norm_8192(ARGUMENTS Arguments args) {
    normalise_held_rows<1, 8>(args);
}

/* What comes between a model's linears: an RMS norm of f32 rows, with steady f32 weights, and then
 * an f32 addend, a gain and a cast to bf16, each optional. With few rows the time is that of
 * fetching the instructions, so these have few. */
template <int QUADS>
DEVICE void normalise_usual_row(const Arguments &args) {
    __shared__ float partials[WARPS];
    int quads = args.length / 4;
    int64_t first = int64_t{blockIdx.x} * quads;
    auto load_row = [&](uint64_t address, int64_t offset, Quad(&row)[QUADS]) {
#pragma unroll
        for (int q = 0, index = threadIdx.x; q < QUADS; q++, index += NORM_LANES) {
            float4 x = address && index < quads
                           ? reinterpret_cast<const float4 *>(address)[offset + index]
                           : float4{};
            row[q] = Quad{{x.x, x.y, x.z, x.w}};
        }
    };
    Quad weights[QUADS], x[QUADS], addends[QUADS];
    load_row(args.norm.weight.address, 0, weights);
    begin_kernel();
    load_row(args.x.address, first, x);
    load_row(args.addend, first, addends);
    float gain = args.gain ? *args.gain : 1.0f;
    float squares = 0.0f;
#pragma unroll
    for (int q = 0; q < QUADS; q++)
        squares = add_squares(squares, x[q]);
    float factor = norm_factor(args.norm, block_sum(squares, partials), args.length);
#pragma unroll
    for (int q = 0, index = threadIdx.x; q < QUADS; q++, index += NORM_LANES) {
        float *y = x[q].at;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float w = weights[q].at[i];
            y[i] = normalise(y[i], factor, args.norm.one_plus_weight ? w + 1.0f : w);
            y[i] = (args.addend ? y[i] + addends[q].at[i] : y[i]) * gain;
        }
        if (index < quads)
            store_aligned_quad(args.output, first + index, x[q]);
    }
}

KERNEL __launch_bounds__(NORM_LANES) usual_norm_2048(ARGUMENTS Arguments args) {
    normalise_usual_row<2>(args);
}

KERNEL __launch_bounds__(NORM_LANES, 4) usual_norm_4096(ARGUMENTS Arguments args) {
    normalise_usual_row<4>(args);
}

KERNEL __launch_bounds__(NORM_LANES) usual_norm_8192(ARGUMENTS Arguments args) {
    normalise_usual_row<8>(args);
}

/* Calls visit(quad, column, count) on the thread's quads of the norm's input. */
template <typename Visit>
DEVICE void for_each_input_quad(const Arguments &args, int64_t row, Visit visit) {
    for (int64_t column = threadIdx.x * 4; column < args.length; column += NORM_LANES * 4) {
        int64_t index = row * args.length + column, count = args.length - column;
        Quad quad = load_quad(args.x, index, count);
        if (args.residual.address)
            apply_op(PLN_OP_ADD, quad.at, load_quad(args.residual, index, count).at, 0.0f,
                     args.input_dtype);
        visit(quad, column, count);
    }
}

DEVICE void centre(Quad &quad, float mean, int64_t count) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        quad.at[i] = i < count ? quad.at[i] - mean : 0.0f;
}

/* A block reads a row of any length and alignment once for each sum, and again to write it. */
KERNEL __launch_bounds__(NORM_LANES) norm_streamed(ARGUMENTS Arguments args) {
    __shared__ float partials[2][WARPS];
    int64_t row = blockIdx.x;
    begin_kernel();

    float mean = 0.0f, squares = 0.0f;
    if (args.norm.op == PLN_OP_LAYER_NORM) {
        for_each_input_quad(args, row, [&](Quad &quad, int64_t, int64_t) {
            mean = mean + quad.at[0] + quad.at[1] + quad.at[2] + quad.at[3];
        });
        mean = block_sum(mean, partials[0]) / static_cast<float>(args.length);
    }
    for_each_input_quad(args, row, [&](Quad &quad, int64_t, int64_t count) {
        centre(quad, mean, count);
        squares = add_squares(squares, quad);
    });
    float factor = norm_factor(args.norm, block_sum(squares, partials[1]), args.length);

    for_each_input_quad(args, row, [&](Quad &quad, int64_t column, int64_t count) {
        int64_t index = row * args.length + column;
        Quad input = quad, weights = load_norm_weights(args.norm, column, count);
        centre(quad, mean, count);
#pragma unroll
        for (int i = 0; i < 4; i++)
            quad.at[i] = normalise(quad.at[i], factor, weights.at[i]);
        auto loader = [count](const pln_cuda_array &array, int64_t first) {
            return [=](float(&values)[4]) {
                Quad loaded = load_quad(array, first, count);
                memcpy(values, loaded.at, sizeof values);
            };
        };
        shift_and_gate(args, quad.at, loader(args.norm.bias, column),
                       loader(args.norm.gate, index));
        apply_epilogue(args.epilogue, quad, row, column, count);
        if (args.sum.address)
            store_quad(args.sum, index, input, count);
        store_quad(args.output, index, quad, count);
    });
}
#endif
