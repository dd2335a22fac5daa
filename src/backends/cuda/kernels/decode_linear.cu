/* Linears for up to 8 rows at a time, at the speed that the weights can be read.
 *
 * A block takes one item after another. One warp streams their records through a ring of stages,
 * starting before the previous kernel has ended; each of the eight others multiplies one record of
 * each strip in a stage. The codes go to the tensor cores as they are, with the rows of x as the
 * narrow operand, and scale and bias are applied once a group, in f32. The warps' sums are added
 * in warp order, so a result depends only on its own row and on the weight. */
#include "decode_prologue.cuh"
#include "linear_parts.cuh"
#include "ring.cuh"

constexpr int WARPS = PLN_DECODE_WARPS;
static_assert(WARPS * WARP == NORM_LANES, "the prologue sums a row as the norm kernels do");

/* What a block works on. A stage holds WARPS records of one strip, as many of the other, and then
 * their columns of x, unless a prologue has left all of x in shared memory. */
struct Task {
    const pln_cuda_linear &args;
    const pln_cuda_part &part;
    int first_item, first_row, rows;
    bool has_prologue;

    DEVICE int stage_columns() const {
        return WARPS * part.weight.record_tiles * PLN_TILE_COLUMNS;
    }

    DEVICE int staged_pitch() const {
        return 2 * stage_columns() + PLN_ROW_PADDING;
    }

    DEVICE int staged_x_offset() const {
        return 2 * WARPS * part.weight.record_bytes;
    }
};

/* The fetching warp's walk over the block's stages. */
struct Fetcher {
    const Task &task;
    Ring ring;
    int item, record = 0;

    DEVICE bool has_stage() const {
        return item < task.part.items;
    }

    DEVICE void advance() {
        ring.advance();
        record += WARPS;
        if (record >= record_count(task.part.weight))
            record = 0, item += task.part.blocks;
    }

    DEVICE int records() const {
        return min(record_count(task.part.weight) - record, WARPS);
    }

    DEVICE uint64_t source(int strip) const {
        return strip_address(task.part, item, strip) +
               int64_t{record} * task.part.weight.record_bytes;
    }

    DEVICE void fetch_weights() const {
        int bytes = task.part.weight.record_bytes;
        ring.start_copies(0, WARPS * bytes, 2, records() * bytes,
                          [&](int strip) { return source(strip); });
    }

    DEVICE void prefetch_weights() const {
        if (lane_index() < 2)
            prefetch_bytes(source(lane_index()), records() * task.part.weight.record_bytes);
    }

    /* What whole copies cannot bring, unaligned rows and the zeros past their end, goes by hand. */
    DEVICE void fetch_x() const {
        const pln_cuda_linear &args = task.args;
        int record_columns = task.part.weight.record_tiles * PLN_TILE_COLUMNS;
        int first = record * record_columns, needed = records() * record_columns;
        int copied = is_x_aligned(args) ? min(needed, args.depth - first) : 0;
        if (copied)
            ring.start_copies(task.staged_x_offset(), task.staged_pitch(), task.rows, 2 * copied,
                              [&](int row) {
                                  return args.x.address +
                                         2 * (int64_t{task.first_row + row} * args.depth + first);
                              });
        if (copied == needed)
            return;
#pragma unroll 1
        for (int row = 0; row < task.rows; row++) {
            auto *staged = reinterpret_cast<uint16_t *>(ring.stage() + task.staged_x_offset() +
                                                        row * task.staged_pitch());
#pragma unroll 1
            for (int column = copied + lane_index(); column < needed; column += WARP)
                staged[column] = x_element(args, task.first_row + row, first + column);
        }
        fence_copy_engine();
    }
};

