/* What a block of lone attention works on, and how its pages and heads reach shared memory. */
#pragma once

#include "backends/cuda/attention/lone_attention_arguments.h"
#include "backends/cuda/attention/order.h"
#include "backends/cuda/attention/page_tile.cuh"

using Arguments = pln_cuda_lone_attention;

/* Each warp prepares a query head, and these the row's own entry too. */
constexpr int KEY_WARP = PLN_LONE_HEADS - 1, VALUE_WARP = KEY_WARP - 1;

/* A round is the pages that are in shared memory at once. The blocks of a cluster share out its
 * keys by position and its values by column. Wide values come a page at a time, to one block. */
template <int KEY_SIZE_, int VALUE_SIZE_>
struct Shape {
    static constexpr int KEY_SIZE = KEY_SIZE_, VALUE_SIZE = VALUE_SIZE_;
    static constexpr bool IS_WIDE = VALUE_SIZE == PLN_LONE_WIDE, IS_LATENT = KEY_SIZE != VALUE_SIZE;
    static constexpr int BLOCKS = PLN_LONE_BLOCKS(VALUE_SIZE), PAGES = IS_WIDE ? 1 : PLN_LONE_PAGES;
    static constexpr int OWN_KEYS = PAGES * KEYS / BLOCKS, OWN_COLUMNS = VALUE_SIZE / BLOCKS;
    static constexpr int DEPTH = KEY_SIZE + (IS_LATENT ? VALUE_SIZE : 0); /* of a score */
    static constexpr int FIRST_SHIFT = IS_WIDE ? PLN_WIDE_SEGMENT_SHIFT : PLN_FIRST_SEGMENT_SHIFT;
};

/* The paddings avoid bank conflicts. */
template <typename S>
struct Shared {
    alignas(16) uint16_t queries[PLN_LONE_HEADS][S::DEPTH + 8];
    alignas(16) uint16_t own_entry[2][S::VALUE_SIZE]; /* the row's key and value */
    alignas(16) float exchanges[PLN_LONE_HEADS][S::KEY_SIZE < 128 ? 128 : S::KEY_SIZE];
    alignas(16) float scores[S::BLOCKS > 1 ? 2 : 1][PLN_LONE_HEADS][S::PAGES * KEYS + 8];
    Turn turns[S::KEY_SIZE];
    uint64_t scored[2];
};

/* A head on its way to shared memory, held by a warp. */
template <int SIZE>
struct IncomingHead {
    static constexpr int QUADS = (SIZE + 127) / 128;

    const pln_cuda_head_source from;
    const float *source;
    uint16_t *target;
    Head<QUADS> weights, head;

    DEVICE IncomingHead(pln_cuda_head_source given, int index, uint16_t *place)
        : from(given), source(reinterpret_cast<const float *>(from.source.address) + index * SIZE),
          target(place), weights(load_head_weights<QUADS>(from.norm, SIZE)) {}

    /* Element by element, which needs no branch for alignment. */
    DEVICE void load() {
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++)
            head.quads[i / 4].at[i % 4] =
                head_column(i / 4) < SIZE ? source[head_column(i / 4) + i % 4] : 0.0f;
    }

    template <typename S>
    DEVICE void prepare(const pln_cuda_heads &args, Shared<S> &shared) {
        if (from.norm.op != PLN_OP_NONE)
            normalise_head(from.norm, PLN_F32, SIZE, weights, head);
        if (SIZE == S::KEY_SIZE && from.is_rotated)
            rotate_head(args.rotation, PLN_F32, shared.turns, shared.exchanges[warp_index()], head);
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            const float *x = head.quads[q].at;
            if (head_column(q) < SIZE)
                *reinterpret_cast<uint2 *>(target + head_column(q)) = {
                    pack_pair(PLN_F16, x[0], x[1]), pack_pair(PLN_F16, x[2], x[3])};
        }
    }
};

struct Round {
    int segment;    /* from the row's first */
    KeyRange range; /* what the row sees of it */
    int page;
    uint64_t lane_keys; /* lane i has the address of page i's keys, or 0 for none */
};

