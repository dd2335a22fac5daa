/* The end of a prefill linear: from a warp's sums to the output.
 *
 * sums[strip][4 * j + c] belongs to row 8 * j + 2 * fragment_pair() + c % 2 of x, and to column
 * 2 * fragment_row() + c / 2 of the strip. */
#pragma once

#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/linear/linear_parts.cuh"

constexpr int RUN_ROWS = 32;

/* A lane's sums for RUN_ROWS rows, as pairs of columns. */
struct Run {
    static constexpr int PAIRS = RUN_ROWS / 4;
    float2 pairs[2][PAIRS];
    int first_row, column;

    DEVICE int row_of(int pair) const {
        return first_row + pair / 2 * 8 + pair % 2;
    }

    /* Calls work(sums, row, column) for each pair that exists. */
    template <int STRIPS, typename Work>
    DEVICE void for_each_pair(int rows, int columns, Work work) {
#pragma unroll
        for (int i = 0; i < STRIPS * PAIRS; i++) {
            int row = row_of(i / STRIPS), at = column + i % STRIPS * PLN_STRIP_ROWS;
            if (row < rows && static_cast<unsigned>(at) < columns)
                work(pairs[i % STRIPS][i / STRIPS], row, at);
        }
    }

    /* Loads from a valid place even for a pair that does not exist, so that no load waits on a
     * branch, and all are under way before the first is needed. */
    template <int STRIPS, pln_dtype DTYPE>
    DEVICE void add_addends(const pln_cuda_part &part, int rows) {
        float2 addends[STRIPS * PAIRS];
#pragma unroll
        for (int i = 0; i < STRIPS * PAIRS; i++) {
            int at = max(min(column + i % STRIPS * PLN_STRIP_ROWS, part.columns - 2), 0);
            uint64_t address =
                addend_at(part, min(row_of(i / STRIPS), rows - 1), at, element_bytes(DTYPE));
            addends[i] = DTYPE == PLN_F32
                             ? *reinterpret_cast<const float2 *>(address)
                             : unpack_pair(DTYPE, *reinterpret_cast<const uint32_t *>(address));
        }
#pragma unroll
        for (int i = 0; i < STRIPS * PAIRS; i++) {
            float2 &pair = pairs[i % STRIPS][i / STRIPS];
            pair = {round_to(DTYPE, pair.x) + addends[i].x, round_to(DTYPE, pair.y) + addends[i].y};
        }
    }

    template <int STRIPS>
    DEVICE void store_common(const pln_cuda_part &part, int rows) {
        if (part.has_addend && part.dtype == PLN_F32)
            add_addends<STRIPS, PLN_F32>(part, rows);
        else if (STRIPS == 2 && part.has_addend)
            add_addends<STRIPS, PLN_BF16>(part, rows);
        int columns = part.columns;
        uint64_t output = part.output.address;
        if (part.output.dtype == PLN_F32)
            for_each_pair<STRIPS>(rows, columns, [&](float2 x, int64_t row, int at) {
                *reinterpret_cast<float2 *>(output + 4 * (row * columns + at)) = x;
            });
        else
            for_each_pair<STRIPS>(rows, columns, [&](float2 x, int64_t row, int at) {
                *reinterpret_cast<uint32_t *>(output + 2 * (row * columns + at)) =
                    pack_pair(PLN_BF16, x.x, x.y);
            });
    }

    DEVICE void finish_common(const pln_cuda_part &part, int rows) {
        if (part.gate == PLN_OP_NONE)
            return store_common<2>(part, rows);
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            pairs[0][i] = {silu(pairs[0][i].x) * pairs[1][i].x,
                           silu(pairs[0][i].y) * pairs[1][i].y};
        store_common<1>(part, rows);
    }

