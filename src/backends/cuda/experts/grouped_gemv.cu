/* Expert linears when each expert has a few rows, at the speed that the weights can be read.
 *
 * The kernel is persistent. A task is some panels of one chosen expert, and a block's producer runs
 * on from one task into the next, so the reading never pauses. Each consumer warp multiplies two
 * panels, a gate and its up or else two neighbours, by up to four groups of eight rows. */
#include "backends/cuda/experts/expert_runs.cuh"
#include "backends/cuda/linear/gemv.cuh"

constexpr int GROUPS = PLN_GROUPED_ROWS / 8, THREADS = (PLN_GROUPED_WARPS + PRODUCER_WARPS) * WARP;
constexpr int EARLY_KBLOCKS = 4; /* of the first task, brought into L2 before the wait */
using Runs = ExpertRuns<THREADS>;

struct Task {
    const pln_cuda_experts &args;
    const pln_cuda_part &part;
    int first_chain;
    ExpertRun run;

    /* Chain i of the block, in the order of panel_address. */
    DEVICE int panel_index(int chain) const {
        return first_chain + chain;
    }

    DEVICE int kblocks() const {
        return run.expert < 0 ? 0 : part.kblocks;
    }

    /* A stage holds a slot for each chain, and then the rows of x. */
    DEVICE int slot_bytes() const {
        return part.stage_kblocks * part.weight.kblock_bytes;
    }

    DEVICE Chain chain_of(int chain) const {
        bool exists =
            chain < PLN_GROUPED_CHAINS && panel_index(chain) >> is_gated(part) < part.panels;
        return {panel_address(part, panel_index(chain)) + expert_offset(part, run.expert),
                exists ? kblocks() : 0};
    }
};

/* Calls work(task) for each of the block's. */
template <typename Work>
DEVICE void for_each_task(const pln_cuda_experts &args, const Runs &runs, Work work) {
    const pln_cuda_part &part = args.gemv.linear.parts[0];
    unsigned each = ((part.panels << is_gated(part)) + PLN_GROUPED_CHAINS - 1) / PLN_GROUPED_CHAINS;
    unsigned count = __shfl_sync(ALL_LANES, runs.count, 0) * each;
#pragma unroll 1
    for (unsigned task = blockIdx.x; task < count; task += gridDim.x)
        work(Task{args, part, static_cast<int>(task % each) * PLN_GROUPED_CHAINS,
                  runs[task / each]});
}

/* Lane i has row i of x. Without TMA, or at a ragged edge, it copies chunk i of every row. */
DEVICE void fetch_x(const Task &task, const Ring &ring, int x_row, int rows, int kblock) {
    const pln_cuda_linear &linear = task.args.gemv.linear;
    int pitch = task.args.gemv.x_pitch, bytes = pitch - PLN_ROW_PADDING;
    int offset = PLN_GROUPED_CHAINS * task.slot_bytes();
    int column = kblock * task.part.weight.kblock_tiles * PLN_TILE_COLUMNS;
    if (HAS_TMA && is_x_aligned(linear) && column + bytes / 2 <= linear.depth) {
        return ring.start_copies(offset, pitch,
                                 linear.x.address + 2 * (int64_t{x_row} * linear.depth + column),
                                 lane_index() < rows ? bytes : 0, false);
    }
#pragma unroll 1
    for (int row = warp_index() - PLN_GROUPED_WARPS; row < rows; row += PRODUCER_WARPS) {
        int source = __shfl_sync(ALL_LANES, x_row, row);
        if (16 * lane_index() < bytes)
            start_x_copy(linear, ring.stage() + offset + row * pitch + 16 * lane_index(), source,
                         column + 8 * lane_index());
    }
}

/* The start of each of the task's chains, into L2. */
DEVICE void prefetch(const Task &task, int kblocks) {
    Chain chain = task.chain_of(lane_index());
    if (chain.kblocks && kblocks)
        prefetch_bytes(chain.source, min(chain.kblocks, kblocks) * task.part.weight.kblock_bytes);
}