DEVICE void fetch(const Task &task, const Ring &ring) {
    Fetcher early = {task, ring, task.first_item}, next = early;
    int started = 0;
    for (; started < ring.stages && early.has_stage(); started++, early.advance())
        early.fetch_weights();
    for (int i = 0; i < task.args.prefetched_stages && early.has_stage(); i++, early.advance())
        early.prefetch_weights();
    if (!task.has_prologue)
        wait_for_inputs();
    for (; next.has_stage(); next.advance(), started--) {
        if (started <= 0) {
            next.ring.wait_until_emptied();
            next.fetch_weights();
        }
        if (!task.has_prologue)
            next.fetch_x();
        next.ring.finish_filling();
    }
#if __CUDA_ARCH__ < 900
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* Adds one tile of both strips to the lane's sums. */
template <typename F>
DEVICE void multiply_tile(const pln_cuda_weight &weight, const uint8_t *record, int tile,
                          uint32_t x_address, float (&sums)[2][4]) {
    uint32_t x[2][4];
    load_matrices(x[0], x_address), load_matrices(x[1], x_address + PLN_TILE_COLUMNS);
    Tile<F> tiles[2];
    Scales<F> scales[2];
#pragma unroll
    for (int strip = 0; strip < 2; strip++) {
        tiles[strip].load(weight, record + strip * WARPS * weight.record_bytes, tile);
        if constexpr (!F::IS_DENSE)
            scales[strip].load(weight, record + strip * WARPS * weight.record_bytes, tile);
    }
    float excess = F::EXCESS + weight.zero_point;
#pragma unroll
    for (int group = 0; group < F::TILE_GROUPS; group++) {
        float products[2][4] = {}, x_sums[4] = {};
#pragma unroll
        for (int step = group * F::GROUP_STEPS; step < (group + 1) * F::GROUP_STEPS; step++) {
            uint32_t b0 = x[step / 2][step % 2 * 2], b1 = x[step / 2][step % 2 * 2 + 1];
            if constexpr (!F::IS_DENSE)
                multiply_add<PLN_BF16>(x_sums, {BF16_ONES, BF16_ONES, BF16_ONES, BF16_ONES}, b0,
                                       b1);
#pragma unroll
            for (int strip = 0; strip < 2; strip++) {
                uint32_t a[4];
                tiles[strip].fragment(weight, step, a);
                multiply_add<PLN_BF16>(products[strip], a, b0, b1);
            }
        }
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float &sum = sums[i / 4][i % 4], product = products[i / 4][i % 4];
            if constexpr (F::IS_DENSE) {
                sum += product;
            } else {
                float2 s = scales[i / 4].scale[group], b = scales[i / 4].bias[group];
                float scale = i % 4 < 2 ? s.x : s.y, bias = i % 4 < 2 ? b.x : b.y;
                sum = fmaf(scale, fmaf(-excess, x_sums[i % 2], product), sum);
                if (weight.has_bias)
                    sum = fmaf(bias, x_sums[i % 2], sum);
            }
        }
    }
}

/* Where a lane finds x for load_matrices: its address for the warp's first record in stage 0, and
 * how that moves with the stage's index and with the record. */
struct XPlace {
    uint32_t address, stage_step, record_step;
};

template <typename F>
DEVICE void multiply_item(const pln_cuda_weight &weight, XPlace place, Ring &ring,
                          float (&sums)[2][4]) {
    /* Both tiles at once, where the registers allow it. */
    constexpr int UNROLLED = F::TILE_GROUPS <= 2 && F::BITS <= 4 ? 2 : 1;
    int records = record_count(weight) - warp_index();
#pragma unroll 1
    for (int done = 0; done < record_count(weight); done += WARPS, ring.advance()) {
        ring.wait_until_filled();
        if (done < records) {
            uint32_t address =
                place.address + ring.index * place.stage_step + done * place.record_step;
            const uint8_t *record = ring.stage() + warp_index() * weight.record_bytes;
#pragma unroll UNROLLED
            for (int tile = 0; tile < F::RECORD_TILES; tile++)
                multiply_tile<F>(weight, record, tile, address + 2 * PLN_TILE_COLUMNS * tile, sums);
        }
        __syncwarp();
        if (lane_index() == 0)
            arrive(ring.emptied());
    }
}

/* Out of line, so that each format does not carry a copy. */
static __device__ __noinline__ void finish_uncommon(const pln_cuda_part &part, float sum, float up,
                                                    int row, int column) {
    finish_output(part, sum, up, row, column);
}

/* Items are finished in batches, so that each warp has one row of one item, and each lane a
 * column. What the common case needs is gathered before the batch, while there is time. */
struct Output {
    uint64_t address; /* 0 if this thread has no output */
    int row, column;
    float addend;

    DEVICE Output(const Task &task, int first_item, int item_rows) {
        const pln_cuda_part &part = task.part;
        int item = first_item + (warp_index() >> __popc(item_rows - 1)) * part.blocks,
            within = warp_index() & (item_rows - 1);
        row = task.first_row + within, column = item_column(part, item) + lane_index();
        bool exists = item < part.items && within < task.rows && column >= 0 &&
                      column < part.columns &&
                      (part.gate == PLN_OP_NONE || lane_index() < PLN_STRIP_ROWS);
        int64_t index = int64_t{row} * part.columns + column;
        address = exists ? part.output.address + index * element_bytes(part.output.dtype) : 0;
        addend = -0.0f; /* which changes no sum, not even the sign of a zero */
        if (exists && part.has_addend)
            addend = load({addend_at(part, row, column, element_bytes(part.dtype)), part.dtype}, 0);
    }

