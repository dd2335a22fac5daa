/* A GEMV's way with a codebook, which gives the codes of CodebookCodes in fewer instructions.
 * Instructions are what limits these formats, since they read so little memory.
 *
 * The entries wait at the end of shared memory, in copies that spread the lanes over the banks. An
 * integer product on the tensor cores then does the whole exchange among four lanes, for two steps
 * at once: its other operand is a constant that picks bytes and moves them into place. */
#pragma once

#include "backends/cuda/linear/dequantize.cuh"
#include "backends/cuda/linear/staged_codebook.h"

/* The general code's width is zero, and it reads the codebook where it is. */
template <typename F>
constexpr bool IS_STAGED = F::CODE == PLN_CUDA_CODEBOOK &&F::BITS > 0;

/* ptxas would hold this in a uniform register, and copy it out for every permutation. */
static __shared__ uint32_t first_table_word;

DEVICE uint32_t *staged_entries(const pln_cuda_weight &weight) {
    extern __shared__ __align__(128) uint8_t shared[];
    uint32_t size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    return reinterpret_cast<uint32_t *>(shared + size / 16 * 16 - pln_cuda_staged_bytes(&weight));
}

/* Four staged words. Of an entry's copies the odd ones are doubled, for StagedCodes::exchange. IQ1
 * has one copy, and then all its entries again, shifted. */
DEVICE uint4 words_to_stage(const pln_cuda_weight &weight, uint32_t at) {
    if (int copy_bits = pln_cuda_copy_bits(&weight)) {
        uint32_t entry =
            __ldg(reinterpret_cast<const uint32_t *>(weight.codebook) + (4 * at >> copy_bits));
        return {entry, 2 * entry, entry, 2 * entry};
    }
    uint4 four =
        __ldg(reinterpret_cast<const uint4 *>(weight.codebook) + at % (PLN_MOST_ENTRIES / 4));
    uint32_t shift = at < PLN_MOST_ENTRIES / 4 ? 0 : 0x44444444;
    return {four.x | shift, four.y | shift, four.z | shift, four.w | shift};
}

/* For the first `threads` threads, which must then meet at a barrier. Each starts its loads
 * together, since they may have to go to memory. */
template <int FORMAT>
DEVICE void stage_codebook(const pln_cuda_weight &weight, int threads) {
    constexpr int AT_ONCE = 3;
    uint32_t count = FORMAT == PLN_ANY_FORMAT ? pln_cuda_staged_bytes(&weight) / 16 : 0;
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < count; first += AT_ONCE * threads) {
        uint4 words[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            words[i] = words_to_stage(weight, min(first + i * threads, count - 1));
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * threads < count)
                reinterpret_cast<uint4 *>(staged_entries(weight))[first + i * threads] = words[i];
        }
    }
    if (count && threadIdx.x == 0)
        first_table_word = weight.table[0];
}

struct StagedCodes {
    static constexpr int SECOND_ROW_SHIFT = 0;
    uint32_t entries, copy; /* an address in shared memory, and the lane's offset from it */
    uint32_t table_word, picks, doubling;
    uint32_t digits[TILE_STEPS / 2][4], signs;

    /* Once, before the first tile. */
    DEVICE void prepare(const pln_cuda_weight &weight) {
        int run = fragment_pair(), column = fragment_row();
        entries = shared_address(staged_entries(weight)), table_word = first_table_word;
        copy = lane_index() % (1 << pln_cuda_copy_bits(&weight)) * 4, doubling = 1 + run % 2;
        picks = run / 2 == column % 2 ? (run % 2 ? 128u : 1u) << column / 2 * 8 : 0;
        asm volatile("" : "+r"(copy), "+r"(doubling), "+r"(picks));
    }

    DEVICE uint32_t look_up(const pln_cuda_weight &weight, uint64_t indices, int step) const {
        int bits = weight.index_bits, up = pln_cuda_copy_bits(&weight) + 2, down = step * bits - up;
        uint32_t address =
            bits == 8 ? __dp4a(static_cast<uint32_t>(indices), 1u << up << 8 * step, entries + copy)
                      : entries + mask_and_set(down < 0 ? indices << -down : indices >> down,
                                               ((1u << bits) - 1) << up, copy);
        return *static_cast<const uint32_t *>(__cvta_shared_to_generic(address));
    }

    /* In each four lanes, lane i gets byte i of the words of lanes 0 and 1 as one half-word, and of
     * lanes 2 and 3 as another; then the same of `second`. A factor is a byte, and cannot be 256,
     * so the odd lanes' words come doubled. */
    DEVICE void exchange(uint32_t first, uint32_t second, uint32_t (&halves)[4]) const {
        asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
            "{0,0,0,0};"
            : "=r"(halves[0]), "=r"(halves[1]), "=r"(halves[2]), "=r"(halves[3])
            : "r"(first), "r"(second), "r"(picks));
    }

    DEVICE void load(const pln_cuda_weight &weight, const uint8_t *kblock, int tile, int lane) {
        const uint8_t *codes = kblock + weight.header_bytes + tile * pln_cuda_tile_bytes(&weight);
        uint64_t first = lane_indices(weight, codes, 0, lane);
        uint64_t second = weight.indices == 2 ? lane_indices(weight, codes, 1, lane) : 0;
        uint32_t runs[TILE_STEPS];
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++) {
            runs[step] = look_up(weight, first, step);
            if (weight.indices == 2)
                runs[step] += look_up(weight, second, step) << 16;
            if (!pln_cuda_copy_bits(&weight))
                runs[step] *= doubling;
        }
        exchange(runs[0], runs[1], digits[0]), exchange(runs[2], runs[3], digits[1]);
        signs = weight.has_signs ? lane_signs(weight, codes, lane) : 0;
    }

    DEVICE void fragment(const pln_cuda_weight &weight, int step, uint32_t (&a)[4]) const {
#pragma unroll
        for (int half = 0; half < 2; half++)
            widen_digits({table_word, weight.table[1]}, digits[step / 2][step % 2 * 2 + half],
                         signs, step, half, a);
    }
};

template <typename F>
using GemvReader = std::conditional_t<IS_STAGED<F>, Dequantizer<F, StagedCodes>, WeightReader<F>>;
