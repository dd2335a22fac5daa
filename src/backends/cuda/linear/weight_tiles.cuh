/* Decoding whole tiles of a packed weight, from a record in shared memory, into bf16 fragments. */
#pragma once

#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/device/weight_layout.cuh"
#include "backends/cuda/linear/linear_arguments.h"

constexpr int TILE_STEPS = PLN_TILE_COLUMNS / 16;

/* What a kernel is compiled for: a kind of code, with up to TILE_GROUPS scales a row of a tile. */
template <pln_cuda_code CODE_, int BITS_, int TILE_GROUPS_>
struct Format {
    static constexpr pln_cuda_code CODE = CODE_;
    static constexpr int BITS = BITS_, TILE_GROUPS = TILE_GROUPS_;
    static constexpr int GROUP_STEPS = TILE_STEPS / TILE_GROUPS;
    static constexpr bool IS_DENSE = BITS >= 16;
    static constexpr int RECORD_TILES = IS_DENSE ? 1 : 2;
    /* What a fragment holds beyond the code itself. */
    static constexpr float EXCESS = CODE == PLN_CUDA_INT8 ? -128 : CODE < PLN_CUDA_INT8 ? 128 : 0;
};

/* The weight with what a tuned format fixes written in, for the compiler to fold. */
DEVICE pln_cuda_weight with_constants(pln_cuda_weight weight, int bits, int group_shift,
                                      pln_scale_type scale_type, bool has_bias) {
    int arrays = has_bias ? 2 : 1;
    weight.group_shift = group_shift, weight.scale_type = scale_type, weight.has_bias = has_bias;
    weight.multiplier = 1.0f;
    weight.bias_offset = (2 * TILE_STEPS >> group_shift) * PLN_STRIP_ROWS * scale_bytes(scale_type);
    weight.header_bytes = weight.block_offset = arrays * weight.bias_offset;
    if (scale_type == PLN_SCALE_TWO_LEVEL)
        weight.header_bytes += arrays * PLN_STRIP_ROWS * 2;
    weight.record_bytes = weight.header_bytes + 2 * plane_bytes(bits);
    return weight;
}

DEVICE pln_cuda_weight with_dense_constants(pln_cuda_weight weight, int bits) {
    weight.header_bytes = 0, weight.record_bytes = plane_bytes(bits);
    return weight;
}

/* Calls work(Format, weight). The general code takes a scale for every 16 columns, which serves
 * larger groups too. */
template <typename Work>
DEVICE void with_format(int format, const pln_cuda_weight &weight, Work work) {
#define TUNED(CODE, BITS, SHIFT, SCALE_TYPE, HAS_BIAS)                                             \
    case PLN_FORMAT(CODE, BITS, SHIFT, SCALE_TYPE, HAS_BIAS):                                      \
        return work(Format<CODE, BITS, (TILE_STEPS >> SHIFT)>{},                                   \
                    with_constants(weight, BITS, SHIFT, SCALE_TYPE, HAS_BIAS));
#define GENERAL(CODE, BITS)                                                                        \
    case CODE:                                                                                     \
        return work(Format<CODE, BITS, TILE_STEPS>{}, weight);
    switch (format) {
        PLN_TUNED_FORMATS(TUNED)
        GENERAL(PLN_CUDA_INT2, 2)
        GENERAL(PLN_CUDA_INT3, 3)
        GENERAL(PLN_CUDA_INT4, 4)
        GENERAL(PLN_CUDA_INT5, 5)
        GENERAL(PLN_CUDA_INT6, 6)
        GENERAL(PLN_CUDA_INT8, 8)
        GENERAL(PLN_CUDA_TABLE, 4)
        GENERAL(PLN_CUDA_E4M3, 8)
    case PLN_CUDA_BF16:
        return work(Format<PLN_CUDA_BF16, 16, 1>{}, with_dense_constants(weight, 16));
    case PLN_CUDA_F16:
        return work(Format<PLN_CUDA_F16, 16, 1>{}, with_dense_constants(weight, 16));
    default:
        return work(Format<PLN_CUDA_F32, 32, 1>{}, with_dense_constants(weight, 32));
    }
#undef TUNED
#undef GENERAL
}

