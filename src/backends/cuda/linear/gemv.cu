/* Linears for a few rows, at the speed that the weights can be read.
 *
 * A block has an SM to itself, and takes its panels in rounds. In a round each warp multiplies one
 * segment of one panel, and the segments are then folded through shared memory. A weight too narrow
 * to fill the card, such as a router, may have more rows: each eight then have blocks of their own.
 */
#include "backends/cuda/linear/gemv.cuh"

/* What a block works on. */
struct Task {
    const pln_cuda_gemv &args;
    const pln_cuda_part &part;
    int first_panel, end_panel;
    int first_row, rows;

    DEVICE int segment_shift() const {
        return part.segments / 2;
    }

    /* The warps that share an output panel: its segments, and then those of the up weight. */
    DEVICE int panel_warps() const {
        return part.segments << is_gated(part);
    }

    DEVICE int busy_warps() const {
        return part.round_panels * panel_warps();
    }

    DEVICE int segment_of(int warp) const {
        return warp & (part.segments - 1);
    }

    DEVICE Chain chain_of(int warp, int round_panel) const {
        int index = (round_panel << is_gated(part)) + (warp >> segment_shift());
        bool exists = warp < busy_warps() && index >> is_gated(part) < end_panel;
        int64_t skipped =
            int64_t{segment_of(warp)} * part.segment_kblocks * part.weight.kblock_bytes;
        return {panel_address(part, index) + skipped,
                exists ? segment_length(part, segment_of(warp)) : 0};
    }
};
static_assert(PLN_MAX_SEGMENTS <= 4, "segment_shift is a logarithm only that far");

/* The producer never waits for the previous kernel, since the ring holds only weights. */
DEVICE void produce(const Task &task, Ring ring) {
    const pln_cuda_part &part = task.part;
    int rounds = (task.end_panel - task.first_panel + part.round_panels - 1) / part.round_panels;
    int stages = rounds * stages_of_a_round(part);
    Feeder feeder = {task.args, ring};
    for (int panel = task.first_panel; panel < task.end_panel; panel += part.round_panels)
        feeder.feed(part, task.chain_of(lane_index(), panel), stages, true);
    if (!HAS_TMA)
        wait_for_all_copies();
}

/* [warp][row of x][column of the panel] */
using Partials = float[PLN_LINEAR_WARPS][PLN_GEMV_ROWS][PLN_PANEL_ROWS];

/* A round's output number `index`: they count by column, then by panel and then by row. */
struct Output {
    int row, column, first_partial;

    DEVICE Output(const Task &task, int round_panel, int index) {
        int panel = index / PLN_PANEL_ROWS % task.part.round_panels;
        row = index / PLN_PANEL_ROWS / task.part.round_panels;
        column =
            (round_panel + panel) * PLN_PANEL_ROWS + index % PLN_PANEL_ROWS - task.part.skipped;
        if (round_panel + panel >= task.end_panel || column >= task.part.columns ||
            row >= task.rows)
            column = -1;
        first_partial = (panel * task.panel_warps() * PLN_GEMV_ROWS + row) * PLN_PANEL_ROWS +
                        index % PLN_PANEL_ROWS;
        row += task.first_row;
    }

    DEVICE Finisher finisher(const Task &task) const {
        return {task.part, column >= 0, row, column};
    }
};

DEVICE float fold_segments(const float *partial, int segments) {
    float sum = *partial;
#pragma unroll
    for (int i = 1; i < PLN_MAX_SEGMENTS; i++) {
        if (i < segments)
            sum = fold(sum, partial[i * PLN_GEMV_ROWS * PLN_PANEL_ROWS]);
    }
    return sum;
}

/* A thread's part in a round, worked out before the round's turn comes. */
struct Share {
    int kblocks; /* of the warp's chain; -1 in a warp that is always idle */
    int first_partial;
    Finisher finisher;

    DEVICE Share(const Task &task, int round_panel, const Output &output)
        : kblocks(warp_index() < task.busy_warps()
                      ? task.chain_of(warp_index(), round_panel).kblocks
                      : -1),
          first_partial(output.first_partial), finisher(output.finisher(task)) {
        settle(kblocks, first_partial);
    }

    DEVICE Share(const Task &task, int round_panel, int index)
        : Share(task, round_panel, Output(task, round_panel, index)) {}

