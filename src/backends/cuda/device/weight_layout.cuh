/* Where each code and scale of a packed weight lies, and how to decode one element.
 *
 * In a tile a lane holds 16 pairs of neighbouring columns: pair 4 * step + i is register i of the
 * tensor-core fragment for columns 16 * step onwards. A word holds pairs, one element in each half,
 * so a shift and a mask yield a register. A lane has as many words as a code has bits, stored in
 * runs of up to four. At 3, 5 and 6 bits a half-word has bits to spare, from which the last pairs
 * are pieced together.
 *
 * A fragment's rows r and r + 8 are the panel's rows 2r and 2r + 1, so that a lane's sums are
 * neighbours in the output. A header holds scales as [group][row], then biases likewise, then for
 * two-level scales the rows' f16 block scales and block biases. Zero points take the place of
 * biases, and the rows' own scales that of block scales.
 *
 * In a codebook's tile, a lane has the run that register lane % 4 of each step needs. Their indices
 * are a string of bits, lane after lane. The second indices follow, and then a word of signs for
 * each lane's own elements. */
#pragma once

#include "backends/cuda/device/common.cuh"

/* The words of a lane's first run, if it has a shorter one after that. */
__host__ __device__ constexpr int first_run_words(int bits) {
    return bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits;
}

/* Of that many words for each lane. */
__host__ __device__ constexpr int plane_bytes(int words) {
    return words * WARP * 4;
}

DEVICE int word_offset(int bits, int lane, int word) {
    int first = first_run_words(bits);
    if (word >= first)
        return plane_bytes(first) + (lane * (bits - first) + word - first) * 4;
    return word / 4 * 512 + (lane * min(first, 4) + word % 4) * 4;
}

/* Where a pair's codes have their bits from `bit` on: that many, in each half of a word. */
struct Piece {
    int word, shift, width;
};

DEVICE Piece piece_of(int bits, int pair, int bit) {
    int whole = 16 / bits, spare = 16 % bits;
    if (pair < whole * bits || !spare)
        return {pair / whole, pair % whole * bits + bit, bits - bit};
    int at = (pair - whole * bits) * bits + bit;
    return {at / spare, 16 - spare + at % spare, min(spare - at % spare, bits - bit)};
}

/* In each half of a word, 4-bit floats have their bits where few shifts make a bf16 of them. */
DEVICE int e2m1_sign_bit(int pair) {
    return 0xdecf >> 4 * pair & 15;
}

DEVICE int e2m1_magnitude_bit(int pair) {
    return 0x0936 >> 4 * pair & 15;
}

/* Where a word of 4-bit codes has bit `bit` of one. A table's pairs are bytes, as looking up wants.
 */
DEVICE int nibble_bit(pln_cuda_code code, int pair, int half, int bit) {
    if (code == PLN_CUDA_TABLE)
        return 8 * pair + 4 * half + bit;
    return 16 * half + (bit == 3 ? e2m1_sign_bit(pair) : e2m1_magnitude_bit(pair) + bit);
}

DEVICE bool has_own_bit_order(pln_cuda_code code) {
    return code == PLN_CUDA_TABLE || code == PLN_CUDA_E2M1;
}

/* A shift by pair / 2 brings the signs of two pairs to the top of a byte each. */
DEVICE int sign_bit(int pair, int half) {
    return (pair % 2 * 2 + half) * 8 + 7 - pair / 2;
}

DEVICE int index_string_bytes(const pln_cuda_weight &weight) {
    return WARP * 4 * weight.index_bits / 8;
}

/* A lane's four first or second indices, from the lowest bit. They never span more than two words.
 */
DEVICE uint64_t lane_indices(const pln_cuda_weight &weight, const uint8_t *tile, int which,
                             int lane) {
    auto words = reinterpret_cast<const uint32_t *>(tile + which * index_string_bytes(weight));
    uint32_t first = lane * 4 * weight.index_bits, last = first + 4 * weight.index_bits - 1;
    if (weight.index_bits == 8)
        return words[lane];
    return (uint64_t{words[last / 32]} << 32 | words[first / 32]) >> first % 32;
}

DEVICE uint32_t lane_signs(const pln_cuda_weight &weight, const uint8_t *tile, int lane) {
    return reinterpret_cast<const uint32_t *>(tile +
                                              weight.indices * index_string_bytes(weight))[lane];
}

DEVICE float decode_e8m0(uint32_t byte) {
    return __uint_as_float(byte == 255 ? 0x7fc00000u : max(byte << 23, 0x00400000u));
}

DEVICE float decode_e4m3(uint32_t byte) {
    uint32_t half = (byte & 0x7f) == 0x7f ? 0x7e00 : (byte & 0x80) << 8 | (byte & 0x7f) << 7;
    return unpack_pair(PLN_F16, half).x * 256.0f;
}