    DEVICE void finish(const pln_cuda_part &part, float sum) const {
        float up = __shfl_down_sync(ALL_LANES, sum, PLN_STRIP_ROWS);
        if (!address)
            return;
        if (!part.is_common)
            return finish_uncommon(part, sum, up, row, column);
        if (part.gate != PLN_OP_NONE)
            sum = silu(sum) * up;
        store({address, part.output.dtype}, 0, round_to(part.dtype, sum) + addend);
    }
};

/* [the warp that finishes them][the warp that made them][column], padded against bank conflicts. */
using Partials = float[WARPS][WARPS * WARP + 8];

DEVICE void save_sums(const Task &task, int first_warp, const float (&sums)[2][4],
                      Partials &partials) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int strip = i / 2, row = 2 * fragment_pair() + i % 2;
        int column = strip * PLN_STRIP_ROWS + 2 * fragment_row();
        if (row < task.rows)
            *reinterpret_cast<float2 *>(
                &partials[first_warp + row][warp_index() * WARP + column]) = {
                sums[strip][i % 2], sums[strip][i % 2 + 2]};
    }
}

DEVICE XPlace find_x(const Task &task, const Ring &ring, const uint8_t *resident) {
    uint32_t record_bytes = 2 * task.part.weight.record_tiles * PLN_TILE_COLUMNS;
    uint32_t within = warp_index() * record_bytes + lane_index() / 8 * 16;
    int row = min(lane_index() % 8, task.rows - 1);
    if (task.has_prologue)
        return {shared_address(resident) + row * task.args.resident_pitch + within, 0,
                record_bytes};
    return {shared_address(ring.memory) + task.staged_x_offset() + row * task.staged_pitch() +
                within,
            static_cast<uint32_t>(ring.stage_bytes), 0};
}

template <typename F>
DEVICE void multiply_items(const Task &task, const pln_cuda_weight &weight, XPlace place, Ring ring,
                           Partials &partials) {
    const pln_cuda_part &part = task.part;
    int item_rows = task.rows > 4 ? 8 : task.rows > 2 ? 4 : task.rows;
#pragma unroll 1
    for (int item = task.first_item; item < part.items;) {
        Output output(task, item, item_rows);
#pragma unroll 1
        for (int warp = 0; warp < WARPS && item < part.items;
             warp += item_rows, item += part.blocks) {
            float sums[2][4] = {};
            multiply_item<F>(weight, place, ring, sums);
            save_sums(task, warp, sums, partials);
        }
        sync_lanes();
        float sum = 0.0f;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            sum += partials[warp_index()][warp * WARP + lane_index()];
        output.finish(part, sum);
        if (item < part.items)
            sync_lanes();
    }
}

DEVICE void multiply(const Task &task, const Ring &ring) {
    __shared__ __align__(16) Partials partials;
    uint8_t *resident = ring.memory + ring.stages * ring.stage_bytes;
    if (task.has_prologue)
        Prologue{task.args, resident, partials[0]}.run();
    else
        wait_for_inputs();
    if (task.args.late)
        let_next_kernel_start();
    /* The choice encloses the loops. Inside them, every format's invariants would be hoisted out
     * together, and spill. */
    with_format(task.part.format, task.part.weight,
                [&](auto format, const pln_cuda_weight &weight) {
                    multiply_items<decltype(format)>(task, weight, find_x(task, ring, resident),
                                                     ring, partials);
                });
}

KERNEL __launch_bounds__((WARPS + 1) * WARP, 2) decode_linear(ARGUMENTS pln_cuda_linear args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    if (!args.late)
        let_next_kernel_start();
    int block = blockIdx.x % args.blocks, first_row = blockIdx.x / args.blocks * PLN_DECODE_ROWS;
    if (first_row >= args.rows) {
        wait_for_inputs();
        let_next_kernel_start();
        __nanosleep(args.idle_ns);
        return;
    }
    const pln_cuda_part &part = find_part(args, block);
    Task task = {args,
                 part,
                 block - part.first_block,
                 first_row,
                 min(args.rows - first_row, PLN_DECODE_ROWS),
                 args.norm.op != PLN_OP_NONE};
    Ring ring = {shared, &barriers, args.stages, args.stage_bytes};
    barriers.init(WARPS);
    if (warp_index() == WARPS)
        fetch(task, ring);
    else
        multiply(task, ring);
}
