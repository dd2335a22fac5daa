/* The heads of a quantised cache, as core/cache_codes.h defines them.
 *
 * A code is stored plus half its range, so that it has no sign. As in a packed weight, a word holds
 * pairs of neighbours, one in each of its halves, from the lowest bits up. */
#pragma once

#include "backends/cuda/attention/heads.cuh"
#include "backends/cuda/device/tensor_core.cuh"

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
#pragma unroll
    for (int quads = 1; quads < QUADS; quads *= 2) {
        if (block > quads * 4 * WARP)
            butterflies(4 * quads);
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

/* Which byte of a word holds element i of a quad of 8-bit codes. */
DEVICE int byte_of(int i) {
    return i / 2 + i % 2 * 2;
}

/* Between such a word and the first quad of a word of 4-bit codes; the second lies 8 bits up. */
DEVICE uint32_t to_nibbles(uint32_t bytes) {
    return (bytes | bytes >> 4) & 0x00ff00ff;
}

DEVICE uint32_t to_bytes(uint32_t nibbles) {
    return (nibbles & 0x000f000f) | (nibbles << 4 & 0x0f000f00);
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
            word |= static_cast<uint32_t>(max(min(code, limit), -limit) + limit + 1)
                    << 8 * byte_of(i);
        }
        if (pages.bits == 4)
            word = to_nibbles(word) | to_nibbles(__shfl_down_sync(ALL_LANES, word, 1)) << 8;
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
        quad.at[i] =
            (__uint_as_float(__byte_perm(bytes, 0x4b000000, 0x7440 + byte_of(i))) - zero) * scale;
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
            word = to_bytes(word >> lane_index() % 2 * 8);
        head.quads[q] = decode_quad(word, pages.bits, *scale_of(pages, entry, position));
    }
    return head;
}

/* Eight neighbouring codes. Fetching is apart from decoding, so that many loads can be under way.
 */
template <int BITS>
struct EightCodes {
    uint32_t words[BITS / 4];

    /* Any code is a small number, so those that are unwritten, or that stand in for columns past
     * the head's end, do no harm where they are multiplied by zero. */
    DEVICE void fetch(uint64_t entry, int size, int column) {
        uint64_t address = entry + static_cast<unsigned>(min(column, size - 8)) / (8 / BITS);
        if constexpr (BITS == 8) {
            uint2 both = *reinterpret_cast<const uint2 *>(address);
            words[0] = both.x, words[1] = both.y;
        } else {
            words[0] = *reinterpret_cast<const uint32_t *>(address);
        }
    }

    /* What they decode to, rounded to bf16. */
    DEVICE uint4 times(float scale) const {
        Quad low = decode_quad(BITS == 8 ? words[0] : to_bytes(words[0]), BITS, scale);
        Quad high = decode_quad(BITS == 8 ? words[BITS / 8] : to_bytes(words[0] >> 8), BITS, scale);
        return {pack_pair(PLN_BF16, low.at[0], low.at[1]),
                pack_pair(PLN_BF16, low.at[2], low.at[3]),
                pack_pair(PLN_BF16, high.at[0], high.at[1]),
                pack_pair(PLN_BF16, high.at[2], high.at[3])};
    }
};
