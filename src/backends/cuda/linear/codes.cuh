/* A tile's codes, from shared memory into the pairs of bf16 that a fragment's registers hold.
 *
 * No code needs a conversion. An integer, or a table's byte, is put alone in the low byte of a
 * bf16. There it is a subnormal, and stands for code * 2^-133. A small float's bits are put where a
 * bf16 has the same ones. Either way the value is too small by a power of two, which
 * dequantize.cuh leaves to the scale. */
#pragma once

#include <type_traits>

#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/linear/formats.cuh"

template <int BITS>
DEVICE void load_plane(const uint8_t *plane, int lane, uint32_t *words) {
    const uint8_t *mine = plane + word_offset(BITS, lane, 0);
    if constexpr (BITS == 1) {
        words[0] = *reinterpret_cast<const uint32_t *>(mine);
    } else if constexpr (BITS == 2) {
        uint2 run = *reinterpret_cast<const uint2 *>(mine);
        words[0] = run.x, words[1] = run.y;
    } else {
#pragma unroll
        for (int i = 0; i < BITS; i += 4) {
            uint4 run = *reinterpret_cast<const uint4 *>(mine + plane_bytes(i));
            words[i] = run.x, words[i + 1] = run.y, words[i + 2] = run.z, words[i + 3] = run.w;
        }
    }
}

/* The bytes of `low` and `high` that the low four nibbles of `places` name. Unlike __byte_perm, it
 * spends no instruction on clearing the nibbles' top bits. */
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t places) {
    uint32_t result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(places));
    return result;
}

DEVICE uint32_t shifted(uint32_t word, int up) {
    return up >= 0 ? word << up : word >> -up;
}

/* Two pairs, from four low bytes and four high ones. */
DEVICE void widen_bytes(uint32_t low, uint32_t high, uint32_t *pairs) {
    pairs[0] = permute(low, high, 0x5140), pairs[1] = permute(low, high, 0x7362);
}

/* A lane's codes for one tile. */
template <typename F>
struct StoredCodes {
    static constexpr int LOW = first_run_words(F::BITS), HIGH = F::BITS - LOW;
    /* Small integers of the second row are left that much higher, which saves half of the shifts.
     */
    static constexpr int SECOND_ROW_SHIFT = F::CODE <= PLN_CUDA_INT4 ? F::BITS : 0;
    uint32_t words[F::BITS];

    DEVICE void load(const pln_cuda_weight &weight, const uint8_t *kblock, int tile, int lane) {
        const uint8_t *codes = kblock + weight.header_bytes + tile * plane_bytes(F::BITS);
        load_plane<LOW>(codes, lane, words);
        if constexpr (HIGH > 0)
            load_plane<HIGH>(codes + plane_bytes(LOW), lane, words + LOW);
    }

    DEVICE uint32_t integers(int pair) const {
        int kept = pair % 2 * SECOND_ROW_SHIFT;
        uint32_t result = 0;
#pragma unroll
        for (int i = 0, bit = 0; i < F::BITS; i++) {
            if (bit == F::BITS)
                break;
            Piece piece = piece_of(F::BITS, pair, bit);
            uint32_t word = shifted(words[piece.word], bit + kept - piece.shift);
            uint32_t mask = ((1u << piece.width) - 1) * 0x10001 << (bit + kept);
            result = bit ? mask_and_set(word, mask, result) : word & mask;
            bit += piece.width;
        }
        return result;
    }

    DEVICE uint32_t e2m1(int pair) const {
        uint32_t word = words[pair / 4];
        int sign_up = 15 - e2m1_sign_bit(pair % 4), up = 6 - e2m1_magnitude_bit(pair % 4);
        if (sign_up == up)
            return word << up & 0x81c081c0;
        return mask_and_set(word << sign_up, 0x80008000, shifted(word, up) & 0x01c001c0);
    }