template <typename S>
struct Task {
    const Arguments &all;
    const pln_cuda_heads &args;
    Shared<S> &shared;
    int set = blockIdx.x / S::BLOCKS, rank = blockIdx.x % S::BLOCKS;
    int key_head = set / all.head_sets, group = args.q.heads / args.pages.heads;
    int skipped = set % all.head_sets * PLN_LONE_HEADS;
    int first_head = key_head * group + skipped, head_count = min(group - skipped, PLN_LONE_HEADS);
    Place place = find_place(args, 0); /* a padding row has one segment, with no keys */
    int first_key = args.window > 0 ? max(place.position - args.window + 1, 0) : 0;
    int first_segment = pln_segment_number(first_key, args.window, S::FIRST_SHIFT);
    int segments =
        pln_segment_number(max(place.position, 0), args.window, S::FIRST_SHIFT) - first_segment + 1;

    static DEVICE uint32_t keys() {
        extern __shared__ __align__(128) uint8_t atoms[];
        return shared_address(atoms);
    }

    static DEVICE uint32_t values() {
        return keys() + S::OWN_KEYS * S::KEY_SIZE * 2;
    }

    /* The position whose entry is not read from the cache. */
    DEVICE int own_position() const {
        return args.k.source.address ? place.position : -1;
    }

    DEVICE void find_pages(Round &round) const {
        int page = round.page + lane_index();
        bool exists = lane_index() < S::PAGES && page <= round.range.last >> 6;
        round.lane_keys = exists ? find_key(args, place.table, page * KEYS, key_head) : 0;
    }

    /* This undoes pln_segment_number. */
    DEVICE Round start_of(int segment) const {
        int number = first_segment + segment;
        int shift = min(S::FIRST_SHIFT + max(number / PLN_SEGMENTS_AN_OCTAVE - 1, 0),
                        pln_segment_shift(max(place.position, 0), args.window, S::FIRST_SHIFT));
        int start = (number - (shift - S::FIRST_SHIFT) * PLN_SEGMENTS_AN_OCTAVE) << shift;
        KeyRange range = {max(start, first_key), min(start + ((1 << shift) - 1), place.position)};
        return {segment, range, range.first / KEYS};
    }

    static DEVICE bool ends_segment(const Round &round) {
        return round.page + S::PAGES > round.range.last / KEYS;
    }

    DEVICE uint64_t values_of(uint64_t page_keys) const {
        return find_value(args.pages, page_keys, 0, key_head);
    }

    DEVICE void prefetch(const Round &round) const {
        if (!round.lane_keys || warp_index() != KEY_WARP || lane_index() % S::BLOCKS != rank)
            return;
        prefetch_bytes(round.lane_keys, KEYS * S::KEY_SIZE * 2);
        prefetch_bytes(values_of(round.lane_keys), KEYS * S::VALUE_SIZE * 2);
    }

    /* Starts copying COLUMNS of the round's positions, ROWS from `first`, to a tile. `locate` takes
     * the address of a page's keys to that of its first entry, and entries have SIZE elements.
     * Positions that the row does not see may be unwritten, and become zeros. */
    template <int ROWS, int COLUMNS, int SIZE, typename Locate>
    DEVICE void start_tile_copy(const Round &round, int first, uint32_t tile, Locate locate) const {
        unsigned thread = threadIdx.x;
        asm volatile("" : "+r"(thread)); /* or the offsets are kept in registers across rounds */
#pragma unroll 1
        for (int i = 0; i < ROWS; i += PLN_LONE_THREADS / 8) {
            int row = i + thread / 8, chunk = thread % 8;
            int position = round.page * KEYS + first + row;
            uint64_t page_keys = __shfl_sync(ALL_LANES, round.lane_keys, (first + row) / KEYS);
            uint64_t source = locate(page_keys) + (first + row) % KEYS * 2 * SIZE + 16 * chunk;
            bool is_seen = round.range.has(position);
            if (row >= ROWS || (is_seen && position == own_position()))
                continue;
#pragma unroll
            for (int atom = 0; atom < COLUMNS / 64; atom++)
                start_copy(tile + swizzled_offset(ROWS, row, chunk) + atom * ROWS * 128,
                           source + 128 * atom, page_keys && is_seen);
        }
    }

