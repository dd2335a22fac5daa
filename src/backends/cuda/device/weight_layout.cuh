/* Where each code and scale of a packed weight lies, and how to decode one element.
 *
 * In a tile a lane holds 16 pairs of neighbouring columns: pair 4 * step + i is register i of the
 * tensor-core fragment for columns 16 * step onwards. A word holds pairs, one element in each half,
 * so a shift and a mask yield a register. Codes of 3, 5 and 6 bits are split into a low and a high
 * plane. A plane of W bits takes W words a lane, stored in runs of up to four for each lane.
 *
 * A fragment's rows r and r + 8 are the panel's rows 2r and 2r + 1, so that a lane's sums are
 * neighbours in the output. A header holds scales as [group][row], then biases likewise, then for
 * two-level scales the rows' f16 block scales and block biases. */
#pragma once

#include "backends/cuda/device/common.cuh"

__host__ __device__ constexpr int low_plane_bits(int bits) {
    return bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits;
}

__host__ __device__ constexpr int plane_bytes(int bits) {
    return bits * WARP * 4;
}

DEVICE int plane_word_offset(int bits, int lane, int word) {
    return word / 4 * 512 + (lane * min(bits, 4) + word % 4) * 4;
}

DEVICE int scale_bytes(pln_scale_type type) {
    return type == PLN_SCALE_F32 ? 4 : type == PLN_SCALE_F16 || type == PLN_SCALE_BF16 ? 2 : 1;
}

DEVICE float decode_e8m0(uint32_t byte) {
    return __uint_as_float(byte == 255 ? 0x7fc00000u : max(byte << 23, 0x00400000u));
}

DEVICE float decode_e4m3(uint32_t byte) {
    uint32_t half = (byte & 0x7f) == 0x7f ? 0x7e00 : (byte & 0x80) << 8 | (byte & 0x7f) << 7;
    return unpack_pair(PLN_F16, half).x * 256.0f;
}

/* Entry `index` of a header's scales or biases; `block` is the matching two-level factor. */
DEVICE float decode_scale(pln_scale_type type, const uint8_t *entries, int index,
                          const uint8_t *block) {
    switch (type) {
    case PLN_SCALE_F32:
        return reinterpret_cast<const float *>(entries)[index];
    case PLN_SCALE_F16:
        return unpack_pair(PLN_F16, reinterpret_cast<const uint16_t *>(entries)[index]).x;
    case PLN_SCALE_BF16:
        return unpack_pair(PLN_BF16, reinterpret_cast<const uint16_t *>(entries)[index]).x;
    case PLN_SCALE_E8M0:
        return decode_e8m0(entries[index]);
    case PLN_SCALE_E4M3:
        return decode_e4m3(entries[index]);
    default:
        return unpack_pair(PLN_F16, *reinterpret_cast<const uint16_t *>(block)).x *
               static_cast<int8_t>(entries[index]);
    }
}

DEVICE uint32_t read_plane(const uint8_t *plane, int bits, int lane, int pair, int half) {
    int word = bits == 32 ? 2 * pair + half : pair * bits / 16;
    uint32_t value =
        *reinterpret_cast<const uint32_t *>(plane + plane_word_offset(bits, lane, word));
    return bits == 32 ? value : value >> (pair * bits % 16 + 16 * half) & ((1u << bits) - 1);
}

DEVICE float decode_code(const pln_cuda_weight &weight, uint32_t q) {
    switch (weight.code) {
    case PLN_CUDA_F32:
        return __uint_as_float(q);
    case PLN_CUDA_F16:
        return unpack_pair(PLN_F16, q).x;
    case PLN_CUDA_BF16:
        return unpack_pair(PLN_BF16, q).x;
    case PLN_CUDA_E4M3:
        return decode_e4m3(q);
    case PLN_CUDA_TABLE: {
        uint32_t low = weight.table_low[q / 4] >> q % 4 * 8 & 0xff;
        uint32_t high = weight.table_high[q / 4] >> q % 4 * 8 & 0xff;
        return unpack_pair(PLN_BF16, high << 8 | low).x;
    }
    default:
        return static_cast<float>(q) - weight.zero_point;
    }
}

/* One element of any packed weight, exactly. Slow: the tensor-core kernels decode whole tiles. */
DEVICE float weight_element(const pln_cuda_weight &weight, int64_t row, int64_t column) {
    int tile = column / PLN_TILE_COLUMNS, within = column % PLN_TILE_COLUMNS;
    int kblock_index = weight.kblock_tiles == 2 ? tile / 2 : tile;
    int kblock_tile = tile - kblock_index * weight.kblock_tiles;
    int panel_row = row % PLN_PANEL_ROWS;
    const uint8_t *kblock = reinterpret_cast<const uint8_t *>(weight.address) +
                            row / PLN_PANEL_ROWS * weight.panel_bytes +
                            int64_t{kblock_index} * weight.kblock_bytes;

    const uint8_t *codes = kblock + weight.header_bytes + kblock_tile * plane_bytes(weight.bits);
    int lane = panel_row / 2 * 4 + within % 8 / 2, pair = within / 8 * 2 + panel_row % 2;
    int low_bits = low_plane_bits(weight.bits), high_bits = weight.bits - low_bits;
    uint32_t q = read_plane(codes, low_bits, lane, pair, within % 2);
    if (high_bits)
        q |= read_plane(codes + plane_bytes(low_bits), high_bits, lane, pair, within % 2)
             << low_bits;
    float code = decode_code(weight, q);
    if (!weight.header_bytes)
        return code;

    int group = (kblock_tile * PLN_TILE_COLUMNS + within) / 16 >> weight.group_shift;
    int index = group * PLN_PANEL_ROWS + panel_row;
    const uint8_t *block = kblock + weight.block_offset + 2 * panel_row;
    float scale = decode_scale(weight.scale_type, kblock, index, block) * weight.multiplier;
    float bias = 0.0f;
    if (weight.has_bias)
        bias = decode_scale(weight.scale_type, kblock + weight.bias_offset, index,
                            block + 2 * PLN_PANEL_ROWS);
    return fmaf(scale, code, bias);
}
