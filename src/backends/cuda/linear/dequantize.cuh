/* Dequantising a K-block, from shared memory into the registers that the tensor cores read.
 *
 * Every fast kernel multiplies these same bf16 weights: code * scale + bias in one FMA, with the
 * scale and the bias rounded to bf16 first.
 *
 * codes.cuh gives codes that are too small by a power of two, as much as 2^-133. No scale could
 * make up for all of that, so the weights come out smaller by SHRINK, and their sums are grown
 * back. Powers of two change no digits. */
#pragma once

#include "backends/cuda/linear/codes.cuh"

/* This leaves room for scales up to 2^35, and for sums down to 2^-86. */
constexpr float SHRINK = 0x1p-40f;

/* What a scale is multiplied by, to bring a code to SHRINK times its value. */
template <typename F>
constexpr float CODE_SCALE = F::CODE == PLN_CUDA_E4M3   ? 0x1p80f
                             : F::CODE == PLN_CUDA_E2M1 ? 0x1p87f
                                                        : 0x1p93f;

template <typename F, int N>
DEVICE void grow_back(float (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N && !F::IS_DENSE; i++)
        sums[i] *= 1.0f / SHRINK;
}

/* Two int8 times their f16 factors. A byte placed under the exponent of 32768 spares the slow
 * conversion instruction, and every product here is exact. */
DEVICE float2 two_level_pair(uint32_t bytes, float2 factors) {
    constexpr float EXCESS = 32768.0f + 128.0f;
    bytes ^= 0x47008080;
    return {fmaf(__uint_as_float(__byte_perm(bytes, 0, 0x3404)), factors.x, -EXCESS * factors.x),
            fmaf(__uint_as_float(__byte_perm(bytes, 0, 0x3414)), factors.y, -EXCESS * factors.y)};
}

/* Two nibbles n, as 2n + 1 times their f16 factors. A nibble left where it lies is a subnormal. */
DEVICE float2 odd_pair(uint32_t byte, float2 factors) {
    return {fmaf(__uint_as_float(byte & 0x0f), 0x1p127f, 0x1p-23f) * (factors.x * 0x1p23f),
            fmaf(__uint_as_float(byte & 0xf0), 0x1p123f, 0x1p-23f) * (factors.y * 0x1p23f)};
}

/* Branch-free, unlike decode_e4m3: the same bits in an f16 are smaller by 2^8. */
DEVICE float2 e4m3_pair(uint32_t bytes) {
    uint32_t spread = __byte_perm(bytes, 0, 0x1404);
    float2 pair = unpack_pair(PLN_F16, mask_and_set(spread >> 1, 0x3f803f80, spread & 0x80008000));
    return {pair.x * 256.0f, pair.y * 256.0f};
}

/* Pair `index` of f32, f16 or bf16. It selects rather than branches, since with such a branch among
 * a wide tile's wgmmas, ptxas runs them one at a time. */
DEVICE float2 float_pair(pln_scale_type type, const uint32_t *words, int index) {
    int is_f32 = type == PLN_SCALE_F32;
    uint32_t first = words[index << is_f32], second = words[(index << is_f32) + is_f32];
    float2 as_f16 = unpack_pair(PLN_F16, first);
    float low = __uint_as_float(is_f32 ? first : first << 16);
    float high = __uint_as_float(is_f32 ? second : second & 0xffff0000);
    return {type == PLN_SCALE_F16 ? as_f16.x : low, type == PLN_SCALE_F16 ? as_f16.y : high};
}

/* Pair `index` of a header's scales or biases, which is that of a lane's two rows. `factors` are
 * their block's or their own. */
