/* The end of a prefill linear. The tensor cores leave a warp's sums spread by output column; they
 * pass through shared memory so that each lane finishes and stores quads of a row. */
#pragma once

#include "linear_parts.cuh"

constexpr int STORE_FLOATS = PLN_PREFILL_STORE_ROWS * PLN_ITEM_PITCH;

/* A lane's quads: the same four columns in every fourth row. */
struct ItemStore {
    static constexpr int QUADS = PLN_PREFILL_STORE_ROWS / 4;
    const pln_cuda_part &part;
    int rows, column;
    int count; /* how many of the four columns exist */

    DEVICE ItemStore(const pln_cuda_linear &args, const pln_cuda_part &part_, int item)
        : part(part_), rows(args.rows), column(item_column(part_, item) + within()) {
        bool is_up = part.gate != PLN_OP_NONE && within() >= PLN_STRIP_ROWS;
        count = is_up || column < 0 ? 0 : min(part.columns - column, 4);
    }

    static DEVICE int within() {
        return lane_index() % 8 * 4;
    }

    static DEVICE int row_of(int first_row, int quad) {
        return first_row + 4 * quad + lane_index() / 8;
    }

    DEVICE void load_operands(const pln_cuda_step &step, int first_row,
                              float (&operands)[4 * QUADS]) const {
        if (!step.operand.address || count <= 0)
            return;
        uint64_t first = step.operand.address + int64_t{column} * sizeof(float);
        bool is_plain = step.operand.dtype == PLN_F32 && step.column_stride == 1 && count == 4 &&
                        (first | step.row_stride * sizeof(float)) % 16 == 0;
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            int row = min(row_of(first_row, q), rows - 1);
            float4 &quad = reinterpret_cast<float4 *>(operands)[q];
            if (is_plain) {
                quad = *reinterpret_cast<const float4 *>(first +
                                                         row * step.row_stride * sizeof(float));
            } else {
                Quad any = load_operand_quad(step, row, column, count);
                quad = {any.at[0], any.at[1], any.at[2], any.at[3]};
            }
        }
    }

    /* Finishes PLN_PREFILL_STORE_ROWS rows, given the operands of the epilogue's first step. */
    DEVICE void finish(const float *staged, int first_row, float (&operands)[4 * QUADS]) const {
        alignas(16) float values[4 * QUADS], up[4 * QUADS];
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            const float *row = staged + row_of(0, q) * PLN_ITEM_PITCH;
            reinterpret_cast<float4 *>(values)[q] =
                *reinterpret_cast<const float4 *>(row + within());
            if (part.gate != PLN_OP_NONE)
                reinterpret_cast<float4 *>(up)[q] =
                    *reinterpret_cast<const float4 *>(row + (within() | PLN_STRIP_ROWS));
        }
        apply_gate(part, values, up);
#pragma unroll 1
        for (int i = 0; i < part.epilogue.count; i++) {
            if (i)
                load_operands(part.epilogue.steps[i], first_row, operands);
            apply_step(part.epilogue.steps[i], values, operands);
        }
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            const float *x = values + 4 * q;
            int64_t row = row_of(first_row, q);
            if (row < rows && count > 0)
                store_quad(part.output, row * part.columns + column, {{x[0], x[1], x[2], x[3]}},
                           count);
        }
    }
};

/* Brings the first step's operand, often the residual, into L2 while the product runs. */
template <int ROWS>
DEVICE void prefetch_operand(const pln_cuda_linear &args, const pln_cuda_part &part, int item,
                             int first_row) {
    const pln_cuda_step &step = part.epilogue.steps[0];
    int column = max(item_column(part, item), 0);
    if (!step.operand.address || !step.row_stride || column >= part.columns)
        return;
    for (int row = first_row + lane_index(); row < min(first_row + ROWS, args.rows); row += WARP)
        prefetch_line(step.operand.address + (row * step.row_stride + column * step.column_stride) *
                                                 element_bytes(step.operand.dtype));
}

/* sums[strip][4 * j + c] is fragment element c for rows 8 * j onwards. `staged` is the warp's own
 * STORE_FLOATS of shared memory. */
template <int ROWS>
DEVICE void store_item(const pln_cuda_linear &args, const pln_cuda_part &part, int item,
                       int first_row, const float (&sums)[2][ROWS / 2], float *staged) {
    ItemStore output(args, part, item);
    alignas(16) float operands[4 * ItemStore::QUADS], next[4 * ItemStore::QUADS] = {};
    output.load_operands(part.epilogue.steps[0], first_row, next);
    int rows = min(ROWS, args.rows - first_row);
    float *mine = staged + 2 * fragment_pair() * PLN_ITEM_PITCH + fragment_row();
    /* Not unrolled, to keep one copy of the epilogue; only the choice of registers is. */
#pragma unroll 1
    for (int row = 0; row < rows; row += PLN_PREFILL_STORE_ROWS) {
        __syncwarp();
#pragma unroll
        for (int run = 0; run < ROWS / PLN_PREFILL_STORE_ROWS; run++) {
            if (run * PLN_PREFILL_STORE_ROWS != row)
                continue;
#pragma unroll
            for (int i = 0; i < 16; i++) {
                int strip = i / 8, j = i / 4 % 2, c = i % 4;
                mine[(8 * j + c % 2) * PLN_ITEM_PITCH + 16 * strip + c / 2 * 8] =
                    sums[strip][8 * run + i % 8];
            }
        }
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4 * ItemStore::QUADS; i++)
            operands[i] = next[i];
        if (row + PLN_PREFILL_STORE_ROWS < rows)
            output.load_operands(part.epilogue.steps[0], first_row + row + PLN_PREFILL_STORE_ROWS,
                                 next);
        output.finish(staged, first_row + row, operands);
    }
}
