/* Sums, means, maxima and softmax. The order of a sum follows from the line's own length and
 * stride, never from the number of lines. */
#include "backends/cuda/device/walk_arguments.h"

enum { PLN_LINE_THREADS = 256, PLN_SOFTMAX_THREADS = 1024 };

/* A reduction along lines whose elements lie `stride` apart. */
typedef struct pln_cuda_line_arguments {
    pln_cuda_array x, output;
    pln_op op;
    int64_t lines, length;
    pln_cuda_divisor stride;
    int group; /* the threads that share a line: a power of two */
} pln_cuda_line_arguments;

typedef struct pln_cuda_softmax_arguments {
    pln_cuda_array x, mask, output;
    float scale;
    bool takes_log;
    int64_t length;
    pln_cuda_space space; /* x's */
    int64_t mask_strides[PLN_CUDA_MAX_AXES];
} pln_cuda_softmax_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/walk.cuh"

using Lines = pln_cuda_line_arguments;

/* A thread's part in the group of a line. Neighbouring threads get neighbouring elements: of one
 * line if lines are contiguous, and otherwise of neighbouring lines. */
struct Member {
    int rank, spacing; /* the group's threads are `spacing` apart */
    int64_t line, start, length;
};

DEVICE Member find_member(const Lines &args) {
    int groups = PLN_LINE_THREADS / args.group, thread = threadIdx.x;
    bool is_contiguous = args.stride.value == 1;
    int64_t line =
        int64_t{blockIdx.x} * groups + (is_contiguous ? thread / args.group : thread % groups);
    int64_t outer = line, inner = split_off(outer, args.stride);
    return {is_contiguous ? thread % args.group : thread / groups, is_contiguous ? 1 : groups, line,
            outer * args.length * args.stride.value + inner, line < args.lines ? args.length : 0};
}

/* The sum of the group's values up to and including the thread's, left in `sums` too. */
DEVICE float group_running_sum(const Lines &args, const Member &member, float sum, float *sums) {
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (int distance = 1; distance < args.group; distance *= 2) {
        if (member.rank >= distance)
            sum += sums[threadIdx.x - distance * member.spacing];
        __syncthreads();
        sums[threadIdx.x] = sum;
        __syncthreads();
    }
    return sum;
}

/* A sum that keeps what each addition rounded off, so that a long line stays accurate. */
struct Total {
    float rounded, lost;

    DEVICE void add(float x) {
        float next = rounded + x;
        lost += fabsf(rounded) >= fabsf(x) ? (rounded - next) + x : (x - next) + rounded;
        rounded = next;
    }

    DEVICE float value() const {
        return isfinite(rounded) ? rounded + lost : rounded;
    }
};

KERNEL sum_lines(ARGUMENTS Lines args) {
    __shared__ float sums[PLN_LINE_THREADS];
    Member member = find_member(args);
    begin_kernel();
    Total total = {};
#pragma unroll 4
    for (int64_t i = member.rank; i < member.length; i += args.group)
        total.add(load(args.x, member.start + i * args.stride.value));
    float sum = group_running_sum(args, member, total.value(), sums);
    if (member.length && member.rank == args.group - 1)
        store(args.output, member.line,
              args.op == PLN_OP_MEAN ? sum / static_cast<float>(args.length) : sum);
}

DEVICE float larger_or_nan(float a, float b) {
    return a > b || isnan(a) ? a : b;
}

KERNEL largest_of_lines(ARGUMENTS Lines args) {
    __shared__ float maxima[PLN_LINE_THREADS];
    Member member = find_member(args);
    begin_kernel();
    float largest = -INFINITY;
#pragma unroll 4
    for (int64_t i = member.rank; i < member.length; i += args.group)
        largest = larger_or_nan(largest, load(args.x, member.start + i * args.stride.value));
    for (int distance = args.group / 2; distance > 0; distance /= 2) {
        maxima[threadIdx.x] = largest;
        __syncthreads();
        if (member.rank < distance)
            largest = larger_or_nan(largest, maxima[threadIdx.x + distance * member.spacing]);
        __syncthreads();
    }
    if (member.length && member.rank == 0)
        store(args.output, member.line, largest);
}

/* Each member takes a stretch of the line, and goes over it again once it knows what came before.
 */
KERNEL accumulate_lines(ARGUMENTS Lines args) {
    __shared__ float sums[PLN_LINE_THREADS];
    Member member = find_member(args);
    int64_t stretch = (args.length + args.group - 1) / args.group;
    int64_t first = member.rank * stretch, end = min(first + stretch, member.length);
    begin_kernel();
    Total total = {};
#pragma unroll 4
    for (int64_t i = first; i < end; i++)
        total.add(load(args.x, member.start + i * args.stride.value));
    group_running_sum(args, member, total.value(), sums);

    total = {member.rank ? sums[threadIdx.x - member.spacing] : 0.0f, 0.0f};
    for (int64_t i = first; i < end; i++) {
        int64_t index = member.start + i * args.stride.value;
        total.add(load(args.x, index));
        store(args.output, index, total.value());
    }
}

/* Combines a value from each thread of a block with `of_warp`, for which `nothing` is neutral. */
template <typename OfWarp>
DEVICE float of_block(float x, float nothing, float *partials, OfWarp of_warp) {
    x = of_warp(x);
    if (lane_index() == 0)
        partials[warp_index()] = x;
    __syncthreads();
    return of_warp(lane_index() < blockDim.x / WARP ? partials[lane_index()] : nothing);
}

/* A block takes a row, and reads it three times: the later two from the cache. */
KERNEL __launch_bounds__(PLN_SOFTMAX_THREADS, 1)
    softmax(ARGUMENTS pln_cuda_softmax_arguments args) {
    __shared__ float partials[2][WARP];
    int64_t start = blockIdx.x * args.length, mask_start[1] = {start};
    walk(args.space, args.mask_strides, mask_start);
    bool is_mask_repeated = args.mask_strides[args.space.rank - 1] == 0;
    auto for_each_quad = [&](auto visit) {
        for (int64_t column = 4 * threadIdx.x; column < args.length; column += 4 * blockDim.x) {
            int64_t count = args.length - column;
            Quad scores = load_quad(args.x, start + column, count), mask = {};
            if (args.mask.address && is_mask_repeated)
                mask.at[0] = mask.at[1] = mask.at[2] = mask.at[3] = load(args.mask, mask_start[0]);
            else if (args.mask.address)
                mask = load_quad(args.mask, mask_start[0] + column, count);
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores.at[i] = i < count ? fmaf(scores.at[i], args.scale, mask.at[i]) : -INFINITY;
            visit(scores, column);
        }
    };
    begin_kernel();

    float largest = -INFINITY, total = 0.0f;
    for_each_quad([&](Quad &scores, int64_t) {
        for (float score : scores.at)
            largest = fmaxf(largest, score);
    });
    largest = of_block(largest, -INFINITY, partials[0], [](float x) { return warp_max(x); });
    float base = largest == -INFINITY ? 0.0f : largest;
    for_each_quad([&](Quad &scores, int64_t) {
        for (float score : scores.at)
            total += expf(score - base);
    });
    total = of_block(total, 0.0f, partials[1], [](float x) { return warp_sum(x); });
    float inverse = total == 0.0f ? 0.0f : 1.0f / total;
    float log_total = total == 0.0f ? 0.0f : logf(total);
    for_each_quad([&](Quad &scores, int64_t column) {
        for (float &score : scores.at)
            score = args.takes_log ? score - base - log_total : expf(score - base) * inverse;
        store_quad(args.output, start + column, scores, args.length - column);
    });
}
#endif