DEVICE float2 read_scales(pln_scale_type type, const uint8_t *entries, int index,
                          const uint8_t *factors) {
    if (type <= PLN_SCALE_BF16)
        return float_pair(type, reinterpret_cast<const uint32_t *>(entries), index);
    if (type == PLN_SCALE_ODD)
        return odd_pair(entries[index],
                        unpack_pair(PLN_F16, *reinterpret_cast<const uint32_t *>(factors)));
    uint32_t bytes = reinterpret_cast<const uint16_t *>(entries)[index];
    if (type == PLN_SCALE_TWO_LEVEL)
        return two_level_pair(bytes,
                              unpack_pair(PLN_F16, *reinterpret_cast<const uint32_t *>(factors)));
    if (type == PLN_SCALE_E8M0)
        return {decode_e8m0(bytes & 0xff), decode_e8m0(bytes >> 8)};
    float2 pair = e4m3_pair(bytes);
    if (type == PLN_SCALE_E4M3)
        return pair;
    float2 rows = *reinterpret_cast<const float2 *>(factors);
    return {pair.x * rows.x, pair.y * rows.y};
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
template <typename F, typename C = Codes<F>>
struct Dequantizer {
    static constexpr int TILE_GROUPS = (F::GROUPS + 1) / F::TILES, DECODED = (F::GROUPS + 3) / 4;
    static constexpr int SECOND_ROW_SHIFT = C::SECOND_ROW_SHIFT;
    static constexpr bool IS_FLOAT = F::CODE == PLN_CUDA_E4M3 || F::CODE == PLN_CUDA_E2M1;

    const pln_cuda_weight &weight;
    const uint8_t *kblock;
    int lane;
    Affine decoded[DECODED], affines[TILE_GROUPS];
    C codes;

    DEVICE int index_of(int group) const {
        return (group * F::GROUP_STEPS >> weight.group_shift) * 8 + lane / 4;
    }

    DEVICE Affine read_group(int group) const {
        int index = index_of(group);
        if constexpr (F::IS_MLX)
            return {reinterpret_cast<const uint32_t *>(kblock)[index],
                    reinterpret_cast<const uint32_t *>(kblock + weight.bias_offset)[index]};
        const uint8_t *factors =
            kblock + weight.block_offset + lane / 4 * 2 * pln_cuda_factor_bytes(weight.scale_type);
        float2 scale = read_scales(weight.scale_type, kblock, index, factors);
        scale = {scale.x * weight.multiplier, scale.y * weight.multiplier};
        uint32_t scales = pack_pair(PLN_BF16, scale.x, scale.y);
        if (weight.offsets != PLN_CUDA_BIASES)
            return {scales, 0};
        float2 bias = read_scales(weight.scale_type, kblock + weight.bias_offset, index,
                                  factors + 2 * PLN_PANEL_ROWS);
        if (weight.zero_point)
            bias = {fmaf(scale.x, -weight.zero_point, bias.x),
                    fmaf(scale.y, -weight.zero_point, bias.y)};
        /* The bias takes up the scale's rounding error at the middle code, which halves that error.
         */
        float middle = IS_FLOAT ? 0 : F::CODE <= PLN_CUDA_INT8 ? (1 << F::BITS) / 2 : 128;
        float2 rounded = unpack_pair(PLN_BF16, scales);
        return {scales, pack_pair(PLN_BF16, fmaf(scale.x - rounded.x, middle, bias.x),
                                  fmaf(scale.y - rounded.y, middle, bias.y))};
    }

    /* The bias is minus what the codes of the zero points would give. */
    static DEVICE uint32_t bias_for(uint32_t scale, uint32_t first_zero, uint32_t second_zero) {
        return bf16_fma(scale, 0x80008000 | first_zero | second_zero << (16 + SECOND_ROW_SHIFT), 0);
    }

    DEVICE Affine decode_group(int group) const {
        Affine affine = read_group(group);
        uint32_t scale = bf16_fma(
            affine.scale, bf16_powers(CODE_SCALE<F>, CODE_SCALE<F> / (1 << SECOND_ROW_SHIFT)), 0);
        if (F::CODE <= PLN_CUDA_INT8 && weight.offsets == PLN_CUDA_ZERO_POINTS) {
            const uint8_t *zeros = kblock + weight.bias_offset + 2 * index_of(group);
            return {scale, bias_for(scale, zeros[0], zeros[1])};
        }
        return {scale, bf16_fma(affine.bias, bf16_powers(SHRINK, SHRINK), 0)};
    }

    /* Four lanes have the same rows, so each decodes a quarter of the groups for all of them. */
    DEVICE void start(const uint8_t *data) {
        kblock = data;
        if constexpr (!F::IS_MLX) {
#pragma unroll
            for (int i = 0; i < DECODED; i++)
                decoded[i] = decode_group((4 * i + fragment_pair()) % F::GROUPS);
        }
    }

    DEVICE Affine fetch_group(int group) const {
        auto fetch = [&](uint32_t x) {
            return F::GROUPS == 1 ? x : __shfl_sync(ALL_LANES, x, group % 4, 4);
        };
        uint32_t scale = fetch(decoded[group / 4].scale);
        if (F::CODE != PLN_CUDA_CODEBOOK && weight.offsets != PLN_CUDA_ONE_ZERO_POINT)
            return {scale, fetch(decoded[group / 4].bias)};
        if (IS_FLOAT || (F::CODE == PLN_CUDA_CODEBOOK && weight.has_signs))
            return {scale, 0};
        return {scale, bias_for(scale, weight.zero_point, weight.zero_point)};
    }

    DEVICE void load_tile(int tile) {
        codes.load(weight, kblock, tile, lane);
#pragma unroll
        for (int i = 0; i < TILE_GROUPS; i++) {
            int group = tile * F::GROUPS / F::TILES + i;
            affines[i] = F::IS_MLX ? decode_group(group) : fetch_group(group);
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