    /* Any gate and epilogue, on the first half of the first strip at once, so that the operands'
     * loads overlap. The gate is a step before the first, whose operand is the second strip. */
    DEVICE void finish_quarter(const pln_cuda_part &part, int rows) const {
        constexpr int COUNT = PAIRS;
        float values[COUNT], operand[COUNT];
        int64_t index[COUNT];
        bool exists[COUNT];
        auto place = [&](int64_t row_stride, int64_t column_stride) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                int row = min(row_of(i / 2), rows - 1),
                    at = max(min(column + i % 2, part.columns - 1), 0);
                index[i] = row * row_stride + at * column_stride;
                exists[i] = row == row_of(i / 2) && at == column + i % 2;
            }
        };
        memcpy(values, pairs[0], sizeof values), memcpy(operand, pairs[1], sizeof operand);
        round_all(part.dtype, values), round_all(part.dtype, operand);
        const pln_cuda_step gate = {{}, 0, 0, part.gate, part.dtype};
#pragma unroll 1
        for (int s = part.gate == PLN_OP_NONE ? 0 : -1; s < part.epilogue.count; s++) {
            const pln_cuda_step step = s < 0 ? gate : part.epilogue.steps[s];
            if (step.operand.address) {
                place(step.row_stride, step.column_stride);
                widen(step.operand.dtype, fetch<1>(step.operand, index), operand);
            }
            apply_step<COUNT, true>(step, values, operand);
        }
        place(part.columns, 1);
        store_rounded<1>(part.output, index, exists, values);
    }

    /* The pairs move up a quarter each turn, since registers cannot be indexed. */
    DEVICE void finish_any(const pln_cuda_part &part, int rows) {
#pragma unroll 1
        for (int quarter = 0; quarter < (part.gate == PLN_OP_NONE ? 4 : 2); quarter++) {
            finish_quarter(part, rows);
            first_row += quarter % 2 ? -RUN_ROWS / 2 : RUN_ROWS / 2;
            column += quarter % 2 * PLN_STRIP_ROWS;
#pragma unroll
            for (int to = 0, from = PAIRS / 2; from < 2 * PAIRS; to++, from++)
                pairs[to / PAIRS][to % PAIRS] = pairs[from / PAIRS][from % PAIRS];
        }
    }
};

/* Brings the operands that differ from row to row, such as the residual, into L2 while the product
 * runs. */
template <int ROWS>
DEVICE void prefetch_operands(const pln_cuda_linear &args, const pln_cuda_part &part, int item,
                              int first_row) {
    int column = max(item_column(part, item), 0), end = min(first_row + ROWS, args.rows);
#pragma unroll 1
    for (int s = 0; s < part.epilogue.count && column < part.columns; s++) {
        const pln_cuda_step &step = part.epilogue.steps[s];
        if (!step.operand.address || step.row_stride == 0 || step.column_stride != 1)
            continue;
#pragma unroll 1
        for (int row = first_row + lane_index(); row < end; row += WARP)
            prefetch_line(advanced(step.operand, row * step.row_stride + column).address);
    }
}

template <int ROWS>
DEVICE void store_item(const pln_cuda_linear &args, const pln_cuda_part &part, int item,
                       int first_row, const float (&sums)[2][ROWS / 2]) {
    /* Not unrolled, to keep one copy of the epilogue; only the choice of registers is. */
#pragma unroll 1
    for (int row = 0; row < min(ROWS, args.rows - first_row); row += RUN_ROWS) {
        Run run;
        run.first_row = first_row + row + 2 * fragment_pair();
        run.column = item_column(part, item) + 2 * fragment_row();
#pragma unroll
        for (int first = 0; first < ROWS; first += RUN_ROWS) {
            if (first != 0 && first != row)
                continue;
#pragma unroll
            for (int i = 0; i < 2 * Run::PAIRS; i++) {
                int strip = i % 2, pair = i / 2, at = first / 2 + pair / 2 * 4 + pair % 2;
                run.pairs[strip][pair] = {sums[strip][at], sums[strip][at + 2]};
            }
        }
        if (part.is_common)
            run.finish_common(part, args.rows);
        else
            run.finish_any(part, args.rows);
    }
}