DEVICE void produce(const Task &task, Ring &ring) {
    const pln_cuda_part &part = task.part;
#pragma unroll 1
    for (int first = 0; first < task.run.count; first += PLN_GROUPED_ROWS) {
        int rows = min(task.run.count - first, PLN_GROUPED_ROWS);
        int x_row = task.run.choices[first + min(lane_index(), rows - 1)] / task.args.x_sharing;
        Chain chain = task.chain_of(lane_index());
#pragma unroll 1
        for (int done = 0; done < task.kblocks(); done += part.stage_kblocks, ring.advance()) {
            ring.wait_until_emptied();
            fetch_stage(part, ring, chain, first + rows == task.run.count);
            fetch_x(task, ring, x_row, rows, done);
            ring.finish_filling(true);
        }
    }
}

static __device__ __noinline__ void finish_uncommon_pair(const pln_cuda_part &part, int expert,
                                                         float2 sum, float2 up, int choice,
                                                         int column) {
#pragma unroll 1
    for (int i = 0; i < 2; i++, column++)
        finish_output(part, with_bias(part, false, expert, column, i ? sum.y : sum.x),
                      with_bias(part, true, expert, column, i ? up.y : up.x), choice, column);
}

struct Consumer {
    const Task &task;
    const uint16_t *choices; /* of this pass over the weights */
    int rows;
    float sums[GROUPS][2][4] = {};

    /* The rows past the last repeat it, and their sums go unused. */
    template <typename F>
    DEVICE void multiply_kblock(const pln_cuda_weight &weight, const uint8_t *kblock, uint32_t x) {
        WeightReader<F> readers[2] = {{weight, kblock, lane_index()},
                                      {weight, kblock, lane_index()}};
        readers[0].start(kblock), readers[1].start(kblock + task.slot_bytes());
#pragma unroll
        for (int tile = 0; tile < F::TILES; tile++, x += 2 * PLN_TILE_COLUMNS) {
            uint32_t a[TILE_STEPS][2][4];
            readers[0].load_tile(tile), readers[1].load_tile(tile);
#pragma unroll
            for (int i = 0; i < 2 * TILE_STEPS; i++)
                readers[i % 2].fragment(i / 2, a[i / 2][i % 2]);
#pragma unroll
            for (int group = 0; group < GROUPS && (group == 0 || 8 * group < rows); group++) {
                uint32_t b[2][4], eight_rows = x + min(8 * group + lane_index() % 8, rows - 1) *
                                                       task.args.gemv.x_pitch;
                load_matrices(b[0], eight_rows), load_matrices(b[1], eight_rows + PLN_TILE_COLUMNS);
#pragma unroll
                for (int i = 0; i < 2 * TILE_STEPS; i++)
                    multiply_add<PLN_BF16>(sums[group][i % 2], a[i / 2][i % 2], b[i / 4][i & 2],
                                           b[i / 4][(i & 2) + 1]);
            }
        }
    }

    template <typename F>
    DEVICE void multiply(const pln_cuda_weight &weight, Ring &ring) {
        int x_offset = PLN_GROUPED_CHAINS * task.slot_bytes() + lane_index() / 8 * 16;
#pragma unroll 1
        for (int left = task.kblocks(); left > 0; left -= task.part.stage_kblocks, ring.advance()) {
            const uint8_t *kblock = ring.stage() + 2 * warp_index() * task.slot_bytes();
            uint32_t x = shared_address(ring.stage()) + x_offset;
            ring.wait_until_filled();
#pragma unroll 1
            for (int i = min(left, task.part.stage_kblocks); i > 0; i--) {
                multiply_kblock<F>(weight, kblock, x);
                kblock += weight.kblock_bytes, x += 2 * F::TILES * PLN_TILE_COLUMNS;
            }
            arrive(ring.emptied());
        }
#pragma unroll
        for (int i = 0; i < 2 * GROUPS; i++)
            grow_back<F>(sums[i / 2][i % 2]);
    }

    /* One row's two neighbouring outputs. */
    DEVICE void finish_pair(float2 sum, float2 up, int choice, int column) const {
        const pln_cuda_part &part = task.part;
        if (!part.is_common || part.has_addend || part.biases[0] || part.biases[1])
            return finish_uncommon_pair(part, task.run.expert, sum, up, choice, column);
        if (is_gated(part))
            sum = {apply_common_gate(part, sum.x, up.x), apply_common_gate(part, sum.y, up.y)};
        int64_t index = (int64_t{choice} * part.columns + column) / 2;
        if (part.output.dtype == PLN_F32)
            reinterpret_cast<float2 *>(part.output.address)[index] = sum;
        else
            reinterpret_cast<uint32_t *>(part.output.address)[index] =
                pack_pair(PLN_BF16, sum.x, sum.y);
    }

