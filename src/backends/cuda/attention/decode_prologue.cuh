/* What a block of decode attention works on, and its prologue: the heads' norms and RoPE, and the
 * cache write. A block writes every new entry that it will read, so it never waits for another.
 * Blocks that write the same entry write the same bits. */
#pragma once

#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/attention/page_tile.cuh"

using Arguments = pln_cuda_decode_attention_arguments;

/* The first warpgroup multiplies, and the second copies. */
constexpr int KEY_WARP = 7, VALUE_WARP = 6;

struct Task {
    const Arguments &all;
    const pln_cuda_heads &args;
    pln_cuda_attention_item item;
    int head_set, key_head, first_head, head_count;

    DEVICE Task(const Arguments &arguments, const pln_cuda_attention_item &own, int set)
        : all(arguments), args(arguments.heads), item(own), head_set(set) {
        int group = args.q.heads / args.pages.heads,
            skipped = set % all.head_sets * PLN_ATTEND_HEADS;
        key_head = set / all.head_sets;
        first_head = key_head * group + skipped,
        head_count = min(group - skipped, PLN_ATTEND_HEADS);
    }

    DEVICE const int32_t *table() const {
        return args.pages.tables + int64_t{item.sequence} * args.pages.table_columns;
    }

    DEVICE KeyRange keys() const {
        return {item.first_key, item.last_key};
    }

    DEVICE int first_page() const {
        return item.first_key / KEYS;
    }

    DEVICE int pages() const {
        return item.last_key / KEYS - first_page() + 1;
    }

    DEVICE bool writes_own_entry() const {
        return args.k.source.address && item.last_key == item.position;
    }

    DEVICE int64_t head_index(int head) const {
        return (all.first_row + item.row) * args.q.heads + first_head + head;
    }
};

template <int SIZE>
struct Shared {
    static constexpr int QUADS = SIZE > 128 ? 2 : 1;
    static constexpr int SCORE_PITCH = KEYS + 8; /* for the warps' highest, and no bank conflicts */

    alignas(16) uint16_t q[PLN_ATTEND_HEADS][SIZE];
    alignas(16) uint16_t own_entry[2][SIZE]; /* the row's new key and value */
    Turn turns[SIZE];
    float2 softmaxes[PLN_ATTEND_HEADS];
    union alignas(16) {
        float exchanges[PLN_ATTEND_THREADS / WARP][128 * QUADS];
        float scores[2][PLN_ATTEND_HEADS][SCORE_PITCH];
        /* A warp reads its results from where its own exchange is, so the next item need not wait.
         */
        float results[PLN_ATTEND_HEADS][128 * QUADS];
    };
};

/* With CODES the cache is quantised, and attention works on rotated heads. */
template <int SIZE, bool CODES>
struct Prologue {
    static constexpr int QUADS = Shared<SIZE>::QUADS;

    const Task &task;
    Shared<SIZE> &shared;
    Head<QUADS> weights; /* of the norm of the warp's queries, or of its key or value */

    DEVICE void load_weights() {
        const pln_cuda_heads &args = task.args;
        if (warp_index() == KEY_WARP)
            weights = load_head_weights<QUADS>(args.k.norm, args.head_size);
        else if (warp_index() == VALUE_WARP)
            weights = load_head_weights<QUADS>(args.v_norm, args.head_size);
        else
            weights = load_head_weights<QUADS>(args.q.norm, args.head_size);
    }

