/* Linears for a few rows, at the speed that the weights can be read.
 *
 * A block has an SM to itself, and takes its panels in rounds. In a round each warp multiplies one
 * segment of one panel, and the segments are then folded through shared memory.
 *
 * From the end of the previous kernel, every instruction before the first product adds to the time
 * of a step. So whatever can be worked out before the wait is. */
#include "backends/cuda/linear/gemv.cuh"

/* What a block works on. */
struct Task {
    const pln_cuda_gemv &args;
    const pln_cuda_part &part;
    int first_panel, end_panel;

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

/* The producer never waits for the previous kernel, since the ring holds only weights. The aim is
 * one even stream from memory across all the kernels. So the next kernel starts just in time to
 * take over, and few stages are in flight: more would arrive no sooner, and the loads and stores
 * that link two kernels would queue behind them. */
DEVICE void produce(const Task &task, Ring ring) {
    const pln_cuda_part &part = task.part;
    int round_stages = (part.segment_kblocks + part.stage_kblocks - 1) / part.stage_kblocks;
    int rounds = (task.end_panel - task.first_panel + part.round_panels - 1) / part.round_panels;
    int stage = 0, landed = 0;
    Ring landing = ring;
    for (int panel = task.first_panel; panel < task.end_panel; panel += part.round_panels) {
        Chain chain = task.chain_of(lane_index(), panel);
        for (int i = 0; i < round_stages; i++, stage++, ring.advance()) {
            if (rounds * round_stages - stage <= task.args.linear.lead_stages)
                let_next_kernel_start();
            int most = stage < ring.stages ? task.args.first_in_flight : task.args.in_flight;
            for (; stage - landed >= most; landed++, landing.advance())
                landing.wait_until_filled();
            ring.wait_until_emptied();
            fetch_stage(part, ring, chain, true);
            ring.finish_filling();
        }
    }
    if (!HAS_TMA)
        wait_for_all_copies();
}

/* [warp][row of x][column of the panel] */
using Partials = float[PLN_LINEAR_WARPS][PLN_GEMV_ROWS][PLN_PANEL_ROWS];

/* A thread's share of a round's outputs: one column, in every `row_step`th row. */
struct Outputs {
    int panel, first_row, row_step; /* the panel counts within the round */
    int column;
    uint32_t addend;

    DEVICE explicit Outputs(const pln_cuda_part &part) {
        int half_warp = threadIdx.x / PLN_PANEL_ROWS;
        panel = half_warp % part.round_panels, first_row = half_warp / part.round_panels;
        row_step = CONSUMERS / PLN_PANEL_ROWS / part.round_panels;
        first_row = first_row < row_step ? first_row : PLN_GEMV_ROWS;
    }

    DEVICE void start_round(const Task &task, int round_panel) {
        column = (round_panel + panel) * PLN_PANEL_ROWS + threadIdx.x % PLN_PANEL_ROWS -
                 task.part.skipped;
        if (round_panel + panel >= task.end_panel || column >= task.part.columns ||
            first_row >= task.args.linear.rows)
            column = -1;
        addend = column < 0 ? 0 : fetch_addend(task.part, first_row, column);
    }

    static DEVICE float fold_segments(const Partials &partials, int warp, int segments, int row) {
        float sum = partials[warp][row][threadIdx.x % PLN_PANEL_ROWS];
#pragma unroll
        for (int i = 1; i < PLN_MAX_SEGMENTS; i++) {
            if (i < segments)
                sum = fold(sum, partials[warp + i][row][threadIdx.x % PLN_PANEL_ROWS]);
        }
        return sum;
    }

    DEVICE void finish(const Task &task, const Partials &partials) {
        const pln_cuda_part &part = task.part;
        int warp = panel * task.panel_warps();
#pragma unroll 1
        for (int row = first_row; column >= 0 && row < task.args.linear.rows; row += row_step) {
            if (row != first_row)
                addend = fetch_addend(part, row, column);
            float sum = fold_segments(partials, warp, part.segments, row), up = 0.0f;
            if (is_gated(part))
                up = fold_segments(partials, warp + part.segments, part.segments, row);
            finish_element(part, sum, up, addend, row, column);
        }
    }
};

DEVICE void save_sums(const float (&sums)[4], int rows, Partials &partials) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int row = 2 * fragment_pair() + i;
        if (row < rows)
            *reinterpret_cast<float2 *>(&partials[warp_index()][row][2 * fragment_row()]) = {
                sums[i], sums[i + 2]};
    }
}

template <int FORMAT>
DEVICE void consume(const Task &task, Ring ring) {
    __shared__ __align__(8) Partials partials;
    const pln_cuda_part &part = task.part;
    int rows = task.args.linear.rows, warp = uniform_warp_index();
    uint8_t *x_rows = ring.memory + ring.stages * ring.stage_bytes;
    int first_column =
        task.segment_of(warp) * part.segment_kblocks * part.weight.kblock_tiles * PLN_TILE_COLUMNS;
    uint32_t x = shared_address(x_rows) + min(lane_index() % 8, rows - 1) * task.args.x_pitch +
                 2 * first_column + lane_index() / 8 * 16;
    Outputs outputs(part);
    asm volatile(""
                 : "+r"(x), "+r"(outputs.panel), "+r"(outputs.first_row), "+r"(outputs.row_step));
    stage_codebook<FORMAT>(part.weight, CONSUMERS);
    stage_x(task.args, x_rows, 0, rows);

#pragma unroll 1
    for (int panel = task.first_panel; panel < task.end_panel; panel += part.round_panels) {
        outputs.start_round(task, panel);
        float sums[4] = {};
        if (warp < task.busy_warps())
            with_gemv_format<FORMAT>(part, [&](auto format, const pln_cuda_weight &weight) {
                multiply_chain<decltype(format)>(part, weight, ring,
                                                 task.chain_of(warp, panel).kblocks, x, sums);
            });
        if (panel != task.first_panel)
            sync_consumers(); /* the round before has been read */
        save_sums(sums, rows, partials);
        sync_consumers();
        outputs.finish(task, partials);
    }
}

template <int FORMAT>
DEVICE void run_gemv(const pln_cuda_gemv &args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    const pln_cuda_part &part = find_part(args.linear, blockIdx.x);
    int first_panel = (blockIdx.x - part.first) * part.block_panels;
    Task task = {args, part, first_panel, min(first_panel + part.block_panels, part.panels)};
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

#define GEMV_KERNEL(NAME, FORMAT, ...)                                                             \
    KERNEL __maxnreg__(PLN_OVERLAP_REGISTERS) gemv##NAME(ARGUMENTS pln_cuda_gemv args) {           \
        run_gemv<FORMAT>(args);                                                                    \
    }
FOR_EACH_FORMAT(GEMV_KERNEL, )
