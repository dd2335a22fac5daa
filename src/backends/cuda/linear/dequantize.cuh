/* Dequantising a K-block, from shared memory into the registers that the tensor cores read.
 *
 * Every fast kernel multiplies these same bf16 weights: code * scale + bias in one FMA, with the
 * scale and the bias rounded to bf16 first.
 *
 * An integer code needs no conversion. Alone in the low byte of a bf16 it is a subnormal, and
 * stands for code * 2^-133. No scale could make up for all of that, so such weights come out
 * smaller by SHRINK, and their sums are grown back. Powers of two change no digits. */
#pragma once

#include <type_traits>

#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/linear/formats.cuh"

/* This leaves room for scales up to 2^35, and for sums down to 2^-86. */
constexpr float SHRINK = 0x1p-40f, SUBNORMAL_SCALE = 0x1p93f;

template <typename F, int N>
DEVICE void grow_back(float (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N && F::IS_INTEGER; i++)
        sums[i] *= 1.0f / SHRINK;
}

template <int BITS>
DEVICE void load_plane(const uint8_t *plane, int lane, uint32_t *words) {
    const uint8_t *mine = plane + plane_word_offset(BITS, lane, 0);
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

/* Looks up the four nibbles in the low half of `nibbles` in a table of 16 bytes. */
DEVICE uint32_t look_up(const uint32_t (&table)[4], uint32_t nibbles) {
    uint32_t within = nibbles & 0x7777, side = mask_and_set(nibbles >> 1, 0x4444, 0x3210);
    return __byte_perm(__byte_perm(table[0], table[1], within),
                       __byte_perm(table[2], table[3], within), side);
}

/* A lane's codes for one tile. */
template <typename F>
struct Codes {
    static constexpr int LOW = low_plane_bits(F::BITS), HIGH = F::BITS - LOW;
    uint32_t words[F::BITS];

    DEVICE void load(const pln_cuda_weight &weight, const uint8_t *kblock, int tile, int lane) {
        const uint8_t *codes = kblock + weight.header_bytes + tile * plane_bytes(F::BITS);
        load_plane<LOW>(codes, lane, words);
        if constexpr (HIGH > 0)
            load_plane<HIGH>(codes + plane_bytes(LOW), lane, words + LOW);
    }

    /* At 4 bits the second row's codes are left in the high nibble, and its scale makes up for it.
     */
    static constexpr int SECOND_ROW_SHIFT = F::BITS == 4 ? 4 : 0;

    DEVICE uint32_t integers(int pair) const {
        int kept = pair % 2 * SECOND_ROW_SHIFT;
        uint32_t low = words[pair * LOW / 16] >> (pair * LOW % 16 - kept);
        uint32_t result = low & ((1u << LOW) - 1) * 0x10001 << kept;
        if constexpr (HIGH > 0) {
            int shift = pair * HIGH % 16 - LOW;
            uint32_t high = words[LOW + pair * HIGH / 16];
            high = shift >= 0 ? high >> shift : high << -shift;
            result = mask_and_set(high, (((1u << HIGH) - 1) << LOW) * 0x10001, result);
        }
        return result;
    }

    DEVICE uint32_t pair_at(int pair) const {
        if constexpr (F::CODE == PLN_CUDA_INT8) {
            return __byte_perm(words[pair / 2], 0, pair % 2 ? 0x4341 : 0x4240);
        } else if constexpr (F::CODE == PLN_CUDA_E4M3) {
            /* The same bits in a bf16 are smaller by 2^120, subnormals included. */
            uint32_t bytes = words[pair / 2] << (1 - pair % 2) * 8;
            return bf16_fma(mask_and_set(bytes >> 4, 0x07f007f0, bytes & 0x80008000), 0x7b807b80,
                            0);
        } else {
            return integers(pair);
        }
    }

    /* The fragment of codes for 16 columns. */
    DEVICE void fragment(const pln_cuda_weight &weight, int step, uint32_t (&a)[4]) const {
        if constexpr (F::CODE == PLN_CUDA_TABLE) {
            uint32_t halves[2][2];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                uint32_t low = look_up(weight.table_low, words[step] >> 16 * half);
                uint32_t high = look_up(weight.table_high, words[step] >> 16 * half);
                halves[half][0] = __byte_perm(low, high, 0x5140);
                halves[half][1] = __byte_perm(low, high, 0x7362);
            }
#pragma unroll
            for (int i = 0; i < 4; i++)
                a[i] = __byte_perm(halves[0][i / 2], halves[1][i / 2], i % 2 ? 0x7632 : 0x5410);
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++)
                a[i] = pair_at(4 * step + i);
        }
    }
};

