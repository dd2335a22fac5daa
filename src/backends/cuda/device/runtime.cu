/* Kernels that serve the back end itself: small transfers, timing, and packing weights. */
#include "backends/cuda/device/runtime_arguments.h"
#include "backends/cuda/device/weight_layout.cuh"

/* Between two decode steps, a kernel costs less than a turn of the copy engine. */
KERNEL write_small(ARGUMENTS pln_cuda_small_write args) {
    for (size_t i = threadIdx.x; i < args.size; i += blockDim.x)
        args.target[i] = args.data[i];
}

KERNEL copy_small(ARGUMENTS pln_cuda_transfer args) {
    for (size_t i = threadIdx.x; i < args.size; i += blockDim.x)
        reinterpret_cast<uint8_t *>(args.target)[i] = reinterpret_cast<uint8_t *>(args.source)[i];
}

/* Stores the time, in nanoseconds, at which the kernel before it ended. */
KERNEL stamp_time(ARGUMENTS pln_cuda_transfer args) {
    begin_kernel();
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    *reinterpret_cast<uint64_t *>(args.target) = now;
}

/* Reads 16 bytes four times a thread. The store keeps the loads alive, and all but never runs. */
KERNEL stream_read(ARGUMENTS pln_cuda_transfer args) {
    const uint4 *source = reinterpret_cast<const uint4 *>(args.source);
    uint32_t mix = 0;
#pragma unroll
    for (size_t i = 0; i < 4; i++) {
        uint4 words = source[(blockIdx.x * size_t{4} + i) * blockDim.x + threadIdx.x];
        mix ^= words.x ^ words.y ^ words.z ^ words.w;
    }
    if (mix == 0x9e3779b9)
        *reinterpret_cast<uint32_t *>(args.target) = mix;
}

DEVICE uint32_t source_code(const pln_cuda_repack &args, int64_t row, int64_t column) {
    if (row >= args.rows || column >= args.columns)
        return 0;
    int bits = args.weight.bits;
    int64_t index = row * args.columns + column;
    if (bits == 32)
        return static_cast<const uint32_t *>(args.from.codes)[index];
    if (bits == 16)
        return static_cast<const uint16_t *>(args.from.codes)[index];
    const uint8_t *bytes = static_cast<const uint8_t *>(args.from.codes) + index * bits / 8;
    int shift = index * bits % 8;
    uint32_t window = bytes[0] | (shift + bits > 8 ? bytes[1] << 8 : 0);
    return window >> shift & ((1u << bits) - 1);
}

DEVICE uint32_t fragment_code(const pln_cuda_repack &args, int tile, int pair, int half) {
    int64_t row = int64_t{blockIdx.y} * PLN_PANEL_ROWS + lane_index() / 4 * 2 + pair % 2;
    int64_t column = int64_t{tile} * PLN_TILE_COLUMNS + pair / 2 * 8 + lane_index() % 4 * 2 + half;
    return source_code(args, row, column);
}

/* A code's bits, in the words of its lane. */
DEVICE void place_code(const pln_cuda_weight &weight, uint32_t code, int pair, int half,
                       uint32_t *words) {
    if (weight.bits == 32) {
        words[2 * pair + half] = code;
    } else if (has_own_bit_order(weight.code)) {
        for (int bit = 0; bit < 4; bit++)
            words[pair / 4] |= (code >> bit & 1) << nibble_bit(weight.code, pair % 4, half, bit);
    } else {
        for (int bit = 0; bit < weight.bits;) {
            Piece piece = piece_of(weight.bits, pair, bit);
            words[piece.word] |= (code >> bit & ((1u << piece.width) - 1))
                                 << (piece.shift + 16 * half);
            bit += piece.width;
        }
    }
}

DEVICE void pack_codes(const pln_cuda_repack &args, int tile, uint8_t *codes) {
    uint32_t words[32] = {};
    for (int i = 0; i < 32; i++)
        place_code(args.weight, fragment_code(args, tile, i / 2, i % 2), i / 2, i % 2, words);
    for (int i = 0; i < args.weight.bits; i++)
        *reinterpret_cast<uint32_t *>(codes + word_offset(args.weight.bits, lane_index(), i)) =
            words[i];
}

/* The public word of the run that holds a lane's pair. */
DEVICE uint32_t source_run(const pln_cuda_repack &args, int tile, int lane, int pair) {
    int64_t row = int64_t{blockIdx.y} * PLN_PANEL_ROWS + lane / 4 * 2 + pair % 2;
    int64_t run =
        (row * args.columns + int64_t{tile} * PLN_TILE_COLUMNS) / PLN_RUN_COLUMNS + pair / 2;
    return row < args.rows ? static_cast<const uint32_t *>(args.from.codes)[run] : 0;
}