    DEVICE uint32_t pair_at(int pair) const {
        if constexpr (F::CODE == PLN_CUDA_INT8) {
            return __byte_perm(words[pair / 2], 0, pair % 2 ? 0x4341 : 0x4240);
        } else if constexpr (F::CODE == PLN_CUDA_E4M3) {
            uint32_t word = words[pair / 2];
            return pair % 2 ? mask_and_set(word >> 4, 0x07f007f0, word & 0x80008000)
                            : mask_and_set(word << 4, 0x07f007f0, word << 8 & 0x80008000);
        } else if constexpr (F::CODE == PLN_CUDA_E2M1) {
            return e2m1(pair);
        } else {
            return integers(pair);
        }
    }

    /* The fragment of codes for 16 columns. */
    DEVICE void fragment(const pln_cuda_weight &weight, int step, uint32_t (&a)[4]) const {
        if constexpr (F::CODE == PLN_CUDA_TABLE) {
            /* A permutation reaches eight bytes: look in both halves of the table, then choose. */
            uint32_t within = words[step] & 0x77777777;
            uint32_t side = mask_and_set(words[step] >> 1, 0x44444444, 0x32103210);
#pragma unroll
            for (int i = 0; i < 4; i += 2, within >>= 16, side >>= 16)
                widen_bytes(permute(permute(weight.table[0], weight.table[1], within),
                                    permute(weight.table[2], weight.table[3], within), side),
                            0, a + i);
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++)
                a[i] = pair_at(4 * step + i);
        }
    }
};

/* Two pairs of a step, from the four digits at the bottom of `digits` and a tile's signs. */
DEVICE void widen_digits(uint2 table, uint32_t digits, uint32_t signs, int step, int half,
                         uint32_t (&a)[4]) {
    widen_bytes(permute(table.x, table.y, digits), signs << (2 * step + half) & 0x80808080,
                a + 2 * half);
}

/* The same as StoredCodes, for a codebook. A step has four runs, of which each of four lanes needs
 * a quarter. So each looks up one whole run, and they exchange the quarters. */
struct CodebookCodes {
    static constexpr int SECOND_ROW_SHIFT = 0;
    uint32_t digits[TILE_STEPS], signs;

    /* Byte i of lane j's word becomes byte j of lane i's, in each four lanes. */
    static DEVICE uint32_t transpose(uint32_t word, int lane) {
        word = permute(word, __shfl_xor_sync(ALL_LANES, word, 1), lane & 1 ? 0x3715 : 0x6240);
        return permute(word, __shfl_xor_sync(ALL_LANES, word, 2), lane & 2 ? 0x3276 : 0x5410);
    }

    static DEVICE uint32_t look_up(const pln_cuda_weight &weight, uint32_t index) {
        uint32_t entry = index & ((1u << weight.index_bits) - 1) % PLN_MOST_ENTRIES;
        uint32_t found = __ldg(reinterpret_cast<const uint32_t *>(weight.codebook) + entry);
        bool is_shifted = weight.index_bits > PLN_SHIFT_BIT && index >> PLN_SHIFT_BIT & 1;
        return is_shifted ? found | 0x44444444 : found;
    }

    DEVICE void load(const pln_cuda_weight &weight, const uint8_t *kblock, int tile, int lane) {
        const uint8_t *codes = kblock + weight.header_bytes + tile * pln_cuda_tile_bytes(&weight);
        uint64_t indices = lane_indices(weight, codes, 0, lane);
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++)
            digits[step] = look_up(weight, indices >> step * weight.index_bits);
        if (weight.indices == 2) {
            indices = lane_indices(weight, codes, 1, lane);
#pragma unroll
            for (int step = 0; step < TILE_STEPS; step++)
                digits[step] += look_up(weight, indices >> step * weight.index_bits) << 16;
        }
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++)
            digits[step] = transpose(digits[step], lane);
        signs = weight.has_signs ? lane_signs(weight, codes, lane) : 0;
    }

    DEVICE void fragment(const pln_cuda_weight &weight, int step, uint32_t (&a)[4]) const {
#pragma unroll
        for (int half = 0; half < 2; half++)
            widen_digits({weight.table[0], weight.table[1]}, digits[step] >> 16 * half, signs, step,
                         half, a);
    }
};

template <typename F>
using Codes = std::conditional_t<F::CODE == PLN_CUDA_CODEBOOK, CodebookCodes, StoredCodes<F>>;
