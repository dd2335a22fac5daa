/* Linears for up to 8 rows at a time, at the speed that the weights can be read.
 *
 * A block takes one item after another. Its warps deal the item's records out among them, and each
 * streams its own through a ring of stages in shared memory, which it starts to fill before the
 * previous kernel has ended. The codes go to the tensor cores as they are, with the rows of x as
 * the narrow operand; scale and bias are applied once a group, in f32. The warps' sums are added
 * in warp order, so a result depends only on its own row and the weight's shape. */
#include "linear_parts.cuh"
#include "norm.cuh"

constexpr int THREADS = PLN_DECODE_WARPS * WARP;
static_assert(THREADS == NORM_LANES, "the prologue sums a row as the norm kernels do");

/* A warp's walk over its records of the block's items. */
struct Cursor {
    int item, record;
    uint64_t strips[2];

    DEVICE void start_item(const pln_cuda_part &part, int index) {
        item = index, record = warp_index();
        strips[0] = strip_address(part, item, 0), strips[1] = strip_address(part, item, 1);
    }

    DEVICE bool has_record(const pln_cuda_part &part) const {
        return item < part.items && record < record_count(part.weight);
    }

    DEVICE uint64_t address(const pln_cuda_part &part, int which) const {
        return (which ? strips[1] : strips[0]) + int64_t{record} * part.weight.record_bytes;
    }

    DEVICE void advance(const pln_cuda_part &part) {
        record += PLN_DECODE_WARPS;
        if (record >= record_count(part.weight))
            start_item(part, item + part.blocks);
    }
};

/* A stage holds an item's two records, and then the matching columns of x unless x is resident. */
struct Stream {
    const pln_cuda_linear &args;
    const pln_cuda_part &part;
    int first_row, rows;
    uint8_t *ring;
    const uint8_t *resident; /* norm(x), or null */
    Cursor next, ahead;      /* the next record to copy, and the next to bring into L2 */
    int stage;               /* the oldest, which is used next */

    DEVICE int record_columns() const {
        return part.weight.record_tiles * PLN_TILE_COLUMNS;
    }

    DEVICE int x_pitch() const {
        return resident ? args.resident_pitch : 2 * record_columns() + PLN_ROW_PADDING;
    }

    DEVICE uint8_t *records(int index) const {
        return ring + index * args.stage_bytes;
    }

    DEVICE uint8_t *staged_x(int index) const {
        return records(index) + 2 * part.weight.record_bytes;
    }

    DEVICE void fetch_weights(const Cursor &at, int index) const {
        if (!at.has_record(part))
            return;
        uint32_t target = shared_address(records(index));
        int bytes = part.weight.record_bytes;
        start_record_copy(target, at.address(part, 0), bytes);
        start_record_copy(target + bytes, at.address(part, 1), bytes);
    }

    DEVICE void fetch_x(const Cursor &at, int index) const {
        int column = lane_index() % 16 * 8;
        if (resident || !at.has_record(part) || column >= record_columns())
            return;
#pragma unroll 1
        for (int row = lane_index() / 16; row < rows; row += 2)
            start_x_copy(args, staged_x(index) + row * x_pitch() + 2 * column, first_row + row,
                         at.record * record_columns() + column);
    }

    DEVICE void prefetch() {
        if (lane_index() < 2 && ahead.has_record(part))
            prefetch_bytes(ahead.address(part, lane_index()), part.weight.record_bytes);
        ahead.advance(part);
    }

    /* Needs nothing from earlier kernels. */
    DEVICE void start_weights(int first_item) {
        next.start_item(part, first_item);
        ahead = next;
        for (int index = 0; index < args.stages; index++, ahead.advance(part))
            fetch_weights(ahead, index);
        for (int i = 0; i < args.prefetched_stages; i++)
            prefetch();
    }

    DEVICE void start_x() {
        for (int index = 0; index < args.stages; index++, next.advance(part)) {
            fetch_x(next, index);
            end_copy_group();
        }
    }

    DEVICE void wait_for_stage() const {
        static_assert(PLN_DECODE_MAX_STAGES == 6, "one case a ring size");
        args.stages == 4   ? wait_for_copies<3>()
        : args.stages == 3 ? wait_for_copies<2>()
        : args.stages == 2 ? wait_for_copies<1>()
        : args.stages == 5 ? wait_for_copies<4>()
        : args.stages == 6 ? wait_for_copies<5>()
                           : wait_for_copies<0>();
        __syncwarp();
    }

    DEVICE void refill_stage() {
        __syncwarp();
        fetch_weights(next, stage);
        fetch_x(next, stage);
        end_copy_group();
        next.advance(part);
        if (args.prefetched_stages)
            prefetch();
        stage = stage + 1 == args.stages ? 0 : stage + 1;
    }