/* Two int8 times their f16 factors. A byte placed under the exponent of 32768 spares the slow
 * conversion instruction, and every product here is exact. */
DEVICE float2 two_level_pair(uint32_t bytes, float2 factors) {
    constexpr float EXCESS = 32768.0f + 128.0f;
    bytes ^= 0x47008080;
    return {fmaf(__uint_as_float(__byte_perm(bytes, 0, 0x3404)), factors.x, -EXCESS * factors.x),
            fmaf(__uint_as_float(__byte_perm(bytes, 0, 0x3414)), factors.y, -EXCESS * factors.y)};
}

/* Branch-free, unlike decode_e4m3: the same bits in an f16 are smaller by 2^8. */
DEVICE float2 e4m3_pair(uint32_t bytes) {
    uint32_t spread = __byte_perm(bytes, 0, 0x1404);
    float2 pair = unpack_pair(PLN_F16, mask_and_set(spread >> 1, 0x3f803f80, spread & 0x80008000));
    return {pair.x * 256.0f, pair.y * 256.0f};
}

/* Pair `index` of a header's scales or biases, which is that of a lane's two rows. `factors` are
 * their two-level factors. */
DEVICE float2 read_scales(pln_scale_type type, const uint8_t *entries, int index,
                          const uint32_t *factors) {
    if (type == PLN_SCALE_BF16 || type == PLN_SCALE_F16)
        return unpack_pair(type == PLN_SCALE_BF16 ? PLN_BF16 : PLN_F16,
                           reinterpret_cast<const uint32_t *>(entries)[index]);
    if (type == PLN_SCALE_F32)
        return reinterpret_cast<const float2 *>(entries)[index];
    uint32_t bytes = reinterpret_cast<const uint16_t *>(entries)[index];
    if (type == PLN_SCALE_TWO_LEVEL)
        return two_level_pair(bytes, unpack_pair(PLN_F16, *factors));
    if (type == PLN_SCALE_E4M3)
        return e4m3_pair(bytes);
    return {decode_e8m0(bytes & 0xff), decode_e8m0(bytes >> 8)};
}

/* One half of a word, twice. An FMA does this to its operand for nothing. */
DEVICE uint32_t both_halves(uint32_t word, int half) {
    __nv_bfloat162 pair = reinterpret_cast<__nv_bfloat162 &>(word);
    pair = half ? __high2bfloat162(pair) : __low2bfloat162(pair);
    return reinterpret_cast<uint32_t &>(pair);
}

/* Two powers of two as a pair of bf16, which the compiler works out. */
DEVICE uint32_t bf16_powers(float low, float high) {
    return __float_as_uint(low) >> 16 | __float_as_uint(high);
}

/* A group's scale and bias, each as the bf16 pair of a lane's two rows. */
struct Affine {
    uint32_t scale, bias;
};

/* Gives a K-block's weights as fragments. `lane` is the lane whose share is read, which a gated
 * GEMM makes another than the reader's own. */
template <typename F>
struct Dequantizer {
    static constexpr int TILE_GROUPS = F::GROUPS / F::TILES, DECODED = (F::GROUPS + 3) / 4;

    const pln_cuda_weight &weight;
    const uint8_t *kblock;
    int lane;
    Affine decoded[DECODED], affines[TILE_GROUPS];
    Codes<F> codes;

