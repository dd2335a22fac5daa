/* Causal depthwise convolution with state. A thread takes one channel of a few rows.
 *
 * Most rows need only x. The first few of a run need the state, which its last few replace, so the
 * thread that has a run's first row does both. */
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/recurrent/slots.cuh"

using Arguments = pln_cuda_conv;
constexpr int MOST_TAPS = PLN_CONV_MOST_TAPS;

/* Windows and weights have MOST_TAPS places, newest last, of which the last `taps` count. */
struct Channel {
    const Arguments &args;
    int index, unused;
    float weights[MOST_TAPS];

    /* Rows from `first`, where any outside of `least` to `most` repeat the nearest within. */
    template <int COUNT>
    DEVICE void load_rows(const pln_cuda_array &array, int first, int least, int most,
                          float (&values)[COUNT]) const {
        int64_t places[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            places[i] = int64_t{max(min(first + i, most), least)} * args.channels + index;
        widen(array.dtype, fetch<1>(array, places), values);
    }

    DEVICE void load_weights() {
        int places[MOST_TAPS];
#pragma unroll
        for (int i = 0; i < MOST_TAPS; i++)
            places[i] = index * args.taps + max(i - unused, 0);
        widen(args.weight.dtype, fetch<1>(args.weight, places), weights);
    }

    DEVICE float convolve(const float *window) const {
        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < MOST_TAPS; i++)
            sum = i >= unused ? fmaf(weights[i], window[i], sum) : sum;
        return sum;
    }

    /* Finishes the rows from `first` whose bits are set in `wanted`. */
    template <int ROWS>
    DEVICE void finish(int first, unsigned wanted, float (&sums)[ROWS]) const {
        round_all(args.x.dtype, sums);
#pragma unroll 1
        for (int s = 0; s < args.epilogue.count; s++) {
            const pln_cuda_step &step = args.epilogue.steps[s];
            float operand[ROWS] = {};
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                if (step.operand.address && wanted >> i & 1)
                    operand[i] = load(step.operand,
                                      (first + i) * step.row_stride + index * step.column_stride);
            }
            apply_step<ROWS, true>(step, sums, operand);
        }
        int64_t places[ROWS];
        bool exists[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            places[i] = int64_t{first + i} * args.channels + index, exists[i] = wanted >> i & 1;
        store_rounded<1>(args.output, places, exists, sums);
    }

    DEVICE void begin_run(int first, int slot) const {
        pln_cuda_array state = state_of(args.slots, slot);
        int end = run_end(args.slots, first, slot), kept = args.taps - 1;
        float window[MOST_TAPS] = {}; /* the last `kept` places are the state */
        if (args.slots.positions[first] != 0)
            load_rows(state, kept - MOST_TAPS, 0, kept - 1, window);
#pragma unroll 1
        for (int row = first; row < min(end, first + kept); row++) {
#pragma unroll
            for (int i = 1; i < MOST_TAPS; i++)
                window[i - 1] = window[i];
            window[MOST_TAPS - 1] = load(args.x, int64_t{row} * args.channels + index);
            float sum[1] = {convolve(window)};
            finish(row, 1, sum);
        }
        if (end - first > kept)
            load_rows(args.x, end - MOST_TAPS, end - kept, end - 1, window);
#pragma unroll
        for (int i = 1; i < MOST_TAPS; i++) {
            if (i > unused)
                store(state, (i - unused - 1) * args.channels + index, window[i]);
        }
    }

    /* Asks for what a decode step will read from beyond L2. */
    DEVICE void prefetch(int row) const {
        prefetch_line(advanced(args.weight, index * args.taps).address);
        uint64_t state = likely_state(args.slots, row);
        for (int i = 0; state && i < args.taps - 1; i++)
            prefetch_line(state + sizeof(float) * (i * args.channels + index));
    }
};

template <int ROWS>
DEVICE void convolve(const Arguments &args) {
    int spans = (args.channels + PLN_CONV_THREADS - 1) / PLN_CONV_THREADS, kept = args.taps - 1;
    int first = blockIdx.x / spans * ROWS, rows = args.slots.rows;
    Channel channel = {args, static_cast<int>(blockIdx.x % spans * PLN_CONV_THREADS + threadIdx.x),
                       MOST_TAPS - args.taps};
    let_next_kernel_start();
    if (ROWS == 1 && channel.index < args.channels)
        channel.prefetch(first);
    wait_for_inputs();

    /* Lane i looks at row i. */
    int row = first + lane_index();
    bool exists = lane_index() < ROWS && row < rows;
    int before = slot_of(args.slots, row - 1), far = slot_of(args.slots, row - kept);
    int slot = checked_slot(args.slots, exists ? row : -1);
    unsigned padding = __ballot_sync(ALL_LANES, exists && slot < 0);
    unsigned settled = __ballot_sync(ALL_LANES, slot >= 0 && far == slot);
    unsigned starts = __ballot_sync(ALL_LANES, slot >= 0 && before != slot);
    if (channel.index >= args.channels)
        return;
    channel.load_weights();
    if (padding | settled) {
        float x[ROWS + MOST_TAPS - 1], sums[ROWS];
        channel.load_rows(args.x, first - (MOST_TAPS - 1), max(first - kept, 0), rows - 1, x);
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            sums[i] = padding >> i & 1 ? 0.0f : channel.convolve(x + i);
        channel.finish(first, padding | settled, sums);
    }
    for (; starts; starts &= starts - 1) {
        row = first + __ffs(starts) - 1;
        channel.begin_run(row, args.slots.slots[row]);
    }
}

KERNEL __launch_bounds__(PLN_CONV_THREADS) conv_step(ARGUMENTS Arguments args) {
    convolve<1>(args);
}

KERNEL __launch_bounds__(PLN_CONV_THREADS, 6) conv_prompt(ARGUMENTS Arguments args) {
    convolve<PLN_CONV_ROWS>(args);
}