    /* This lane's address for load_matrices, at the record's first column. */
    DEVICE uint32_t x_address(int record) const {
        const uint8_t *x = resident ? resident + 2 * record * record_columns() : staged_x(stage);
        return shared_address(x) + min(lane_index() % 8, rows - 1) * x_pitch() +
               lane_index() / 8 * 16;
    }
};

/* Adds TILES tiles of both strips, from `first_tile` of their records, to the lane's sums. */
template <typename F, int TILES>
DEVICE void multiply_tiles(const pln_cuda_weight &weight, const uint8_t *records, int first_tile,
                           uint32_t x_address, float (&sums)[2][4]) {
    uint32_t x[2 * TILES][4];
    Tile<F> tiles[2][TILES];
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
        load_matrices(x[i], x_address + (2 * first_tile + i) * 64);
        tiles[i % 2][i / 2].load(weight, records + i % 2 * weight.record_bytes, first_tile + i / 2);
    }
    Scales<F, 2, TILES * F::TILE_GROUPS> scales;
    if constexpr (!F::IS_DENSE)
        scales.load(weight, records, first_tile * TILE_STEPS);

#pragma unroll
    for (int group = 0; group < TILES * F::TILE_GROUPS; group++) {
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
                tiles[strip][step / TILE_STEPS].fragment(weight, step % TILE_STEPS, a);
                multiply_add<PLN_BF16>(products[strip], a, b0, b1);
            }
        }
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float &sum = sums[i / 4][i % 4];
            if constexpr (F::IS_DENSE) {
                sum += products[i / 4][i % 4];
            } else {
                float2 s = scales.scale[i / 4][group], b = scales.bias[i / 4][group];
                float scale = i % 4 < 2 ? s.x : s.y, bias = i % 4 < 2 ? b.x : b.y;
                bias = fmaf(scale, -F::EXCESS - weight.zero_point, bias);
                sum = fmaf(bias, x_sums[i % 2], fmaf(scale, products[i / 4][i % 4], sum));
            }
        }
    }
}

template <typename F>
DEVICE void multiply_record(const pln_cuda_weight &weight, const uint8_t *records,
                            uint32_t x_address, float (&sums)[2][4]) {
    /* Both tiles at once, where the registers allow it. */
    constexpr int TILES = F::TILE_GROUPS <= 2 && F::BITS <= 4 ? 2 : 1;
#pragma unroll 1
    for (int tile = 0; tile < F::RECORD_TILES; tile += TILES)
        multiply_tiles<F, TILES>(weight, records, tile, x_address, sums);
}

using NormQuads = Quad[PLN_DECODE_NORM_QUADS];

DEVICE int norm_column(int quad) {
    return (quad * THREADS + threadIdx.x) * 4;
}

DEVICE void load_prologue_weights(const pln_cuda_linear &args, NormQuads &weights) {
#pragma unroll
    for (int q = 0; q < PLN_DECODE_NORM_QUADS; q++) {
        if (norm_column(q) < args.depth)
            weights[q] = load_norm_weights(args.norm, norm_column(q), 4);
    }
}

/* Every load is under way before the first is needed. */
DEVICE void load_prologue_row(const pln_cuda_linear &args, int row, NormQuads &x) {
    int64_t first = int64_t{row} * args.depth;
    if (args.x.dtype == PLN_F32 && args.x.address % 16 == 0) {
        const float4 *quads = reinterpret_cast<const float4 *>(args.x.address) + first / 4;
#pragma unroll
        for (int q = 0; q < PLN_DECODE_NORM_QUADS; q++) {
            float4 quad = norm_column(q) < args.depth ? quads[norm_column(q) / 4] : float4{};
            x[q] = {{quad.x, quad.y, quad.z, quad.w}};
        }
        return;
    }
#pragma unroll
    for (int q = 0; q < PLN_DECODE_NORM_QUADS; q++)
        x[q] = load_quad(args.x, first + norm_column(q), args.depth - norm_column(q));
}

