/* Penalties, biases and masks before sampling. Only a row that has any is copied: the blocks of the
 * others return at once. A block notes what the row's lists say of each token in its span, and then
 * goes over the span. */
#include <planish/ops.h>

#include "backends/cuda/device/walk_arguments.h"

enum {
    PLN_ADJUST_THREADS = 256,
    PLN_ADJUST_SPAN = 4096, /* the tokens that one block adjusts */
};

typedef struct pln_cuda_adjust_arguments {
    pln_cuda_array logits;
    const float *settings, *biases;
    const int32_t *ranges, *latest; /* each may be NULL */
    const int32_t *arrays[PLN_LISTS];
    int64_t array_sizes[PLN_LISTS];
    int64_t vocabulary, latest_count;
    pln_cuda_divisor spans; /* in a row */
    int32_t *is_adjusted;   /* [rows] */
    float *adjusted;        /* [rows, vocabulary]: only those rows are written */
    pln_cuda_fault_sink *faults;
} pln_cuda_adjust_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/walk.cuh"

using Arguments = pln_cuda_adjust_arguments;

constexpr int THREADS = PLN_ADJUST_THREADS, SPAN = PLN_ADJUST_SPAN;

struct Range {
    int start, count;
};

DEVICE Range find_range(const Arguments &args, int64_t row, int list) {
    if (!args.ranges)
        return {0, 0};
    const int32_t *range = args.ranges + 2 * (row * PLN_LISTS + list);
    int start = range[0], count = range[1];
    if (count == 0)
        return {0, 0};
    if (start >= 0 && count > 0 && int64_t{start} + count <= args.array_sizes[list])
        return {start, count};
    if (threadIdx.x == 0)
        report_fault(args.faults, PLN_FAULT_LIST, row, list);
    return {0, 0};
}

/* The block calls note(place in the span, index in the list) for each token in its span. */
template <typename Note>
DEVICE void visit_tokens(const int32_t *tokens, int64_t count, int64_t first, Note note) {
    for (int64_t i = threadIdx.x; i < count; i += THREADS) {
        int64_t place = tokens[i] - first;
        if (place >= 0 && place < SPAN)
            note(static_cast<int>(place), static_cast<int>(i));
    }
}

template <typename Note>
DEVICE void visit_history(const Arguments &args, int64_t row, Range range, int64_t first,
                          Note note) {
    visit_tokens(args.arrays[PLN_LIST_SEEN] + range.start, range.count, first, note);
    visit_tokens(args.latest + row * args.latest_count, args.latest_count, first, note);
}

struct Notes {
    uint32_t seen[SPAN / 32];
    int times[SPAN];
    int bias[SPAN]; /* the last entry of the list that names the token, or -1 */
};

DEVICE void clear(Notes &notes) {
    for (int place = threadIdx.x; place < SPAN; place += THREADS)
        notes.times[place] = 0, notes.bias[place] = -1;
    if (threadIdx.x < SPAN / 32)
        notes.seen[threadIdx.x] = 0;
    __syncthreads();
}

KERNEL __launch_bounds__(THREADS) adjust(ARGUMENTS Arguments args) {
    __shared__ Notes notes;
    begin_kernel();
    int64_t row = blockIdx.x, first = split_off(row, args.spans) * SPAN;
    const float *settings = args.settings + row * PLN_SAMPLE_COLUMNS;
    float repeat = settings[PLN_SAMPLE_REPEAT_PENALTY];
    float presence = settings[PLN_SAMPLE_PRESENCE_PENALTY];
    float frequency = settings[PLN_SAMPLE_FREQUENCY_PENALTY];
    Range seen = find_range(args, row, PLN_LIST_SEEN);
    Range counted = find_range(args, row, PLN_LIST_COUNTED);
    Range biases = find_range(args, row, PLN_LIST_BIASES);
    Range mask = find_range(args, row, PLN_LIST_MASK);
    bool has_repeat_penalty = repeat > 0.0f && repeat != 1.0f;
    bool has_count_penalty = presence != 0.0f || frequency != 0.0f;
    bool is_adjusted = has_repeat_penalty || has_count_penalty || biases.count || mask.count;
    if (first == 0 && threadIdx.x == 0)
        args.is_adjusted[row] = is_adjusted;
    if (!is_adjusted)
        return;

    clear(notes);
    if (has_repeat_penalty)
        visit_history(args, row, seen, first,
                      [&](int place, int) { atomicOr(&notes.seen[place / 32], 1u << place % 32); });
    if (has_count_penalty)
        visit_history(args, row, counted, first,
                      [&](int place, int) { atomicAdd(&notes.times[place], 1); });
    visit_tokens(args.arrays[PLN_LIST_BIASES] + biases.start, biases.count, first,
                 [&](int place, int index) { atomicMax(&notes.bias[place], index); });
    __syncthreads();

    const int32_t *words = args.arrays[PLN_LIST_MASK] + mask.start;
    for (int place = threadIdx.x; place < SPAN && first + place < args.vocabulary;
         place += THREADS) {
        int64_t token = first + place;
        float logit = load(args.logits, row * args.vocabulary + token);
        if (notes.seen[place / 32] >> place % 32 & 1)
            logit = logit > 0.0f ? logit / repeat : logit * repeat;
        if (notes.times[place] > 0)
            logit -= presence + static_cast<float>(notes.times[place]) * frequency;
        if (notes.bias[place] >= 0)
            logit += args.biases[biases.start + notes.bias[place]];
        if (mask.count && (token / 32 >= mask.count || !(words[token / 32] >> token % 32 & 1)))
            logit = -INFINITY;
        args.adjusted[row * args.vocabulary + token] = logit;
    }
}
#endif
