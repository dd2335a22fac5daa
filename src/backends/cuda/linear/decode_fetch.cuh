/* The fetching warp of a decode linear. It streams the records of its block's items through the
 * ring, starting before the previous kernel has ended. */
#pragma once

#include "backends/cuda/linear/linear_parts.cuh"
#include "backends/cuda/linear/ring.cuh"

constexpr int SHARES = PLN_DECODE_SHARES;
constexpr int LEAD_STAGES = 5; /* still to be fetched when the next kernel may start */

/* What a block works on. A stage holds SHARES records of one strip, as many of the other, and then
 * their columns of x, unless all of x is resident in shared memory. */
struct Task {
    const pln_cuda_linear &args;
    const pln_cuda_part &part;
    int first_item, first_row, rows;
    bool is_x_resident;

    DEVICE int staged_pitch() const {
        return 2 * SHARES * part.weight.record_tiles * PLN_TILE_COLUMNS + PLN_ROW_PADDING;
    }

    DEVICE int staged_x_offset() const {
        return 2 * SHARES * part.weight.record_bytes;
    }
};

/* A walk over the block's stages. */
struct Fetcher {
    const Task &task;
    Ring ring;
    int item, record;
    uint64_t sources[2];

    DEVICE Fetcher(const Task &task_, const Ring &ring_)
        : task(task_), ring(ring_), item(task.first_item) {
        start_item();
    }

    DEVICE void start_item() {
        record = 0;
        sources[0] = strip_address(task.part, item, 0);
        sources[1] = strip_address(task.part, item, 1);
    }

    DEVICE bool has_stage() const {
        return item < task.part.items;
    }

    DEVICE void advance() {
        int bytes = SHARES * task.part.weight.record_bytes;
        ring.advance();
        record += SHARES, sources[0] += bytes, sources[1] += bytes;
        if (record >= record_count(task.part.weight))
            item += task.part.blocks, start_item();
    }

    DEVICE int records() const {
        return min(record_count(task.part.weight) - record, SHARES);
    }

    DEVICE void fetch_weights() const {
        int bytes = task.part.weight.record_bytes;
        bool is_read_once = task.args.rows <= PLN_DECODE_ROWS;
        ring.start_copy(0, sources[0], records() * bytes, is_read_once);
        ring.start_copy(SHARES * bytes, sources[1], records() * bytes, is_read_once);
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

/* With x resident, weights are all that the stages hold, and the warp need never wait for the
 * previous kernel. The aim is one even stream from memory across all the kernels. So the next
 * kernel starts just in time to take over, and few stages are in flight: more would arrive no
 * sooner, and the loads and stores that link two kernels would queue behind them. */
DEVICE void fetch_weights(const Task &task, const Ring &ring) {
    Fetcher next(task, ring);
    Ring landing = ring;
    int items = (task.part.items - task.first_item + task.part.blocks - 1) / task.part.blocks;
    int stages = items * ((record_count(task.part.weight) + SHARES - 1) / SHARES);
    for (int stage = 0, landed = 0; stage < stages; stage++, next.advance()) {
        if (stages - stage <= LEAD_STAGES)
            let_next_kernel_start();
        int most = stage < ring.stages ? task.args.first_in_flight : task.args.in_flight;
        for (; stage - landed >= most; landed++, landing.advance())
            landing.wait_until_filled();
        next.ring.wait_until_emptied();
        next.fetch_weights();
        next.ring.finish_filling();
    }
}

DEVICE void fetch_weights_and_x(const Task &task, const Ring &ring) {
    let_next_kernel_start();
    Fetcher early(task, ring), next = early;
    int started = 0;
    for (; started < ring.stages && early.has_stage(); started++, early.advance())
        early.fetch_weights();
    wait_for_inputs();
    for (; next.has_stage(); next.advance(), started--) {
        if (started <= 0) {
            next.ring.wait_until_emptied();
            next.fetch_weights();
        }
        next.fetch_x();
        next.ring.finish_filling();
    }
}

DEVICE void fetch(const Task &task, const Ring &ring) {
    if (task.is_x_resident)
        fetch_weights(task, ring);
    else
        fetch_weights_and_x(task, ring);
#if __CUDA_ARCH__ < 900
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
