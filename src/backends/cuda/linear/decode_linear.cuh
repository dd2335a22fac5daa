/* Linears for up to 8 rows at a time, at the speed that the weights can be read.
 *
 * A block takes one item after another. One warp fetches, and each of the others multiplies its
 * share of every stage: one record of one strip, or of both. The shares are added in order, so a
 * result depends only on its own row and on the weight.
 *
 * From the end of the previous kernel, every instruction before the first product adds to the time
 * of a step. So whatever can be worked out before the wait is. */
#pragma once

#include "backends/cuda/linear/decode_prologue.cuh"
#include "backends/cuda/linear/decode_sums.cuh"

static_assert(SHARES * WARP == NORM_LANES, "the prologue sums a row as the norm kernels do");

/* Out of line, so that each format does not carry a copy. */
static __device__ __noinline__ void finish_uncommon(const pln_cuda_part &part, float sum, float up,
                                                    int row, int column) {
    finish_output(part, sum, up, row, column);
}

/* Items are finished in batches, so that each of the first warps has one row of one item, and each
 * lane a column. */
struct Output {
    uint64_t address, addend_address; /* 0 for none */
    int row, column;
    uint32_t addend;

    DEVICE Output(const Task &task, int first_item, int item_rows) {
        const pln_cuda_part &part = task.part;
        int item = first_item + (warp_index() >> __popc(item_rows - 1)) * part.blocks,
            within = warp_index() & (item_rows - 1);
        row = task.first_row + within, column = item_column(part, item) + lane_index();
        bool exists = warp_index() < SHARES && item < part.items && within < task.rows &&
                      column >= 0 && column < part.columns &&
                      (part.gate == PLN_OP_NONE || lane_index() < PLN_STRIP_ROWS);
        int64_t index = int64_t{row} * part.columns + column;
        address = exists ? part.output.address + index * element_bytes(part.output.dtype) : 0;
        addend_address = exists && part.has_addend && part.is_common
                             ? addend_at(part, row, column, element_bytes(part.dtype))
                             : 0;
    }

    /* A whole word, which nothing looks at until the end, so that the warp need not wait for it. */
    DEVICE void fetch_addend() {
        addend = 0;
        if (addend_address)
            addend = *reinterpret_cast<const uint32_t *>(addend_address & ~uint64_t{3});
    }

    DEVICE void finish(const pln_cuda_part &part, float sum) const {
        float up = __shfl_down_sync(ALL_LANES, sum, PLN_STRIP_ROWS);
        if (!address)
            return;
        if (!part.is_common)
            return finish_uncommon(part, sum, up, row, column);
        if (part.gate != PLN_OP_NONE)
            sum = silu(sum) * up;
        sum = round_to(part.dtype, sum);
        float2 halves = unpack_pair(PLN_BF16, addend);
        if (part.has_addend)
            sum += part.dtype == PLN_F32 ? __uint_as_float(addend)
                   : column % 2          ? halves.y
                                         : halves.x;
        store({address, part.output.dtype}, 0, sum);
    }
};

/* Where a lane finds x for load_matrices: its address for the warp's first record in stage 0, and
 * how that moves with the stage's index and with the record. */
struct XPlace {
    uint32_t address, stage_step, record_step;
};

template <template <typename> class Sums>
struct DecodeLinear {
    using AnySums = Sums<Format<PLN_CUDA_BF16, 16, 1>>;
    static constexpr int TEAMS = 2 / AnySums::STRIPS, READERS = TEAMS * SHARES;
    static constexpr int THREADS = (READERS + 1) * WARP;

    struct Shared {
        /* [the warp that finishes them][the share that made them][column], padded against bank
         * conflicts. */
        alignas(128) float partials[SHARES][SHARES * WARP + 8];
        alignas(128) uint32_t zeros[3 * WARP];
        Barriers barriers;
    };

    const Task &task;
    Shared &shared;
    Ring ring;

    static DEVICE int share() {
        return warp_index() % SHARES;
    }

    static DEVICE int first_strip() {
        return TEAMS == 1 ? 0 : warp_index() / SHARES;
    }

    DEVICE uint8_t *resident() const {
        return ring.memory + ring.stages * ring.stage_bytes;
    }

    DEVICE int item_rows() const {
        return task.rows > 4 ? 8 : task.rows > 2 ? 4 : task.rows;
    }

    DEVICE XPlace find_x() const {
        uint32_t record_bytes = 2 * task.part.weight.record_tiles * PLN_TILE_COLUMNS;
        uint32_t within = share() * record_bytes + lane_index() / 8 * 16;
        int row = min(lane_index() % AnySums::ROWS, task.rows - 1);
        if (task.is_x_resident)
            return {shared_address(resident()) + row * task.args.resident_pitch + within, 0,
                    record_bytes};
        return {shared_address(ring.memory) + task.staged_x_offset() + row * task.staged_pitch() +
                    within,
                static_cast<uint32_t>(ring.stage_bytes), 0};
    }

