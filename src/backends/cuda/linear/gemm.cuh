/* Linears for any number of rows, and the grouped linears of experts.
 *
 * The kernel is persistent and warp-specialised. A block takes one output tile after another: its
 * producer warps fill a ring of stages, and its consumer warpgroups multiply them. Every size of
 * tile sums as order.h says, so the choice among them may follow the number of rows. */
#pragma once

#include "backends/cuda/linear/gemm_common_epilogue.cuh"
#include "backends/cuda/linear/gemm_mainloop.cuh"
#include "backends/cuda/linear/gemm_producer.cuh"
#include "backends/cuda/linear/split_k.cuh"

template <typename S>
struct Consumer {
    /* Groups of eight rows that go through the epilogue together. */
    static constexpr int GROUPS = S::ROWS <= 32                                              ? 1
                                  : S::PANELS == 2 || S::FOLDS_IN_REGISTERS || S::ROWS == 96 ? 4
                                                                                             : 2;
    static constexpr int COMMON_GROUPS = S::ROWS <= 32           ? S::ROWS / 8
                                         : S::FOLDS_IN_REGISTERS ? 8
                                                                 : 4;
    static constexpr int SPLIT_GROUPS = S::ROWS <= 32    ? 1
                                        : S::ROWS <= 64  ? 2
                                        : S::ROWS == 128 ? 4
                                                         : 3;

    const pln_cuda_gemm &args;
    const Tile &tile;
    const pln_cuda_part &part;
    int first_panel; /* in the order of panel_address */

    DEVICE void multiply(Ring &ring, typename S::Sums &sums) const {
        typename S::Sums folded = {};
        int segment = tile.first_segment;
#pragma unroll 1
        do { /* ptxas spills the sums if this may be skipped */
            memset(sums, 0, sizeof sums);
            if (segment < tile.end_segment)
                multiply_segment<S>(args, part, ring, segment, sums);
            if constexpr (S::FOLDS_IN_REGISTERS) {
#pragma unroll
                for (int i = 0; i < S::ROWS / 2; i++)
                    folded[0][i] = sums[0][i] =
                        segment == tile.first_segment ? sums[0][i] : fold(folded[0][i], sums[0][i]);
            } else if (tile.end_segment - tile.first_segment > 1) {
                fold_in_turn<S>(args, tile, segment, sums);
            }
        } while (++segment < tile.end_segment);
    }

    /* A turn is one panel's next groups of rows. */
    template <int COUNT>
    static DEVICE void take_turn(const typename S::Sums &sums, int turn, float4 (&taken)[COUNT]) {
        const float *x = &sums[turn % S::PANELS][turn / S::PANELS * COUNT * 4];
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            taken[i] = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
    }

    template <typename O>
    DEVICE void finish_common(const typename S::Sums &sums, O outputs) const {
#pragma unroll
        for (int turn = 0; turn < S::PANELS * S::ROWS / 8 / O::GROUPS; turn++) {
            if (turn / S::PANELS * O::GROUPS * 8 >= tile.rows)
                break;
            float4 taken[O::GROUPS];
            outputs.column = first_column(part, first_panel + turn % S::PANELS);
            outputs.start(args, tile, turn / S::PANELS * O::GROUPS, 1);
            take_turn(sums, turn, taken);
            outputs.finish(taken);
        }
    }

    /* Not unrolled, to keep one copy of the interpreter; only the choice of registers is. */
    DEVICE void finish_any(const typename S::Sums &sums) const {
#pragma unroll 1
        for (int turn = 0; turn / S::PANELS * GROUPS * 8 < tile.rows; turn++) {
            Outputs<GROUPS> outputs = {part, first_column(part, first_panel + turn % S::PANELS)};
            outputs.start(args, tile, turn / S::PANELS * GROUPS, 1);
            float4 taken[GROUPS];
#pragma unroll
            for (int other = 0; other < S::PANELS * S::ROWS / 8 / GROUPS; other++) {
                if (other == 0 || other == turn)
                    take_turn(sums, other, taken);
            }
            outputs.finish(taken);
        }
    }

    DEVICE void finish(const typename S::Sums &sums) const {
        if (!with_common_outputs<S, COMMON_GROUPS>(
                args, part, [&](auto outputs) { finish_common(sums, outputs); }))
            finish_any(sums);
    }

