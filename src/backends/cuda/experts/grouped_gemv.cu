/* Expert linears when each expert has a few rows, at the speed that the weights can be read.
 *
 * A block takes some panels of one expert, and finds the choices of that expert for itself, so
 * nothing sorts them first. Blocks are small and many: the card deals them out as SMs come free,
 * and those that share an SM cover each other's starts and ends. Each consumer warp multiplies two
 * panels, a gate and its up or else two neighbours, by up to four groups of eight rows. */
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/linear/gemv.cuh"

constexpr int GROUPS = PLN_GROUPED_ROWS / 8, THREADS = (PLN_GROUPED_WARPS + PRODUCER_WARPS) * WARP;

struct Task {
    const pln_cuda_experts &args;
    const pln_cuda_part &part;
    int expert; /* -1 in the blocks that give zeros to the choices with none */
    const uint16_t *choices;
    int count;

    /* Chain i of the block, in the order of panel_address. */
    DEVICE int panel_index(int chain) const {
        return blockIdx.x * PLN_GROUPED_CHAINS + chain;
    }

    DEVICE int kblocks() const {
        return expert < 0 ? 0 : part.kblocks;
    }

    /* A stage holds a slot for each chain, and then the rows of x. */
    DEVICE int slot_bytes() const {
        return part.stage_kblocks * part.weight.kblock_bytes;
    }

    DEVICE Chain chain_of(int chain) const {
        bool exists =
            chain < PLN_GROUPED_CHAINS && panel_index(chain) >> is_gated(part) < part.panels;
        return {panel_address(part, panel_index(chain)) + expert_offset(part, expert),
                exists ? kblocks() : 0};
    }
};

/* By the whole block. Their order differs from run to run, but no result depends on it. */
DEVICE int find_choices(const pln_cuda_experts &args, int expert, uint16_t *choices) {
    __shared__ int count;
    if (threadIdx.x == 0)
        count = 0;
    __syncthreads();
    if (!args.are_choices_ready)
        wait_for_inputs();
    let_next_kernel_start(); /* only now, so that the choices are ready for it */
    constexpr int AT_ONCE = 4;
    int all = args.routing.rows * args.routing.k;
#pragma unroll 1
    for (int first = threadIdx.x; first < all; first += AT_ONCE * THREADS) {
        int chosen[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            chosen[i] = args.routing.experts[min(first + i * THREADS, all - 1)];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int choice = first + i * THREADS;
            if (choice < all && (expert < 0 ? checked_expert(args, choice) : chosen[i]) == expert)
                choices[atomicAdd(&count, 1)] = choice;
        }
    }
    __syncthreads();
    return count;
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

DEVICE void produce(const Task &task, Ring ring) {
    const pln_cuda_part &part = task.part;
    const Chain whole = task.chain_of(lane_index());
    if (task.args.are_choices_ready && whole.kblocks)
        prefetch_bytes(whole.source, min(whole.kblocks * part.weight.kblock_bytes,
                                         ring.stages * task.slot_bytes()));
    wait_for_inputs();
#pragma unroll 1
    for (int first = 0; first < task.count; first += PLN_GROUPED_ROWS) {
        int rows = min(task.count - first, PLN_GROUPED_ROWS);
        int x_row = task.choices[first + min(lane_index(), rows - 1)] / task.args.x_sharing;
        Chain chain = whole;
#pragma unroll 1
        for (int done = 0; done < task.kblocks(); done += part.stage_kblocks, ring.advance()) {
            ring.wait_until_emptied();
            fetch_stage(part, ring, chain, first + rows == task.count);
            fetch_x(task, ring, x_row, rows, done);
            ring.finish_filling(true);
        }
    }
    wait_for_all_copies();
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

    /* The rows past the last hold whatever was there, and their sums go unused. */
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
                uint32_t b[2][4], eight_rows = x + 8 * group * task.args.gemv.x_pitch;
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
        int x_offset = PLN_GROUPED_CHAINS * task.slot_bytes() +
                       lane_index() % 8 * task.args.gemv.x_pitch + lane_index() / 8 * 16;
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
            return finish_uncommon_pair(part, task.expert, sum, up, choice, column);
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
DEVICE void consume(const Task &task, Ring ring) {
    wait_for_inputs();
#pragma unroll 1
    for (int first = 0; first < task.count; first += PLN_GROUPED_ROWS) {
        Consumer consumer = {task, task.choices + first, min(task.count - first, PLN_GROUPED_ROWS)};
        with_format<FORMAT>(task.part, [&](auto format, const pln_cuda_weight &weight) {
            consumer.multiply<decltype(format)>(weight, ring);
        });
        consumer.finish();
    }
}

template <int FORMAT>
DEVICE void run_gemv(const pln_cuda_experts &args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    __shared__ uint16_t choices[PLN_GROUPED_CHOICES];
    barriers.init(PLN_GROUPED_WARPS, PRODUCER_WARPS);
    int expert = static_cast<int>(blockIdx.y) - 1, count = find_choices(args, expert, choices);
    const Task task = {args, args.gemv.linear.parts[0], expert, choices, count};
    if (count == 0)
        return;
    int stage_bytes = PLN_GROUPED_CHAINS * task.slot_bytes() +
                      min((count + 7) / 8 * 8, PLN_GROUPED_ROWS) * args.gemv.x_pitch;
    Ring ring = {shared, &barriers, min(args.ring_bytes / stage_bytes, PLN_MAX_STAGES),
                 stage_bytes};
    if (uniform_warp_index() >= PLN_GROUPED_WARPS)
        produce(task, ring);
    else
        consume<FORMAT>(task, ring);
}

#define GEMV_KERNEL(NAME, FORMAT, ...)                                                             \
    KERNEL __maxnreg__(HAS_TMA ? 96 : 128) gemv##NAME(ARGUMENTS pln_cuda_experts args) {           \
        run_gemv<FORMAT>(args);                                                                    \
    }
FOR_EACH_FORMAT(GEMV_KERNEL, )
