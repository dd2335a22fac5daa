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

DEVICE void pack_plane(const pln_cuda_repack &args, int tile, int first_bit, int bits,
                       uint8_t *plane) {
    for (int word = 0; word < bits; word++) {
        uint32_t packed = bits == 32 ? fragment_code(args, tile, word / 2, word % 2) : 0;
        for (int slot = 0; slot < 16 / bits * 2; slot++) {
            uint32_t code = fragment_code(args, tile, word * (16 / bits) + slot / 2, slot % 2);
            packed |= (code >> first_bit & ((1u << bits) - 1)) << (slot / 2 * bits + slot % 2 * 16);
        }
        *reinterpret_cast<uint32_t *>(plane + plane_word_offset(bits, lane_index(), word)) = packed;
    }
}

/* Copies a K-block's entries of an array that has one entry for every `span` columns. */
DEVICE void pack_entries(const pln_cuda_repack &args, const void *from, int span, int bytes,
                         uint8_t *target) {
    constexpr int KBLOCK_COLUMNS = 2 * PLN_TILE_COLUMNS;
    int entries = max(KBLOCK_COLUMNS / span, 1) * PLN_PANEL_ROWS;
    for (int i = threadIdx.x; from && i < entries; i += blockDim.x) {
        int group = i / PLN_PANEL_ROWS, panel_row = i % PLN_PANEL_ROWS;
        int64_t row = int64_t{blockIdx.y} * PLN_PANEL_ROWS + panel_row;
        int64_t column = int64_t{blockIdx.x} * KBLOCK_COLUMNS + group * span;
        int64_t index = row * (args.columns / span) + column / span;
        bool exists = row < args.rows && column < args.columns;
        for (int byte = 0; byte < bytes; byte++)
            target[i * bytes + byte] =
                exists ? static_cast<const uint8_t *>(from)[index * bytes + byte] : 0;
    }
}

/* A block a K-block (x) of a panel (y), and a warp a tile. What the weight lacks is zeros. */
KERNEL repack(ARGUMENTS pln_cuda_repack args) {
    const pln_cuda_weight &weight = args.weight;
    uint8_t *kblock = reinterpret_cast<uint8_t *>(weight.address) +
                      blockIdx.y * weight.panel_bytes + int64_t{blockIdx.x} * weight.kblock_bytes;
    int tile = blockIdx.x * weight.kblock_tiles + warp_index();
    if (tile < weight.tiles) {
        uint8_t *codes = kblock + weight.header_bytes + warp_index() * plane_bytes(weight.bits);
        int low_bits = low_plane_bits(weight.bits);
        pack_plane(args, tile, 0, low_bits, codes);
        pack_plane(args, tile, low_bits, weight.bits - low_bits, codes + plane_bytes(low_bits));
    }
    if (!weight.header_bytes)
        return;
    int group = 16 << weight.group_shift, bytes = scale_bytes(weight.scale_type);
    uint8_t *blocks = kblock + weight.block_offset;
    pack_entries(args, args.from.scales, group, bytes, kblock);
    pack_entries(args, args.from.biases, group, bytes, kblock + weight.bias_offset);
    pack_entries(args, args.from.block_scales, PLN_BLOCK_COLUMNS, 2, blocks);
    pack_entries(args, args.from.block_biases, PLN_BLOCK_COLUMNS, 2, blocks + 2 * PLN_PANEL_ROWS);
}
