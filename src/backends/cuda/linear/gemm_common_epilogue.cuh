/* The usual ends of a GEMM: a store, an addend and a store, or a gate and a store. The tensor cores
 * idle meanwhile, so each has code of its own, with none of gemm_epilogue.cuh's interpreter. */
#pragma once

#include "backends/cuda/linear/gemm_epilogue.cuh"

enum class Ending { STORE, ADD, GATE };

/* Takes the place of Outputs. DTYPE is that of the output, and of any addend. */
template <int GROUPS_, Ending ENDING, pln_dtype DTYPE>
struct CommonOutputs {
    static constexpr int GROUPS = GROUPS_, GROUP_PAIRS = ENDING == Ending::GATE ? 1 : 2;
    static constexpr int PAIRS = GROUPS * GROUP_PAIRS;
    using Pair = std::conditional_t<DTYPE == PLN_F32, float2, uint32_t>;

    const pln_cuda_part &part;
    int column;
    int first_row, end_row, row_step; /* the step is from group to group */
    const int32_t *sorted;
    Pair addends[PAIRS];

    DEVICE int row_of(int pair) const {
        return first_row + pair / GROUP_PAIRS * row_step + pair % GROUP_PAIRS;
    }

    DEVICE void start(const pln_cuda_gemm &args, const Tile &tile, int first_group, int step) {
        first_row = tile.first_row + 8 * first_group + 2 * fragment_pair() +
                    (ENDING == Ending::GATE && holds_up());
        end_row = column >= 0 && column < part.columns ? tile.first_row + tile.rows : 0;
        row_step = 8 * step;
        sorted = ENDING == Ending::ADD ? nullptr : args.groups.sorted;
        asm volatile("" : "+r"(first_row)); /* or every address is worked out early, and spilled */
        if constexpr (ENDING == Ending::ADD) {
            const pln_cuda_step &add = part.epilogue.steps[0];
            const Pair *source = reinterpret_cast<const Pair *>(add.operand.address) + column / 2;
            int pitch = add.row_stride / 2;
#pragma unroll
            for (int i = 0; i < PAIRS; i++)
                addends[i] = row_of(i) < end_row ? source[int64_t{row_of(i)} * pitch] : Pair{};
        }
    }

    /* The two halves of the warp trade a row of gates for a row of ups. */
    DEVICE float2 gate(const float4 &sums) const {
        float2 first = {sums.x, sums.z}, second = {sums.y, sums.w};
        float2 given = holds_up() ? first : second;
        float2 taken = {__shfl_xor_sync(ALL_LANES, given.x, WARP / 2),
                        __shfl_xor_sync(ALL_LANES, given.y, WARP / 2)};
        float2 gates = holds_up() ? taken : first, ups = holds_up() ? second : taken;
        return {apply_common_gate(part, gates.x, ups.x), apply_common_gate(part, gates.y, ups.y)};
    }

    static DEVICE float2 widened(Pair pair) {
        if constexpr (DTYPE == PLN_F32)
            return pair;
        else
            return unpack_pair(DTYPE, pair);
    }

    static DEVICE Pair rounded(float2 pair) {
        if constexpr (DTYPE == PLN_F32)
            return pair;
        else
            return pack_pair(DTYPE, pair.x, pair.y);
    }

    DEVICE Pair value_of(int pair, const float4 &sums) const {
        if constexpr (ENDING == Ending::GATE)
            return rounded(gate(sums));
        Pair value = rounded(pair % 2 ? float2{sums.y, sums.w} : float2{sums.x, sums.z});
        if constexpr (ENDING == Ending::STORE)
            return value;
        float2 x = widened(value), addend = widened(addends[pair]);
        return rounded({x.x + addend.x, x.y + addend.y});
    }

    DEVICE void finish(const float4 (&sums)[GROUPS]) const {
        Pair *output = reinterpret_cast<Pair *>(part.output.address) + column / 2;
        int pitch = part.columns / 2, rows[PAIRS];
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            rows[i] = sorted && row_of(i) < end_row ? sorted[row_of(i)] : row_of(i);
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            Pair value = value_of(i, sums[i / GROUP_PAIRS]);
            if (row_of(i) < end_row)
                output[int64_t{rows[i]} * pitch] = value;
        }
    }
};

/* Calls work(outputs) with the CommonOutputs that the part needs, and says whether there is one. A
 * kernel has the addend of its usual dtype alone. */
template <typename S, int GROUPS, typename Work>
DEVICE bool with_common_outputs(const pln_cuda_gemm &args, const pln_cuda_part &part, Work work) {
    constexpr pln_dtype USUAL = S::IS_PLAIN ? PLN_BF16 : PLN_F32;
    pln_dtype dtype = part.output.dtype;
    auto run = [&](auto outputs) { return work(outputs), true; };
    if (!part.is_common || part.biases[0] || part.biases[1])
        return false;
    if (is_gated(part))
        return !S::IS_PLAIN && !part.has_addend && dtype == PLN_BF16 &&
               run(CommonOutputs<GROUPS, Ending::GATE, PLN_BF16>{part});
    if (part.has_addend)
        return !args.groups.tiles && dtype == USUAL && part.dtype == USUAL &&
               part.epilogue.steps[0].row_stride <= INT32_MAX &&
               run(CommonOutputs<GROUPS, Ending::ADD, USUAL>{part});
    return dtype == PLN_F32
               ? run(CommonOutputs<GROUPS, Ending::STORE, PLN_F32>{part})
               : S::IS_PLAIN && run(CommonOutputs<GROUPS, Ending::STORE, PLN_BF16>{part});
}