/* Entry `index` of a header's scales or biases; `block` is its row's factor, if there is one. */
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
    case PLN_SCALE_E4M3_BY_ROW:
        return decode_e4m3(entries[index]) * *reinterpret_cast<const float *>(block);
    default:
        return unpack_pair(PLN_F16, *reinterpret_cast<const uint16_t *>(block)).x *
               (type == PLN_SCALE_ODD ? (entries[index / 2] >> index % 2 * 4 & 15) * 2 + 1
                                      : static_cast<int8_t>(entries[index]));
    }
}

DEVICE uint32_t lane_word(const uint8_t *tile, int bits, int lane, int word) {
    return *reinterpret_cast<const uint32_t *>(tile + word_offset(bits, lane, word));
}

DEVICE uint32_t read_code(const uint8_t *tile, int bits, int lane, int pair, int half) {
    if (bits == 32)
        return lane_word(tile, bits, lane, 2 * pair + half);
    if (16 % bits == 0)
        return lane_word(tile, bits, lane, pair * bits / 16) >> (pair * bits % 16 + 16 * half) &
               ((1u << bits) - 1);
    uint32_t q = 0;
#pragma unroll 1
    for (int bit = 0; bit < bits;) {
        Piece piece = piece_of(bits, pair, bit);
        uint32_t word = lane_word(tile, bits, lane, piece.word) >> (piece.shift + 16 * half);
        q |= (word & ((1u << piece.width) - 1)) << bit;
        bit += piece.width;
    }
    return q;
}

DEVICE int table_byte(const pln_cuda_weight &weight, uint32_t q) {
    return weight.table[q / 4] >> q % 4 * 8 & 0xff;
}

DEVICE float codebook_code(const pln_cuda_weight &weight, const uint8_t *tile, int lane, int pair,
                           int half) {
    int column = lane % 4 * 2 + half, which = weight.indices == 2 ? column / 4 : 0;
    uint32_t index =
        lane_indices(weight, tile, which, lane / 4 * 4 + pair % 4) >> pair / 4 * weight.index_bits;
    index &= (1u << weight.index_bits) - 1;
    uint32_t entry = reinterpret_cast<const uint32_t *>(weight.codebook)[index % PLN_MOST_ENTRIES];
    uint32_t digit = (entry >> 4 * (column - 4 * which) & 7) | (index >> PLN_SHIFT_BIT) * 4;
    int code = table_byte(weight, digit) - weight.zero_point;
    return weight.has_signs && lane_signs(weight, tile, lane) >> sign_bit(pair, half) & 1 ? -code
                                                                                          : code;
}

DEVICE float table_code(const pln_cuda_weight &weight, const uint8_t *tile, int lane, int pair,
                        int half) {
    uint32_t q = 0, word = lane_word(tile, 4, lane, pair / 4);
    for (int bit = 0; bit < 4; bit++)
        q |= (word >> nibble_bit(weight.code, pair % 4, half, bit) & 1) << bit;
    return static_cast<int8_t>(table_byte(weight, q) - weight.zero_point);
}

/* Element `half` of a lane's pair, before its scale. */
DEVICE float decode_code(const pln_cuda_weight &weight, const uint8_t *tile, int lane, int pair,
                         int half) {
    if (weight.code == PLN_CUDA_CODEBOOK)
        return codebook_code(weight, tile, lane, pair, half);
    if (has_own_bit_order(weight.code))
        return table_code(weight, tile, lane, pair, half);
    uint32_t q = read_code(tile, weight.bits, lane, pair, half);
    switch (weight.code) {
    case PLN_CUDA_F32:
        return __uint_as_float(q);
    case PLN_CUDA_F16:
        return unpack_pair(PLN_F16, q).x;
    case PLN_CUDA_BF16:
        return unpack_pair(PLN_BF16, q).x;
    case PLN_CUDA_E4M3:
        return decode_e4m3(q);
    default:
        return static_cast<int>(q) - weight.zero_point;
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

    const uint8_t *codes =
        kblock + weight.header_bytes + kblock_tile * pln_cuda_tile_bytes(&weight);
    int lane = panel_row / 2 * 4 + within % 8 / 2, pair = within / 8 * 2 + panel_row % 2;
    float code = decode_code(weight, codes, lane, pair, within % 2);
    if (!weight.header_bytes)
        return code;

    int group = (kblock_tile * PLN_TILE_COLUMNS + within) / 16 >> weight.group_shift;
    int index = group * PLN_PANEL_ROWS + panel_row;
    const uint8_t *block =
        kblock + weight.block_offset + panel_row * pln_cuda_factor_bytes(weight.scale_type);
    float scale = decode_scale(weight.scale_type, kblock, index, block) * weight.multiplier;
    float bias = 0.0f;
    if (weight.offsets == PLN_CUDA_ZERO_POINTS)
        bias = -scale * kblock[weight.bias_offset + index];
    else if (weight.offsets == PLN_CUDA_BIASES)
        bias = decode_scale(weight.scale_type, kblock + weight.bias_offset, index,
                            block + 2 * PLN_PANEL_ROWS);
    return fmaf(scale, code, bias);
}