    DEVICE void store_halves(uint16_t *target, const Head<QUADS> &head) const {
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            const float *x = head.quads[i].at;
            pln_dtype dtype = task.args.pages.layer.dtype;
            if (head_column(i) < SIZE)
                *reinterpret_cast<uint2 *>(target + head_column(i)) = {
                    pack_pair(dtype, x[0], x[1]), pack_pair(dtype, x[2], x[3])};
        }
    }

    /* An entry is a row's new key or its new value. */
    DEVICE Head<QUADS> load_entry(bool is_key, int row) const {
        const pln_cuda_heads &args = task.args;
        pln_cuda_array k = args.k.source, v = args.v;
        return load_head<QUADS>({is_key ? k.address : v.address, is_key ? k.dtype : v.dtype},
                                int64_t{row} * args.pages.heads + task.key_head, args.head_size);
    }

    DEVICE void prepare_entry(bool is_key, const Head<QUADS> &norm_weights, const Turn *turns,
                              Head<QUADS> &entry) const {
        const pln_cuda_heads &args = task.args;
        if (is_key)
            prepare_head(args, args.k, norm_weights, turns, shared.exchanges[warp_index()], entry);
        else if (args.v_norm.op != PLN_OP_NONE)
            normalise_head(args.v_norm, args.v.dtype, args.head_size, norm_weights, entry);
    }

    /* `key` is the row's place in the cache. */
    DEVICE void store_entry(bool is_key, uint64_t key, int position,
                            const Head<QUADS> &entry) const {
        const pln_cuda_pages &pages = task.args.pages;
        uint64_t place = is_key ? key : key + value_distance(pages);
        if (!key)
            return;
        if constexpr (CODES)
            store_codes(pages, place, position, entry);
        else
            store_head({place, pages.layer.dtype}, 0, pages.head_size, entry);
    }

    /* By one warp, which has `turns` to itself. */
    DEVICE void write_entries(int row, Turn *turns) const {
        const pln_cuda_heads &args = task.args;
        int position = args.pages.positions[row];
        uint64_t place = find_key(args, task.table(), position, task.key_head);
        Head<QUADS> key_weights = load_head_weights<QUADS>(args.k.norm, args.head_size);
        Head<QUADS> value_weights = load_head_weights<QUADS>(args.v_norm, args.head_size);
        __syncwarp();
#pragma unroll 1
        for (int column = lane_index(); column < 2 * args.rotation.pairs; column += WARP)
            turns[column] = find_turn(args, row, column);
        wait_for_inputs();
        Head<QUADS> key = load_entry(true, row), value = load_entry(false, row);
        prepare_entry(true, key_weights, turns, key);
        prepare_entry(false, value_weights, turns, value);
        store_entry(true, place, position, key);
        store_entry(false, place, position, value);
    }

    /* The warps take a row each, so checking drafts waits for memory no more often than a step. A
     * 16-bit entry of the row's own goes straight to shared memory instead. `spare` has room for
     * SIZE turns a warp. */
    DEVICE void write_entries_to_read_back(Turn *spare) const {
        if (!task.item.meets_other_rows && !(CODES && task.writes_own_entry()))
            return;
        int found = 0;
#pragma unroll 1
        for (int first = 0; first < task.all.rows; first += WARP) {
            int row = first + lane_index();
            bool is_read = row < task.all.rows && (CODES || row != task.item.row) &&
                           writes_among(find_place(task.args, row), task.table(), task.keys());
#pragma unroll 1
            for (unsigned rows = __ballot_sync(ALL_LANES, is_read); rows; rows &= rows - 1) {
                if (found++ % (PLN_ATTEND_THREADS / WARP) == warp_index())
                    write_entries(first + __ffs(rows) - 1, spare + warp_index() * SIZE);
            }
        }
        __syncthreads();
    }

    /* By the multiplying warps. The heads that the set lacks are zeros. */
    DEVICE void prepare_queries(Head<QUADS> next) const {
        const pln_cuda_heads &args = task.args;
#pragma unroll 1
        for (int head = warp_index(); head < PLN_ATTEND_HEADS; head += WARPGROUP / WARP) {
            Head<QUADS> q = next;
            next = load_query(head + WARPGROUP / WARP);
            if (head < task.head_count) {
                prepare_head(args, args.q, weights, shared.turns, shared.exchanges[warp_index()],
                             q);
#pragma unroll
                for (Quad &quad : q.quads)
                    apply_op(PLN_OP_CAST, quad.at, quad.at, 0.0f, args.q_dtype);
                if constexpr (CODES)
                    turn_for_codes(args.head_size, q);
            }
            store_halves(shared.q[head], q);
        }
    }

    DEVICE Head<QUADS> load_query(int head) const {
        if (head >= task.head_count)
            return {};
        return load_head<QUADS>(task.args.q.source, task.head_index(head), task.args.head_size);
    }
};
