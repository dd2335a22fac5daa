/* Bringing one head's keys or values of a page into shared memory, as 16-bit elements laid out by
 * swizzled_offset. */
#pragma once

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/attention/cache_codes.cuh"

constexpr int KEYS = PLN_PAGE_TOKENS;

/* Positions, both included. */
struct KeyRange {
    int first, last;

    DEVICE bool has(int position) const {
        return static_cast<unsigned>(position - first) < static_cast<unsigned>(last - first + 1);
    }
};

/* start_copy for data that is read once, which L2 then gives up before anything else. */
DEVICE void start_read_once_copy(uint32_t target, uint64_t source) {
    asm volatile("{\n"
                 ".reg .b64 policy;\n"
                 "createpolicy.fractional.L2::evict_first.b64 policy;\n"
                 "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, policy;\n"
                 "}" ::"r"(target),
                 "l"(source)
                 : "memory");
}

/* By THREADS threads, of which this is number `thread`. With CODES the cache is quantised. */
template <int SIZE, bool CODES, int THREADS, bool IS_READ_ONCE = false>
struct PageCopier {
    static constexpr int CHUNKS = PLN_WHOLE_ATOMS(SIZE) / 8, ROWS_AT_ONCE = THREADS / CHUNKS;
    static constexpr int TURNS = KEYS / ROWS_AT_ONCE, BYTES = KEYS * CHUNKS * 16;

    const pln_cuda_heads &args;
    int key_pitch;
    unsigned thread;

    DEVICE int chunk() const {
        return thread % CHUNKS;
    }

    DEVICE int row(int turn) const {
        return thread / CHUNKS + turn * ROWS_AT_ONCE;
    }

    DEVICE int offset(int turn) const {
        int rows = turn * ROWS_AT_ONCE; /* each eight rows are swizzled alike */
        return swizzled_offset(KEYS, row(0) + rows % 8, chunk()) + rows / 8 * 8 * 128;
    }

    template <int BITS>
    DEVICE void decode(uint32_t tile, uint64_t entries, KeyRange needed) const {
        EightCodes<BITS> codes[TURNS] = {};
        float scales[TURNS] = {};
#pragma unroll
        for (int i = 0; i < TURNS; i++) {
            uint64_t entry = entries + slot_offset(args.pages, row(i));
            if (needed.has(row(i))) {
                codes[i].fetch(entry, args.head_size, 8 * chunk());
                scales[i] = *scale_of(args.pages, entry, row(i));
            }
        }
#pragma unroll
        for (int i = 0; i < TURNS; i++)
            store_shared(tile + offset(i), codes[i].times(scales[i]));
    }

    template <typename Copy>
    DEVICE void for_each_chunk(uint32_t tile, uint64_t entries, Copy copy) const {
        uint64_t source = entries + (row(0) * key_pitch + chunk() * 16);
#pragma unroll
        for (int i = 0; i < TURNS && chunk() < SIZE / 8; i++)
            copy(tile + offset(i), source + i * ROWS_AT_ONCE * key_pitch, row(i));
    }

    /* Starts the copy. Positions outside the range may be unwritten, and become zeros, as do all
     * if there are no entries. */
    DEVICE void copy(uint32_t tile, uint64_t entries, int page_start, KeyRange range) const {
        KeyRange needed = {range.first - page_start, range.last - page_start};
        bool is_whole =
            entries && needed.first <= 0 && needed.last >= KEYS - 1 && args.head_size == SIZE;
        if (!CODES && is_whole)
            return for_each_chunk(tile, entries, [](uint32_t target, uint64_t source, int) {
                IS_READ_ONCE ? start_read_once_copy(target, source) : start_copy(target, source);
            });
        if (!entries || 8 * chunk() >= args.head_size)
            needed = {0, -1};
        if constexpr (CODES)
            args.pages.bits == 8 ? decode<8>(tile, entries, needed)
                                 : decode<4>(tile, entries, needed);
        else
            for_each_chunk(tile, entries, [&](uint32_t target, uint64_t source, int row) {
                start_copy(target, source, needed.has(row));
            });
    }
};

/* Whether a row is one of a cache's with no neighbour in its sequence, as a step's rows are. In a
 * pass that also has prompts, decode attention takes these rows and prefill attention the others.
 */
DEVICE bool is_lone_row(const pln_cuda_heads &args, int64_t row) {
    const int32_t *sequences = args.pages.sequences, *positions = args.pages.positions;
    /* Without a branch, so that the loads overlap. No row is its own neighbour. */
    auto is_neighbour = [&](int64_t other, int step) {
        return (sequences[other] == sequences[row]) &
               (positions[other] == int64_t{positions[row]} + step);
    };
    return ((sequences[row] | positions[row]) >= 0) & !is_neighbour(max(row - 1, int64_t{0}), -1) &
           !is_neighbour(min(row + 1, args.rows - 1), 1);
}

/* Whether a row's new key is among those of a range of another page table. */
DEVICE bool writes_among(Place writer, const int32_t *table, KeyRange range) {
    int entry = writer.position / KEYS;
    return writer.table && range.has(writer.position) && writer.table[entry] == table[entry];
}