    DEVICE void finish(const Task &task, int round_panel, int index, const float *partials) const {
        const pln_cuda_part &part = task.part;
        if (!finisher.traits)
            return;
        partials += first_partial;
        float sum = fold_segments(partials, part.segments), up = 0.0f;
        if (is_gated(part))
            up = fold_segments(partials + part.segments * PLN_GEMV_ROWS * PLN_PANEL_ROWS,
                               part.segments);
        if (finisher.traits & Finisher::IS_USUAL)
            return finisher.finish(part, sum, up);
        Output output(task, round_panel, index);
        finish_output(part, sum, up, output.row, output.column);
    }
};

template <int FORMAT>
DEVICE void consume(const Task &task, Ring ring) {
    __shared__ __align__(8) Partials partials;
    const pln_cuda_part &part = task.part;
    int rows = task.rows, warp = uniform_warp_index();
    uint8_t *x_rows = ring.memory + ring.stages * ring.stage_bytes;
    int first_column =
        task.segment_of(warp) * part.segment_kblocks * part.weight.kblock_tiles * PLN_TILE_COLUMNS;
    uint32_t x = shared_address(x_rows) + min(lane_index() % 8, rows - 1) * task.args.x_pitch +
                 2 * first_column + lane_index() / 8 * 16;
    int row = 2 * fragment_pair(); /* the lane has sums of this and the next */
    uint32_t saved = row < rows ? shared_address(&partials[warp][row][2 * fragment_row()]) : 0;
    settle(x, saved);
    ChainReader reader(part, ring);
    Share share(task, task.first_panel, threadIdx.x);
    stage_codebook<FORMAT>(part.weight, CONSUMERS);
    stage_x(task.args, x_rows, task.first_row, rows);
    share.finisher.fetch(part);
    wait_for_all_copies();
    sync_consumers();

#pragma unroll 1
    for (int panel = task.first_panel;;) {
        float sums[4] = {};
        if (share.kblocks >= 0)
            with_gemv_format<FORMAT>(part, [&](auto format, const pln_cuda_weight &weight) {
                reader.multiply<decltype(format)>(weight, share.kblocks, x, sums);
            });
        if (panel != task.first_panel)
            sync_consumers(); /* the round before has been read */
        auto *pairs = static_cast<float2 *>(__cvta_shared_to_generic(saved));
        if (saved)
            pairs[0] = {sums[0], sums[2]}, pairs[PLN_PANEL_ROWS / 2] = {sums[1], sums[3]};
        sync_consumers();
#pragma unroll 1
        for (int index = threadIdx.x;;) {
            share.finish(task, panel, index, partials[0][0]);
            index += CONSUMERS;
            bool is_done = index >= rows * part.round_panels * PLN_PANEL_ROWS;
            if (is_done && (panel += part.round_panels) >= task.end_panel)
                return;
            share = {task, panel, is_done ? static_cast<int>(threadIdx.x) : index};
            share.finisher.fetch(part);
            if (is_done)
                break;
        }
    }
}

template <int FORMAT>
DEVICE void run_gemv(const pln_cuda_gemv &args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    const pln_cuda_part &part = find_part(args.linear, blockIdx.x);
    int first_panel = (blockIdx.x - part.first) * part.block_panels;
    int first_row = blockIdx.y * PLN_GEMV_ROWS;
    Task task = {args,        part,
                 first_panel, min(first_panel + part.block_panels, part.panels),
                 first_row,   min(args.linear.rows - first_row, PLN_GEMV_ROWS)};
    Ring ring = {shared, &barriers, args.linear.stages, args.linear.stage_bytes};
    barriers.init(task.busy_warps(), PRODUCER_WARPS);
    int warp = uniform_warp_index();
    if (is_producer(warp))
        produce(task, ring);
    else if (warp < PLN_LINEAR_WARPS)
        consume<FORMAT>(task, ring);
    __syncthreads(); /* until here any further warps take up registers: see pln_cuda_overlap_bytes
                      */
}

/* Only Hopper's kernels overlap. Elsewhere a block may have all of an SM's registers. */
#if __CUDA_ARCH__ >= 900
#define LIMITS __maxnreg__(PLN_OVERLAP_REGISTERS)
#else
#define LIMITS __launch_bounds__(CONSUMERS + PRODUCER_WARPS * WARP, 1)
#endif

#define GEMV_KERNEL(NAME, FORMAT, ...)                                                             \
    KERNEL LIMITS gemv##NAME(ARGUMENTS pln_cuda_gemv args) {                                       \
        run_gemv<FORMAT>(args);                                                                    \
    }
GEMV_KERNEL(, PLN_ANY_FORMAT, )
PLN_OWN_FORMATS(GEMV_KERNEL, )