    DEVICE Affine read_group(int group) const {
        int index = (group * F::GROUP_STEPS >> weight.group_shift) * 8 + lane / 4;
        if constexpr (F::HAS_BF16_SCALES)
            return {reinterpret_cast<const uint32_t *>(kblock)[index],
                    reinterpret_cast<const uint32_t *>(kblock + weight.bias_offset)[index]};
        auto factors = reinterpret_cast<const uint32_t *>(kblock + weight.block_offset) + lane / 4;
        float2 scale = read_scales(weight.scale_type, kblock, index, factors), bias = {};
        scale = {scale.x * weight.multiplier, scale.y * weight.multiplier};
        uint32_t scales = pack_pair(PLN_BF16, scale.x, scale.y);
        if (!weight.has_bias)
            return {
                scales,
                bf16_fma(scales, pack_pair(PLN_BF16, -weight.zero_point, -weight.zero_point), 0)};
        /* The bias takes up the scale's rounding error at the middle code, which halves that error.
         */
        bias = read_scales(weight.scale_type, kblock + weight.bias_offset, index, factors + 8);
        float middle = F::IS_INTEGER ? 1 << (F::BITS - 1) : 0, moved = middle - weight.zero_point;
        float2 rounded = unpack_pair(PLN_BF16, scales);
        return {scales, pack_pair(PLN_BF16, fmaf(rounded.x, -middle, fmaf(scale.x, moved, bias.x)),
                                  fmaf(rounded.y, -middle, fmaf(scale.y, moved, bias.y)))};
    }

    DEVICE Affine decode_group(int group) const {
        Affine affine = read_group(group);
        if constexpr (!F::IS_INTEGER)
            return affine;
        constexpr float SECOND = SUBNORMAL_SCALE / (1 << Codes<F>::SECOND_ROW_SHIFT);
        return {bf16_fma(affine.scale, bf16_powers(SUBNORMAL_SCALE, SECOND), 0),
                bf16_fma(affine.bias, bf16_powers(SHRINK, SHRINK), 0)};
    }

    /* Four lanes have the same rows, so each decodes a quarter of the groups for all of them. */
    DEVICE void start(const uint8_t *data) {
        kblock = data;
        if constexpr (!F::HAS_BF16_SCALES) {
#pragma unroll
            for (int i = 0; i < DECODED; i++)
                decoded[i] = decode_group((4 * i + fragment_pair()) % F::GROUPS);
        }
    }

    DEVICE void load_tile(int tile) {
        codes.load(weight, kblock, tile, lane);
#pragma unroll
        for (int i = 0; i < TILE_GROUPS; i++) {
            int group = tile * TILE_GROUPS + i;
            auto fetch = [&](uint32_t x) { return __shfl_sync(ALL_LANES, x, group % 4, 4); };
            if constexpr (F::HAS_BF16_SCALES)
                affines[i] = decode_group(group);
            else
                affines[i] = {fetch(decoded[group / 4].scale), F::IS_INTEGER || weight.has_bias
                                                                   ? fetch(decoded[group / 4].bias)
                                                                   : 0};
        }
    }

    /* The weights of 16 rows by 16 columns of the tile. */
    DEVICE void fragment(int step, uint32_t (&a)[4]) const {
        codes.fragment(weight, step, a);
        Affine affine = affines[step / F::GROUP_STEPS];
#pragma unroll
        for (int i = 0; i < 4; i++)
            a[i] =
                bf16_fma(a[i], both_halves(affine.scale, i % 2), both_halves(affine.bias, i % 2));
    }
};

/* The same for a dense weight, whose elements are only rounded. */
template <typename F>
struct DenseReader {
    const pln_cuda_weight &weight;
    const uint8_t *kblock;
    int lane;

    DEVICE void start(const uint8_t *data) {
        kblock = data;
    }

    DEVICE void load_tile(int) {}

    DEVICE void fragment(int step, uint32_t (&a)[4]) const {
        constexpr int WORDS = F::BITS / TILE_STEPS;
        uint32_t words[WORDS];
        load_plane<WORDS>(kblock + step * plane_bytes(WORDS), lane, words);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float2 pair;
            if constexpr (F::CODE == PLN_CUDA_F32)
                pair = {__uint_as_float(words[2 * i]), __uint_as_float(words[2 * i + 1])};
            else
                pair = unpack_pair(PLN_F16, words[i]);
            a[i] = F::CODE == PLN_CUDA_BF16 ? words[i] : pack_pair(PLN_BF16, pair.x, pair.y);
        }
    }
};

template <typename F>
using WeightReader = std::conditional_t<F::IS_DENSE, DenseReader<F>, Dequantizer<F>>;