    template <typename O>
    DEVICE void finish_folds(FoldRows folds, O outputs) const {
#pragma unroll 1
        for (int turn = 0;; turn++) {
            int panel = turn % S::PANELS;
            int group = folds.first + turn / S::PANELS * O::GROUPS * folds.step;
            if (8 * group >= tile.rows)
                break;
            outputs.column = first_column(part, first_panel + panel);
            outputs.start(args, tile, group, folds.step);
            float4 whole[O::GROUPS];
            gather_splits<S>(args, tile, panel, group, folds.step, whole);
            outputs.finish(whole);
        }
    }

    DEVICE void finish_split(typename S::Sums &sums) const {
        FoldRows folds = share_with_other_splits<S>(args, tile, sums);
        if (!with_common_outputs<S, SPLIT_GROUPS>(
                args, part, [&](auto outputs) { finish_folds(folds, outputs); }))
            finish_folds(folds, Outputs<SPLIT_GROUPS>{part});
    }

    DEVICE void run(Ring &ring) const {
        typename S::Sums sums;
        if (args.groups.tiles)
            prefetch_groups(args, tile);
        else
            prefetch_operands(part, tile, first_panel);
        if (S::HAS_MAILBOXES && args.uses_mailboxes)
            prefetch_mailboxes<S>(args, tile);
        multiply(ring, sums);
        if (!S::IS_PLAIN && args.splits > 1)
            finish_split(sums);
        else
            finish(sums);
    }
};

template <typename S>
DEVICE void consume(const pln_cuda_gemm &args, Ring ring, int warp) {
    ring.hold_in_registers();
    if (args.groups.tiles || S::IS_PLAIN)
        wait_for_inputs();
    int units = __shfl_sync(ALL_LANES, count_units(args), 0);
#pragma unroll 1
    for (int unit = blockIdx.x; unit < units; unit += gridDim.x) {
        Tile tile = find_tile<S::ROWS>(args, unit);
        int warpgroup = tile.first_warpgroup + warp / 4;
        const pln_cuda_part &part = find_part(args.linear, warpgroup);
        int first_panel = ((warpgroup - part.first) * 4 + warp % 4) * S::PANELS;
        wait_for_inputs();
        Consumer<S>{args, tile, part, first_panel}.run(ring);
    }
}

/* With CONSUMER_REGISTERS the producers are a whole warpgroup, which hands the consumers the
 * registers that it can spare. */
template <typename S, int CONSUMER_REGISTERS = 0>
DEVICE void run_gemm(const pln_cuda_gemm &args) {
    extern __shared__ uint8_t shared[];
    __shared__ Barriers barriers;
    __shared__ int x_rows[S::ROWS];
    Ring ring = {shared + -shared_address(shared) % 1024, &barriers, args.linear.stages,
                 args.linear.stage_bytes};
    int consumers = 4 * args.warpgroups, warp = uniform_warp_index();
    barriers.init(consumers, args.warpgroups + 1);
    if (warp >= consumers) {
        if constexpr (CONSUMER_REGISTERS > 0)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
        if (warp - consumers <= args.warpgroups)
            Producer<S>{args, ring, warp - consumers, x_rows}.run();
    } else {
        if constexpr (CONSUMER_REGISTERS > 0)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
        consume<S>(args, ring, warp);
    }
    if constexpr (CONSUMER_REGISTERS == 0)
        __syncthreads(); /* until here further warps take up registers: see pln_cuda_overlap_bytes
                          */
}

/* A file defines the kernels of one size of tile, so that they compile side by side and are loaded
 * only when used. LIMITS are a kernel's attributes. */
#define GEMM_KERNEL(NAME, FORMAT, LIMITS, ROWS, PANELS, FOLDS_IN_REGISTERS, CONSUMER_REGISTERS)    \
    KERNEL LIMITS gemm##NAME(ARGUMENTS pln_cuda_gemm args) {                                       \
        run_gemm<Shape<ROWS, PANELS, FOLDS_IN_REGISTERS, FORMAT>, CONSUMER_REGISTERS>(args);       \
    }
#define OVERLAPPING __maxnreg__(PLN_OVERLAP_REGISTERS)
#define WARPGROUPS(COUNT) __launch_bounds__((COUNT)*WARPGROUP, 1)