/* The same for one of PLN_DECODE_FORMATS, which fix less. */
DEVICE pln_cuda_weight with_decode_constants(const pln_cuda_weight &weight, int bits,
                                             int group_shift, pln_scale_type scale_type,
                                             bool has_bias) {
    if (scale_type == PLN_SCALE_F16 && has_bias && weight.scale_type == PLN_SCALE_BF16)
        scale_type = PLN_SCALE_BF16;
    if (group_shift == 2 && weight.group_shift == 3)
        group_shift = 3;
    pln_cuda_weight result = with_constants(weight, bits, group_shift, scale_type, has_bias);
    if (scale_type == PLN_SCALE_E8M0 || scale_type == PLN_SCALE_E4M3)
        result.multiplier = weight.multiplier;
    return result;
}

/* with_format, for formats from pln_cuda_decode_format. */
template <typename Work>
DEVICE void with_decode_format(int format, const pln_cuda_weight &weight, Work work) {
#define TUNED(CODE, BITS, SHIFT, SCALE_TYPE, HAS_BIAS)                                             \
    case PLN_DECODE_FORMAT(CODE, SHIFT, SCALE_TYPE, HAS_BIAS):                                     \
        return work(Format<CODE, BITS, (TILE_STEPS >> SHIFT)>{},                                   \
                    with_decode_constants(weight, BITS, SHIFT, SCALE_TYPE, HAS_BIAS));
    if (format < PLN_FORMAT_END)
        return with_format(format, weight, work);
    switch (format) { PLN_DECODE_FORMATS(TUNED) }
#undef TUNED
}