/* Leaves norm(x) in shared memory as bf16, padded with zeros to whole records. */
DEVICE void normalise_rows(const pln_cuda_linear &args, uint8_t *resident) {
    __shared__ float partials[PLN_DECODE_WARPS];
    NormQuads weights = {}, x;
    if (!args.norm_is_steady)
        wait_for_inputs();
    load_prologue_weights(args, weights);
    wait_for_inputs();
    for (int row = 0; row < args.rows; row++) {
        load_prologue_row(args, row, x);
        float squares = 0.0f;
#pragma unroll
        for (int q = 0; q < PLN_DECODE_NORM_QUADS; q++)
            squares = add_squares(squares, x[q]);
        float factor = norm_factor(args.norm, block_sum(squares, partials), args.depth);
#pragma unroll
        for (int q = 0; q < PLN_DECODE_NORM_QUADS; q++) {
            if (2 * norm_column(q) >= args.resident_pitch - PLN_ROW_PADDING)
                break;
            float y[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                y[i] = norm_column(q) < args.depth ? normalise(x[q].at[i], factor, weights[q].at[i])
                                                   : 0;
            apply_op(PLN_OP_CAST, y, y, 0.0f, args.x.dtype);
            *reinterpret_cast<uint2 *>(resident + row * args.resident_pitch +
                                       2 * norm_column(q)) = {pack_pair(PLN_BF16, y[0], y[1]),
                                                              pack_pair(PLN_BF16, y[2], y[3])};
        }
        __syncthreads();
    }
}

/* The output that a thread finishes: its warp is the row, and its lane the item's column. */
struct Result {
    int64_t row;
    int column;
    bool exists;
    float operand; /* of the epilogue's first step, fetched early: it is often the residual */

    DEVICE float load_operand(const pln_cuda_step &step) const {
        if (!exists || !step.operand.address)
            return 0.0f;
        return load(step.operand, row * step.row_stride + column * step.column_stride);
    }

    DEVICE Result(const Stream &stream, int item) {
        const pln_cuda_part &part = stream.part;
        row = stream.first_row + warp_index();
        column = item_column(part, item) + lane_index();
        exists = warp_index() < stream.rows && column >= 0 && column < part.columns &&
                 (part.gate == PLN_OP_NONE || lane_index() < PLN_STRIP_ROWS);
        operand = load_operand(part.epilogue.steps[0]);
    }
};

/* `partials` is [warp][row][PLN_ITEM_PITCH]. */
DEVICE void finish_item(const Stream &stream, const Result &result, const float (&sums)[2][4],
                        float *partials) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int row = 2 * fragment_pair() + i % 2, column = i / 2 * 8 + fragment_row();
        if (row < stream.rows)
            partials[(warp_index() * stream.rows + row) * PLN_ITEM_PITCH + column] =
                sums[i / 4][i % 4];
    }
    __syncthreads();
    if (warp_index() >= stream.rows)
        return;
    float value[1] = {};
#pragma unroll
    for (int warp = 0; warp < PLN_DECODE_WARPS; warp++)
        value[0] += partials[(warp * stream.rows + warp_index()) * PLN_ITEM_PITCH + lane_index()];

    const pln_cuda_part &part = stream.part;
    float other[1] = {__shfl_down_sync(ALL_LANES, value[0], PLN_STRIP_ROWS)};
    apply_gate(part, value, other);
#pragma unroll 1
    for (int i = 0; i < part.epilogue.count; i++) {
        other[0] = i ? result.load_operand(part.epilogue.steps[i]) : result.operand;
        apply_step(part.epilogue.steps[i], value, other);
    }
    if (result.exists)
        store(part.output, result.row * part.columns + result.column, value[0]);
}

/* Shared memory holds the rings, two buffers of partial sums used in turn, and resident x. */
KERNEL __launch_bounds__(THREADS, 2) decode_linear(ARGUMENTS pln_cuda_linear args) {
    extern __shared__ __align__(16) uint8_t shared[];
    let_next_kernel_start();
    int block = blockIdx.x % args.blocks, first_row = blockIdx.x / args.blocks * PLN_DECODE_ROWS;
    const pln_cuda_part &part = find_part(args, block);
    int ring_bytes = args.stages * args.stage_bytes;
    int partial_count = PLN_DECODE_WARPS * min(args.rows, PLN_DECODE_ROWS) * PLN_ITEM_PITCH;
    float *partials = reinterpret_cast<float *>(shared + PLN_DECODE_WARPS * ring_bytes);
    uint8_t *resident = reinterpret_cast<uint8_t *>(partials + 2 * partial_count);
    bool has_norm = args.norm.op != PLN_OP_NONE;

    Stream stream = {args,
                     part,
                     first_row,
                     min(args.rows - first_row, PLN_DECODE_ROWS),
                     shared + warp_index() * ring_bytes,
                     has_norm ? resident : nullptr};
    stream.start_weights(block - part.first_block);
    if (has_norm)
        normalise_rows(args, resident);
    else
        wait_for_inputs();
    stream.start_x();

    int turn = 0;
    for (int item = block - part.first_block; item < part.items; item += part.blocks, turn ^= 1) {
        Result result(stream, item);
        float sums[2][4] = {};
        with_format(part.weight, [&](auto format) {
#pragma unroll 1
            for (int record = warp_index(); record < record_count(part.weight);
                 record += PLN_DECODE_WARPS) {
                stream.wait_for_stage();
                multiply_record<decltype(format)>(part.weight, stream.records(stream.stage),
                                                  stream.x_address(record), sums);
                stream.refill_stage();
            }
        });
        finish_item(stream, result, sums, partials + turn * partial_count);
    }
}