    DEVICE void finish_group(const float (&x)[2][4], int first_row) const {
        int first_panel = task.panel_index(2 * warp_index()) >> is_gated(task.part);
#pragma unroll
        for (int i = 0; i < 4 && (i < 2 || !is_gated(task.part)); i++) {
            int row = first_row + 2 * fragment_pair() + i % 2;
            int column = (first_panel + i / 2) * PLN_PANEL_ROWS + 2 * fragment_row();
            if (row < rows && column < task.part.columns)
                finish_pair({x[i / 2][i % 2], x[i / 2][i % 2 + 2]}, {x[1][i % 2], x[1][i % 2 + 2]},
                            choices[row], column);
        }
    }

    /* Each group moves up for its turn, to keep one copy of the epilogue. */
    DEVICE void finish() {
#pragma unroll 1
        for (int row = 0; row < rows; row += 8) {
            finish_group(sums[0], row);
#pragma unroll
            for (int i = 0; i < (GROUPS - 1) * 8; i++)
                sums[i / 8][i / 4 % 2][i % 4] = sums[i / 8 + 1][i / 4 % 2][i % 4];
        }
    }
};

template <int FORMAT>
DEVICE void consume(const Task &task, Ring &ring) {
#pragma unroll 1
    for (int first = 0; first < task.run.count; first += PLN_GROUPED_ROWS) {
        Consumer consumer = {task, task.run.choices + first,
                             min(task.run.count - first, PLN_GROUPED_ROWS)};
        with_format<FORMAT>(task.part, [&](auto format, const pln_cuda_weight &weight) {
            consumer.multiply<decltype(format)>(weight, ring);
        });
        consumer.finish();
    }
}

DEVICE void find_runs(const pln_cuda_experts &args, int *bins, Runs &runs) {
    for (int i = threadIdx.x; i <= args.routing.expert_count; i += THREADS)
        bins[i] = 0;
    __syncthreads();
    if (!args.are_choices_ready)
        wait_for_inputs();
    let_next_kernel_start(); /* only now, so that the choices are ready for it */
    runs.sort(args, bins);
    fence_async_proxy(); /* the bins' place is the ring's */
    __syncthreads();
}

/* A stage has room for the longest run's rows of x. */
DEVICE Ring make_ring(const pln_cuda_experts &args, uint8_t *memory, Barriers *barriers, int rows) {
    const pln_cuda_part &part = args.gemv.linear.parts[0];
    int stage_bytes = PLN_GROUPED_CHAINS * part.stage_kblocks * part.weight.kblock_bytes +
                      min(rows, PLN_GROUPED_ROWS) * args.gemv.x_pitch;
    Ring ring = {memory, barriers, min(args.ring_bytes / stage_bytes, PLN_MAX_STAGES),
                 __shfl_sync(ALL_LANES, stage_bytes, 0)};
    ring.hold_in_registers();
    return ring;
}

template <int FORMAT>
DEVICE void run_gemv(const pln_cuda_experts &args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    __shared__ Runs runs;
    static_assert(sizeof barriers + sizeof runs <= PLN_GROUPED_STATIC_BYTES);
    barriers.init(PLN_GROUPED_WARPS, PRODUCER_WARPS);
    find_runs(args, reinterpret_cast<int *>(shared), runs);
    Ring ring = make_ring(args, shared, &barriers, runs.longest);
    if (uniform_warp_index() < PLN_GROUPED_WARPS) {
        wait_for_inputs();
        return for_each_task(args, runs, [&](const Task &task) { consume<FORMAT>(task, ring); });
    }
    int early_kblocks = args.are_choices_ready ? EARLY_KBLOCKS : 0;
    for_each_task(args, runs, [&](const Task &task) {
        prefetch(task, early_kblocks), early_kblocks = 0;
        wait_for_inputs();
        produce(task, ring);
    });
    wait_for_all_copies();
}

#define GEMV_KERNEL(NAME, FORMAT, ...)                                                             \
    KERNEL __maxnreg__(128) gemv##NAME(ARGUMENTS pln_cuda_experts args) {                          \
        run_gemv<FORMAT>(args);                                                                    \
    }
FOR_EACH_FORMAT(GEMV_KERNEL, )
