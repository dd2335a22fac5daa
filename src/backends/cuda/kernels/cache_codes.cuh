/* The heads of a quantised cache, as core/cache_codes.h defines them.
 *
 * A code is stored plus half its range, so that it has no sign. At 4 bits a word holds eight: the
 * first four in the low halves of its bytes, and the next four in the high halves. */
#pragma once

#include "heads.cuh"

/* The rotation, by a warp. The columns past `size` must be zeros, and stay so. */
template <int QUADS>
DEVICE void turn_for_codes(int size, Head<QUADS> &head) {
    int block = size & -size;
    auto at = [&](int i) -> float & { return head.quads[i / 4].at[i % 4]; };
    auto butterflies = [&](int distance) {
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++) {
            if (i & distance)
                continue;
            float low = at(i), high = at(i + distance);
            at(i) = low + high, at(i + distance) = low - high;
        }
    };
    butterflies(1), butterflies(2);
#pragma unroll 1
    for (int lanes = 1; lanes < min(block / 4, WARP); lanes *= 2) {
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++)
            at(i) =
                __shfl_xor_sync(ALL_LANES, at(i), lanes) + (lane_index() & lanes ? -at(i) : at(i));
    }
    if constexpr (QUADS == 2) {
        if (block == 8 * WARP)
            butterflies(4);
    }
    float factor = 1.0f / sqrtf(block);
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++)
        at(i) *= factor;
}

/* The scale of the head at `entry`, which is that of a key or value at this position. */
DEVICE float *scale_of(const pln_cuda_pages &pages, uint64_t entry, int position) {
    int row = position & (PLN_CODE_ROWS - 1);
    return reinterpret_cast<float *>(entry + (PLN_CODE_ROWS - row) * code_bytes(pages)) + row;
}

/* Rotates, quantises and stores a head, by a warp. */
template <int QUADS>
DEVICE void store_codes(const pln_cuda_pages &pages, uint64_t entry, int position,
                        Head<QUADS> head) {
    turn_for_codes(pages.head_size, head);
    /* As integers, magnitudes keep their order, and those that are not finite come last. */
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++)
        largest = max(largest, __float_as_uint(fabsf(head.quads[i / 4].at[i % 4])));
    float peak = __uint_as_float(__reduce_max_sync(ALL_LANES, largest));
    int limit = (1 << (pages.bits - 1)) - 1;
    float scale = isfinite(peak) ? peak / limit : NAN;
    if (lane_index() == 0)
        *scale_of(pages, entry, position) = scale;
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        uint32_t word = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int code = scale > 0.0f ? __float2int_rn(head.quads[q].at[i] / scale) : 0;
            word |= static_cast<uint32_t>(max(min(code, limit), -limit) + limit + 1) << 8 * i;
        }
        if (pages.bits == 4)
            word |= __shfl_down_sync(ALL_LANES, word, 1) << 4;
        if (head_column(q) < pages.head_size && head_column(q) * pages.bits % 32 == 0)
            reinterpret_cast<uint32_t *>(entry)[head_column(q) * pages.bits / 32] = word;
    }
}

/* Four codes, a byte each. One placed under the exponent of 2^23 needs no conversion. */
DEVICE Quad decode_quad(uint32_t bytes, int bits, float scale) {
    float zero = bits == 8 ? 0x1p23f + 128 : 0x1p23f + 8;
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; i++)
        quad.at[i] = (__uint_as_float(__byte_perm(bytes, 0x4b000000, 0x7440 + i)) - zero) * scale;
    return quad;
}

/* A head as it decodes, still rotated. */
template <int QUADS>
DEVICE Head<QUADS> load_codes(const pln_cuda_pages &pages, uint64_t entry, int position) {
    Head<QUADS> head = {};
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        if (head_column(q) >= pages.head_size)
            continue;
        uint32_t word = reinterpret_cast<const uint32_t *>(entry)[head_column(q) * pages.bits / 32];
        if (pages.bits == 4)
            word = word >> lane_index() % 2 * 4 & 0x0f0f0f0f;
        head.quads[q] = decode_quad(word, pages.bits, *scale_of(pages, entry, position));
    }
    return head;
}

/* Eight neighbouring codes. Fetching is apart from decoding, so that many loads can be under way.
 */
struct EightCodes {
    uint2 words;
    float scale;

    /* What is not wanted is not read, and decodes to zeros. Columns past the head's end decode to
     * numbers that are finite if the head's are. */
    DEVICE void fetch(const pln_cuda_pages &pages, uint64_t entry, int position, int column,
                      bool is_wanted) {
        words = {}, scale = is_wanted ? *scale_of(pages, entry, position) : 0.0f;
        if (is_wanted && column < pages.head_size && pages.bits == 8)
            words = *reinterpret_cast<const uint2 *>(entry + column);
        if (is_wanted && column < pages.head_size && pages.bits == 4)
            words.x = *reinterpret_cast<const uint32_t *>(entry + column / 2);
    }

    DEVICE uint4 as_bf16(int bits) const {
        uint2 bytes = bits == 8 ? words : uint2{words.x & 0x0f0f0f0f, words.x >> 4 & 0x0f0f0f0f};
        Quad low = decode_quad(bytes.x, bits, scale), high = decode_quad(bytes.y, bits, scale);
        return {pack_pair(PLN_BF16, low.at[0], low.at[1]),
                pack_pair(PLN_BF16, low.at[2], low.at[3]),
                pack_pair(PLN_BF16, high.at[0], high.at[1]),
                pack_pair(PLN_BF16, high.at[2], high.at[3])};
    }
};