    DEVICE void start_key_copies(const Round &round) const {
        start_tile_copy<S::OWN_KEYS, S::KEY_SIZE, S::KEY_SIZE>(round, rank * S::OWN_KEYS, keys(),
                                                               [](uint64_t page) { return page; });
        end_copy_group();
    }

    DEVICE void start_value_copies(const Round &round) const {
        start_tile_copy<S::PAGES * KEYS, S::OWN_COLUMNS, S::VALUE_SIZE>(
            round, 0, values(),
            [&](uint64_t page) { return values_of(page) + rank * S::OWN_COLUMNS * 2; });
        end_copy_group();
    }

    /* Where the row's own entry is among the round's positions, or -1. */
    DEVICE int own_index(const Round &round) const {
        int index = own_position() - round.page * KEYS;
        return round.range.has(own_position()) && index < S::PAGES * KEYS ? index : -1;
    }

    /* By a warp: to a tile, and to the cache unless `saved` is 0. */
    template <int ROWS, int COLUMNS>
    static DEVICE void place_entry(const uint16_t *entry, uint32_t tile, int row, uint64_t saved) {
        __syncwarp();
#pragma unroll
        for (int chunk = lane_index(), i = 0; i < COLUMNS / 8; i += WARP, chunk += WARP) {
            if (chunk >= COLUMNS / 8)
                break;
            uint4 halves = reinterpret_cast<const uint4 *>(entry)[chunk];
            store_shared(tile + swizzled_offset(ROWS, row, chunk), halves);
            if (saved)
                reinterpret_cast<uint4 *>(saved)[chunk] = halves;
        }
    }

    DEVICE void place_own_key(const Round &round) const {
        int index = own_index(round), row = index - rank * S::OWN_KEYS;
        if (warp_index() != KEY_WARP || row < 0 || row >= S::OWN_KEYS)
            return;
        uint64_t page = __shfl_sync(ALL_LANES, round.lane_keys, index / KEYS);
        place_entry<S::OWN_KEYS, S::KEY_SIZE>(shared.own_entry[0], keys(), row,
                                              page ? page + index % KEYS * 2 * S::KEY_SIZE : 0);
    }

    DEVICE void place_own_value(const Round &round) const {
        int index = own_index(round), first = rank * S::OWN_COLUMNS;
        if (warp_index() != VALUE_WARP || index < 0)
            return;
        uint64_t page = __shfl_sync(ALL_LANES, round.lane_keys, index / KEYS);
        place_entry<S::PAGES * KEYS, S::OWN_COLUMNS>(
            shared.own_entry[1] + first, values(), index,
            page ? values_of(page) + 2 * (index % KEYS * S::VALUE_SIZE + first) : 0);
    }

    DEVICE void start_value_query_copy() const {
        uint64_t source = all.value_queries + 2 * (first_head + warp_index()) * S::VALUE_SIZE;
#pragma unroll
        for (int chunk = lane_index(), i = 0; i < S::VALUE_SIZE / 8 / WARP; i++, chunk += WARP)
            start_copy(shared_address(&shared.queries[warp_index()][S::KEY_SIZE + 8 * chunk]),
                       source + 16 * chunk);
    }

    /* Waits for the kernel before. */
    DEVICE void prepare_heads(bool has_own_entry) const {
        int warp = uniform_warp_index();
        bool has_query = warp < head_count;
        bool has_key = has_own_entry && warp == KEY_WARP;
        bool has_value = has_own_entry && warp == VALUE_WARP;
        IncomingHead<S::KEY_SIZE> query(args.q, first_head + warp, shared.queries[warp]);
        IncomingHead<S::KEY_SIZE> key(args.k, key_head, shared.own_entry[0]);
        IncomingHead<S::VALUE_SIZE> value({args.v, args.v_norm}, key_head, shared.own_entry[1]);
        wait_for_inputs();
        if (has_query)
            query.load();
        if (has_key)
            key.load();
        if (has_value)
            value.load();
        if (S::IS_LATENT && has_query)
            start_value_query_copy();
        if (has_query)
            query.prepare(args, shared);
        if (has_key)
            key.prepare(args, shared);
        if (has_value)
            value.prepare(args, shared);
    }
};