    template <typename F>
    DEVICE void multiply_item(const pln_cuda_weight &weight, XPlace place, int first_warp) {
        /* In other banks than the two rows of x that are read with them. */
        uint32_t zeros = shared_address(shared.zeros) + 32 + lane_index() / 8 * 16;
        int records = record_count(weight) - share();
        Sums<F> sums;
#pragma unroll 1
        for (int done = 0; done < record_count(weight); done += SHARES, ring.advance()) {
            ring.wait_until_filled();
            if (done < records)
                sums.add_record(weight, ring.stage() + warp_index() * weight.record_bytes,
                                place.address + ring.index * place.stage_step +
                                    done * place.record_step,
                                zeros);
            arrive(ring.emptied());
        }
        sums.finish([&](int row, int strip, float2 pair) {
            int column = (first_strip() + strip) * PLN_STRIP_ROWS + 2 * fragment_row();
            if (row < task.rows)
                *reinterpret_cast<float2 *>(
                    &shared.partials[first_warp + row][share() * WARP + column]) = pair;
        });
    }

    /* Multiplies a batch of items from `item`, and returns the next one. */
    template <typename F>
    DEVICE int multiply_batch(const pln_cuda_weight &weight, XPlace place, int item) {
#pragma unroll 1
        for (int warp = 0; warp < SHARES && item < task.part.items;
             warp += item_rows(), item += task.part.blocks)
            multiply_item<F>(weight, place, warp);
        return item;
    }

    DEVICE void finish_batch(const Output &output) const {
        sync_teams<TEAMS>();
        float sum = 0.0f;
#pragma unroll
        for (int from = 0; from < SHARES; from++)
            sum += shared.partials[share()][from * WARP + lane_index()];
        output.finish(task.part, sum);
    }

    /* Copies an aligned x to shared memory, padded with zeros to whole records. */
    DEVICE void copy_x() const {
        const pln_cuda_linear &args = task.args;
        uint64_t source = args.x.address + 2 * int64_t{task.first_row} * args.depth;
        uint32_t target = shared_address(resident());
        int bytes = 2 * args.depth, pitch = args.resident_pitch;
        wait_for_inputs();
#pragma unroll 1
        for (int row = 0; row < task.rows; row++, source += bytes, target += pitch) {
#pragma unroll 1
            for (int at = 16 * threadIdx.x; at < pitch - PLN_ROW_PADDING; at += 16 * READERS * WARP)
                start_copy(target + at, source + min(at, bytes - 16), at < bytes);
        }
        end_copy_group();
        wait_for_copies<0>();
        sync_teams<TEAMS>();
    }

    DEVICE void multiply() {
        Output output(task, task.first_item, item_rows());
        XPlace place = find_x();
        asm volatile("" : "+l"(output.address), "+l"(output.addend_address), "+r"(place.address));
        if (task.args.norm.op != PLN_OP_NONE) {
            Prologue{task.args, resident(), shared.partials[0]}.run<TEAMS>();
        } else if (task.is_x_resident) {
            copy_x();
        } else {
            wait_for_inputs();
        }
        /* The choice encloses the loops. Inside them, every format's invariants would be hoisted
         * out together, and spill. */
        with_decode_format(task.part.format, task.part.weight,
                           [&](auto format, const pln_cuda_weight &weight) {
#pragma unroll 1
                               for (int item = task.first_item;;) {
                                   output.fetch_addend();
                                   item = multiply_batch<decltype(format)>(weight, place, item);
                                   if (item >= task.part.items)
                                       break;
                                   finish_batch(output);
                                   sync_teams<TEAMS>();
                                   output = Output(task, item, item_rows());
                               }
                           });
        finish_batch(output);
    }

    static DEVICE void run(const pln_cuda_linear &args) {
        extern __shared__ __align__(128) uint8_t stages[];
        __shared__ Shared shared;
        int block = blockIdx.x % args.blocks;
        int first_row = blockIdx.x / args.blocks * PLN_DECODE_ROWS;
        const pln_cuda_part &part = find_part(args, block);
        Task task = {args,
                     part,
                     block - part.first_block,
                     first_row,
                     min(args.rows - first_row, AnySums::ROWS),
                     args.resident_pitch != 0};
        Ring ring = {stages, &shared.barriers, args.stages, args.stage_bytes};
        if (threadIdx.x < sizeof shared.zeros / sizeof *shared.zeros)
            shared.zeros[threadIdx.x] = 0;
        shared.barriers.init(READERS);
        int warp = __shfl_sync(ALL_LANES, warp_index(), 0);
        if (warp == READERS)
            fetch(task, ring);
        else if (warp < READERS)
            DecodeLinear{task, shared, ring}.multiply();
        __syncthreads(); /* until here any further warps take up registers: see pln_cuda_half_shared
                          */
    }
};
