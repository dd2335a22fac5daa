/* Wide attention's ring in shared memory. A slot holds a page's keys, or its values, or if those
 * are latent both, since they are scored together. Each is atoms of 64 columns, as swizzled_offset
 * lays them out. All of a block's threads copy. */
#pragma once

#include "backends/cuda/attention/page_tile.cuh"
#include "backends/cuda/attention/sight.cuh"
#include "backends/cuda/attention/wide_attention_arguments.h"

using Arguments = pln_cuda_wide_attention;
constexpr int ATOM_BYTES = KEYS * 128;

DEVICE int block_queries() {
    return blockDim.x / WARPGROUP * PLN_WIDE_QUERIES;
}

/* With CODES the cache is quantised. */
template <bool CODES>
struct WidePages {
    static constexpr int PAGES_AHEAD = 2; /* brought into L2 */

    const Arguments &wide;
    const pln_cuda_heads &args;
    uint32_t ring;
    const int32_t *table;
    KeyRange range;
    uint64_t lane_keys; /* lane i has those of page i, counting from a multiple of 32 */
    int loads = 0, filling = 0, taken = 0;

    DEVICE WidePages(const Arguments &arguments, uint32_t memory, const int32_t *pages,
                     KeyRange keys)
        : wide(arguments), args(arguments.all.heads), ring(memory), table(pages), range(keys) {
        find_pages(0);
        if (lane_index() < PAGES_AHEAD)
            prefetch();
    }

    DEVICE int key_head() const {
        return blockIdx.x % args.pages.heads;
    }

    DEVICE int page_count() const {
        return range.last / KEYS - range.first / KEYS + 1;
    }

    DEVICE int page_start(int page) const {
        return (range.first / KEYS + page) * KEYS;
    }

    DEVICE void find_pages(int first) {
        int page = first + lane_index();
        if (page >= page_count())
            lane_keys = 0;
        else if (wide.all.is_cached)
            lane_keys = find_key(args, table, page_start(page), key_head());
        else
            lane_keys = args.k.source.address + int64_t{page_start(page)} * wide.all.key_pitch +
                        key_head() * args.head_size * 2;
    }

    DEVICE uint64_t values_of(uint64_t keys) const {
        return wide.all.is_cached ? find_value(args.pages, keys, 0, key_head())
                                  : keys + wide.all.value_distance;
    }

    /* The lane's page. */
    DEVICE void prefetch() const {
        if (!lane_keys || !wide.all.is_cached || warp_index() != 0)
            return;
        prefetch_bytes(lane_keys, slot_offset(args.pages, KEYS));
        prefetch_bytes(values_of(lane_keys), slot_offset(as_values(args.pages), KEYS));
    }

    template <int BITS>
    DEVICE void decode_row(uint32_t target, const pln_cuda_pages &pages, uint64_t entry, int row,
                           int atoms) const {
        float scale = entry ? *scale_of(pages, entry, row) : 0.0f;
#pragma unroll 4
        for (int atom = 0; atom < atoms; atom++) {
            int column = 64 * atom + threadIdx.x % 8 * 8;
            EightCodes<BITS> codes = {};
            if (entry)
                codes.fetch(entry, pages.head_size, column);
            store_shared(target + atom * ATOM_BYTES,
                         codes.times(column < pages.head_size ? scale : 0.0f));
        }
    }

    /* Positions outside the range may be unwritten, and become zeros, as do all after a fault. */
    DEVICE void copy(uint32_t tile, uint64_t keys, int page, bool of_values) const {
        pln_cuda_pages pages = of_values ? as_values(args.pages) : args.pages;
        int size = of_values ? args.value_size : args.head_size, chunk = threadIdx.x % 8;
        int atoms = of_values ? wide.value_atoms : wide.key_atoms;
        uint64_t entries = of_values ? values_of(keys) : keys;
#pragma unroll 1
        for (int row = threadIdx.x / 8; row < KEYS; row += blockDim.x / 8) {
            bool is_needed = keys && range.has(page_start(page) + row);
            uint32_t target = tile + swizzled_offset(KEYS, row, chunk);
            if constexpr (CODES) {
                uint64_t entry = is_needed ? entries + slot_offset(pages, row) : 0;
                pages.bits == 8 ? decode_row<8>(target, pages, entry, row, atoms)
                                : decode_row<4>(target, pages, entry, row, atoms);
            } else {
                uint64_t source = entries +
                                  row * (wide.all.is_cached ? 2 * size : wide.all.key_pitch) +
                                  16 * chunk;
#pragma unroll 4
                for (int atom = 0; atom < atoms; atom++)
                    start_copy(target + atom * ATOM_BYTES, source + 128 * atom,
                               is_needed && 64 * atom + 8 * chunk < size);
            }
        }
    }

    DEVICE void start_load() {
        int page = wide.all.is_latent ? loads : loads / 2;
        bool has_keys = wide.all.is_latent || loads % 2 == 0;
        if (page < page_count()) {
            if (has_keys && page % WARP == 0 && page)
                find_pages(page);
            if (has_keys && lane_index() == page % WARP + PAGES_AHEAD)
                prefetch();
            uint64_t keys = __shfl_sync(ALL_LANES, lane_keys, page % WARP);
            uint32_t slot = ring + filling * wide.slot_bytes;
#pragma unroll 1
            for (int part = !has_keys; part <= (wide.all.is_latent || !has_keys); part++) {
                copy(slot, keys, page, part);
                slot += wide.key_atoms * ATOM_BYTES;
            }
        }
        end_copy_group();
        loads++, filling = filling + 1 == wide.slots ? 0 : filling + 1;
    }

    /* The barrier is for those who still read an earlier range. */
    DEVICE void start() {
        __syncthreads();
#pragma unroll 1
        while (loads < wide.slots - 1)
            start_load();
    }

    /* Gives up the slot taken before, and waits for the next. */
    DEVICE uint32_t take() {
        if (wide.slots == 1) {
            __syncthreads();
            start_load();
        }
        wide.slots == PLN_WIDE_MOST_SLOTS ? wait_for_copies<1>() : wait_for_copies<0>();
        __syncthreads();
        if (wide.slots > 1)
            start_load();
        uint32_t slot = ring + taken * wide.slot_bytes;
        taken = taken + 1 == wide.slots ? 0 : taken + 1;
        return slot;
    }

    /* This is a barrier either way. */
    DEVICE uint32_t take_values(uint32_t keys) {
        if (!wide.all.is_latent)
            return take();
        __syncthreads();
        return keys + wide.key_atoms * ATOM_BYTES;
    }
};