template <int BITS>
DEVICE void load_plane(const uint8_t *plane, uint32_t *words) {
    const uint8_t *mine = plane + plane_word_offset(BITS, lane_index(), 0);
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
struct Tile {
    static constexpr int LOW = low_plane_bits(F::BITS), HIGH = F::BITS - LOW;
    uint32_t words[F::BITS];

    DEVICE void load(const pln_cuda_weight &weight, const uint8_t *record, int tile) {
        const uint8_t *codes = record + weight.header_bytes + tile * plane_bytes(F::BITS);
        load_plane<LOW>(codes, words);
        if constexpr (HIGH > 0)
            load_plane<HIGH>(codes + plane_bytes(LOW), words + LOW);
    }

    /* Up to seven bits, set under the exponent of 128, make the bf16 128 + q. */
    DEVICE uint32_t small_integers(int pair) const {
        uint32_t low = words[pair * LOW / 16] >> pair * LOW % 16;
        uint32_t result = mask_and_set(low, ((1u << LOW) - 1) * 0x10001, BF16_128S);
        if constexpr (HIGH > 0) {
            int shift = pair * HIGH % 16 - LOW;
            uint32_t high = words[LOW + pair * HIGH / 16];
            high = shift >= 0 ? high >> shift : high << -shift;
            result = mask_and_set(high, (((1u << HIGH) - 1) << LOW) * 0x10001, result);
        }
        return result;
    }

    DEVICE uint32_t pair_at(int pair) const {
        if constexpr (F::CODE == PLN_CUDA_F32) {
            return pack_pair(PLN_BF16, __uint_as_float(words[2 * pair]),
                             __uint_as_float(words[2 * pair + 1]));
        } else if constexpr (F::CODE == PLN_CUDA_F16) {
            float2 values = unpack_pair(PLN_F16, words[pair]);
            return pack_pair(PLN_BF16, values.x, values.y);
        } else if constexpr (F::CODE == PLN_CUDA_BF16) {
            return words[pair];
        } else if constexpr (F::CODE == PLN_CUDA_INT8) {
            return centred_bytes(words[pair / 2] >> pair % 2 * 8);
        } else if constexpr (F::CODE == PLN_CUDA_E4M3) {
            /* The same bits in a bf16 are smaller by 2^120, subnormals included. */
            uint32_t bytes = words[pair / 2] << (1 - pair % 2) * 8;
            return bf16_fma(mask_and_set(bytes >> 4, 0x07f007f0, bytes & 0x80008000), 0x7b807b80,
                            0);
        } else {
            return small_integers(pair);
        }
    }

    /* The fragment of code + F::EXCESS for 16 columns. */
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

/* The scales and biases of a lane's two rows (x and y), for the groups of one tile. */
template <typename F>
struct Scales {
    using Pairs = float2[F::TILE_GROUPS];
    Pairs scale, bias;

    template <typename Entry, typename Decode>
    static DEVICE void read_as(const pln_cuda_weight &weight, const uint8_t *entries, int step,
                               Pairs &pairs, Decode decode) {
#pragma unroll
        for (int i = 0; i < F::TILE_GROUPS; i++) {
            int group = (step + i * F::GROUP_STEPS) >> weight.group_shift;
            pairs[i] = decode(reinterpret_cast<const Entry *>(entries)[group * 8 + fragment_row()]);
        }
    }

    static DEVICE void read(const pln_cuda_weight &weight, const uint8_t *entries,
                            const uint8_t *blocks, int step, Pairs &pairs, bool is_bias) {
        if (weight.scale_type == PLN_SCALE_BF16) {
            read_as<uint32_t>(weight, entries, step, pairs,
                              [](uint32_t x) { return unpack_pair(PLN_BF16, x); });
        } else if (weight.scale_type == PLN_SCALE_F16) {
            read_as<uint32_t>(weight, entries, step, pairs,
                              [](uint32_t x) { return unpack_pair(PLN_F16, x); });
        } else if (weight.scale_type == PLN_SCALE_TWO_LEVEL) {
            float2 block =
                unpack_pair(PLN_F16, reinterpret_cast<const uint32_t *>(blocks)[fragment_row()]);
            read_as<uint16_t>(weight, entries, step, pairs,
                              [&](uint32_t x) { return two_level_pair(x, block); });
        } else if (weight.scale_type == PLN_SCALE_F32 || is_bias) {
            read_as<float2>(weight, entries, step, pairs, [](float2 x) { return x; });
        } else if (weight.scale_type == PLN_SCALE_E4M3) {
            read_as<uint16_t>(weight, entries, step, pairs, e4m3_pair);
        } else {
            read_as<uint16_t>(weight, entries, step, pairs, [](uint32_t x) {
                return float2{decode_e8m0(x & 0xff), decode_e8m0(x >> 8)};
            });
        }
    }

    DEVICE void load(const pln_cuda_weight &weight, const uint8_t *record, int tile) {
        load_from_step(weight, record, tile * TILE_STEPS);
    }

    /* As if a tile began at that step of the record. */
    DEVICE void load_from_step(const pln_cuda_weight &weight, const uint8_t *record, int step) {
        const uint8_t *blocks = record + weight.block_offset;
        read(weight, record, blocks, step, scale, false);
#pragma unroll
        for (int i = 0; i < F::TILE_GROUPS; i++) {
            if (weight.multiplier != 1.0f)
                scale[i] = {scale[i].x * weight.multiplier, scale[i].y * weight.multiplier};
            bias[i] = {0.0f, 0.0f};
        }
        if (weight.has_bias)
            read(weight, record + weight.bias_offset, blocks + 2 * PLN_STRIP_ROWS, step, bias,
                 true);
    }
};

/* The fragments of a tile's weights themselves, rounded to bf16, as prefill multiplies them. */
template <typename F>
DEVICE void dequantise_tile(const pln_cuda_weight &weight, const uint8_t *record, int tile_index,
                            uint32_t (&a)[TILE_STEPS][4]) {
    Tile<F> tile;
    tile.load(weight, record, tile_index);
    if constexpr (F::IS_DENSE) {
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++)
            tile.fragment(weight, step, a[step]);
    } else {
        Scales<F> scales;
        scales.load(weight, record, tile_index);
        /* Counting codes from the middle keeps the bias small, and so its rounding error too. */
        float middle = weight.has_bias && F::EXCESS != 0 ? 1 << (F::BITS - 1) : weight.zero_point;
        float moved = middle - weight.zero_point;
        uint32_t centre = pack_pair(PLN_BF16, -F::EXCESS - middle, -F::EXCESS - middle);
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++) {
            float2 s = scales.scale[step / F::GROUP_STEPS], b = scales.bias[step / F::GROUP_STEPS];
            if (weight.has_bias)
                b = {fmaf(s.x, moved, b.x), fmaf(s.y, moved, b.y)};
            uint32_t scale[2] = {pack_pair(PLN_BF16, s.x, s.x), pack_pair(PLN_BF16, s.y, s.y)};
            uint32_t bias[2] = {pack_pair(PLN_BF16, b.x, b.x), pack_pair(PLN_BF16, b.y, b.y)};
            tile.fragment(weight, step, a[step]);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                uint32_t code =
                    F::EXCESS != 0 ? bf16_fma(a[step][i], BF16_ONES, centre) : a[step][i];
                a[step][i] = bf16_fma(code, scale[i % 2], bias[i % 2]);
            }
        }
    }
}