DEVICE void pack_runs(const pln_cuda_repack &args, int tile, uint32_t *words) {
    int bits = args.weight.index_bits, string_words = index_string_bytes(args.weight) / 4;
    for (int word = lane_index(); word < args.weight.indices * string_words; word += WARP) {
        uint32_t packed = 0;
        for (int i = 0; i < 32; i++) {
            int bit = word % string_words * 32 + i, lane = bit / bits / 4, step = bit / bits % 4;
            uint32_t run = source_run(args, tile, lane, 4 * step + lane % 4);
            packed |= (run >> (word / string_words * PLN_INDEX_FIELD_BITS + bit % bits) & 1) << i;
        }
        words[word] = packed;
    }
    if (!args.weight.has_signs)
        return;
    uint32_t signs = 0;
    for (int i = 0; i < 32; i++) {
        int bit = PLN_SIGNS_SHIFT + lane_index() % 4 * 2 + i % 2;
        signs |= (source_run(args, tile, lane_index(), i / 2) >> bit & 1) << sign_bit(i / 2, i % 2);
    }
    words[args.weight.indices * string_words + lane_index()] = signs;
}

/* Byte `byte` of a K-block's entry `i`, in an array that has an entry for every `span` columns. */
DEVICE uint8_t source_byte(const pln_cuda_repack &args, const void *from, int64_t span, int bytes,
                           int i, int byte) {
    int64_t row = int64_t{blockIdx.y} * PLN_PANEL_ROWS + i % PLN_PANEL_ROWS;
    int64_t column = int64_t{blockIdx.x} * 2 * PLN_TILE_COLUMNS + i / PLN_PANEL_ROWS * span;
    int64_t index = row * (args.columns / span) + column / span;
    bool exists = row < args.rows && column < args.columns;
    return exists ? static_cast<const uint8_t *>(from)[index * bytes + byte] : 0;
}

DEVICE void pack_entries(const pln_cuda_repack &args, const void *from, int64_t span, int groups,
                         int bits, uint8_t *target) {
    for (int i = threadIdx.x; from && i < groups * PLN_PANEL_ROWS * bits / 8; i += blockDim.x) {
        int bytes = bits / 8;
        target[i] = bits == 4 ? source_byte(args, from, span, 1, 2 * i, 0) % 16 |
                                    source_byte(args, from, span, 1, 2 * i + 1, 0) << 4
                              : source_byte(args, from, span, bytes, i / bytes, i % bytes);
    }
}

/* A block a K-block (x) of a panel (y), and a warp a tile. What the weight lacks is zeros. */
KERNEL repack(ARGUMENTS pln_cuda_repack args) {
    const pln_cuda_weight &weight = args.weight;
    uint8_t *kblock = reinterpret_cast<uint8_t *>(weight.address) +
                      blockIdx.y * weight.panel_bytes + int64_t{blockIdx.x} * weight.kblock_bytes;
    int tile = blockIdx.x * weight.kblock_tiles + warp_index();
    uint8_t *codes = kblock + weight.header_bytes + warp_index() * pln_cuda_tile_bytes(&weight);
    if (weight.code == PLN_CUDA_CODEBOOK)
        pack_runs(args, tile, reinterpret_cast<uint32_t *>(codes));
    else if (tile < weight.tiles)
        pack_codes(args, tile, codes);
    if (!weight.header_bytes)
        return;
    int group = 16 << weight.group_shift, groups = 2 * PLN_TILE_COLUMNS / group;
    int bits = pln_cuda_scale_bits(weight.scale_type);
    uint8_t *biases = kblock + weight.bias_offset, *blocks = kblock + weight.block_offset;
    pack_entries(args, args.from.scales, group, groups, bits, kblock);
    pack_entries(args, args.from.biases, group, groups, bits, biases);
    pack_entries(args, args.from.zero_points, group, groups, 8, biases);
    pack_entries(args, args.from.block_scales, PLN_BLOCK_COLUMNS, 1, 16, blocks);
    pack_entries(args, args.from.block_biases, PLN_BLOCK_COLUMNS, 1, 16,
                 blocks + 2 * PLN_PANEL_ROWS);
    pack_entries(args, args.from.row_scales, args.columns, 1, 32, blocks);
}
