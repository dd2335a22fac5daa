/* Attention for a few rows over a 16-bit or quantised cache, with the heads' preparation as its
 * prologue.
 *
 * A row's positions are cut into chunks of 128, which are dealt out in turn to 16 splits, and a
 * warp takes 16 positions of each chunk of a split. Keys and values go from memory straight into
 * tensor-core fragments, against all the query heads that share them. Warps are merged in order,
 * and then splits are, by whichever block ends last. The order of every sum thus follows from the
 * row's position alone. */
#include "backends/cuda/attention/cache_codes.cuh"
#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/device/tensor_core.cuh"

using Arguments = pln_cuda_decode_attention_arguments;

constexpr int WARP_POSITIONS = 16;
static_assert(WARP_POSITIONS == PLN_CODE_ROWS);
constexpr int CHUNK = PLN_ATTEND_WARPS * WARP_POSITIONS, SPLIT_STRIDE = CHUNK * PLN_ATTEND_SPLITS;
constexpr float LOG2_E = 1.44269504f;

/* What a block works on. */
struct Task {
    const Arguments &all;
    const pln_cuda_heads &args;
    int row, key_head, first_head, head_count, first_split;
    Place place;
    int first_position, first_chunk_start, splits;

    DEVICE explicit Task(const Arguments &arguments) : all(arguments), args(arguments.heads) {
        int group = args.q.heads / args.pages.heads,
            skipped = blockIdx.y % all.teams * PLN_ATTEND_HEADS;
        row = blockIdx.x / all.team_blocks, first_split = blockIdx.x % all.team_blocks;
        key_head = blockIdx.y / all.teams;
        first_head = key_head * group + skipped,
        head_count = min(group - skipped, PLN_ATTEND_HEADS);
        place = find_place(args, row);
        first_position = args.window > 0 ? max(place.position - args.window + 1, 0) : 0;
        first_chunk_start = first_position / CHUNK * CHUNK;
        splits = place.table
                     ? min((place.position - first_chunk_start) / CHUNK + 1, PLN_ATTEND_SPLITS)
                     : 0;
    }

    DEVICE bool sees(int position) const {
        return position >= first_position && position <= place.position;
    }

    DEVICE bool reads(int position) const {
        int split = (position - first_chunk_start) / CHUNK % PLN_ATTEND_SPLITS;
        return sees(position) && split % all.team_blocks == first_split;
    }

    DEVICE int64_t head_index(int head) const {
        return int64_t{row} * args.q.heads + first_head + head;
    }

    /* The keys of the warp's positions from `start`, or 0 if it sees none. It also asks for them
     * and their values to be brought into L2. */
    DEVICE uint64_t find_keys(int start) const {
        if (start > place.position || start + WARP_POSITIONS <= first_position)
            return 0;
        uint64_t keys = find_key(args, place.table, start, key_head);
        if (keys && lane_index() < 2)
            prefetch_bytes(keys + lane_index() * value_distance(args.pages),
                           slot_offset(args.pages, WARP_POSITIONS));
        return keys;
    }

    DEVICE int warp_start(int split) const {
        return first_chunk_start + split * CHUNK + warp_index() * WARP_POSITIONS;
    }

    DEVICE void store_output(int head, int column, Quad sums, float total) const {
        float share = total == 0.0f ? 0.0f : __fdividef(1.0f, total);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums.at[i] = round_to(args.attention_dtype, sums.at[i] * share);
        store_quad(args.output, head_index(head) * args.head_size + column, sums);
    }
};

/* With CODES the cache is quantised, and attention works on rotated heads. */
template <int SIZE, bool CODES>
struct Prologue {
    static constexpr int QUADS = SIZE > 128 ? 2 : 1;
    static constexpr int KEY_WARP = PLN_ATTEND_WARPS - 1, VALUE_WARP = PLN_ATTEND_WARPS - 2;

    struct Shared {
        alignas(16) uint16_t q[PLN_ATTEND_HEADS][SIZE];
        Turn turns[SIZE];
    };

    const Task &task;
    Shared &shared;
    float *exchange;
    Head<QUADS> q_weights, k_weights;
    uint64_t own_key; /* where this row's key goes, if this block reads it */
    uint64_t others;  /* the other rows of the batch whose keys this block reads, as bits */

    /* Needs only the rows, the rotation and the norms' weights. */
    DEVICE void start() {
        const pln_cuda_heads &args = task.args;
        q_weights = load_head_weights<QUADS>(args.q.norm, args.head_size);
        k_weights = load_head_weights<QUADS>(args.k.norm, args.head_size);
        own_key = others = 0;
        if (args.k.source.address && task.reads(task.place.position))
            own_key = find_key(args, task.place.table, task.place.position, task.key_head);
        for (int first = 0; args.k.source.address && first < args.rows; first += WARP) {
            int row = first + lane_index();
            bool is_read = row < args.rows && row != task.row && is_read_here(row);
            others |= uint64_t{__ballot_sync(ALL_LANES, is_read)} << first;
        }
        find_row_turns(args, task.row, shared.turns);
        __syncthreads();
    }

    /* Pages are compared, not sequences, since two sequences may share one. */
    DEVICE bool is_read_here(int row) const {
        Place other = find_place(task.args, row);
        int entry = other.position / PLN_PAGE_TOKENS;
        return other.table && task.reads(other.position) &&
               other.table[entry] == task.place.table[entry];
    }

    DEVICE Head<QUADS> load_entry(int row, uint64_t key) const {
        const pln_cuda_heads &args = task.args;
        if (!key || warp_index() < VALUE_WARP)
            return {};
        return load_head<QUADS>(warp_index() == KEY_WARP ? args.k.source : args.v,
                                int64_t{row} * args.pages.heads + task.key_head, args.head_size);
    }

    DEVICE void store_entry(uint64_t key, int position, Head<QUADS> entry) const {
        const pln_cuda_heads &args = task.args;
        if (!key || warp_index() < VALUE_WARP)
            return;
        if (warp_index() == KEY_WARP)
            prepare_head(args, args.k, k_weights, shared.turns, exchange, entry);
        else
            key += value_distance(args.pages);
        if constexpr (CODES)
            store_codes(args.pages, key, position, entry);
        else
            store_head({key, args.pages.layer.dtype}, 0, args.head_size, entry);
    }

    DEVICE void store_query(Head<QUADS> q) const {
        const pln_cuda_heads &args = task.args;
        if (warp_index() < task.head_count)
            prepare_head(args, args.q, q_weights, shared.turns, exchange, q);
#pragma unroll
        for (Quad &quad : q.quads)
            apply_op(PLN_OP_CAST, quad.at, quad.at, 0.0f, args.q_dtype);
        if constexpr (CODES)
            turn_for_codes(args.head_size, q);
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            const float *x = q.quads[i].at;
            pln_dtype dtype = args.pages.layer.dtype;
            if (head_column(i) < SIZE)
                *reinterpret_cast<uint2 *>(&shared.q[warp_index()][head_column(i)]) = {
                    pack_pair(dtype, x[0], x[1]), pack_pair(dtype, x[2], x[3])};
        }
    }

    /* A block writes every new entry that it will read, so it never waits for another block.
     * Blocks that write the same entry write the same bits. */
    DEVICE void finish() {
        const pln_cuda_heads &args = task.args;
        Head<QUADS> entry = load_entry(task.row, own_key), q = {};
        if (warp_index() < task.head_count)
            q = load_head<QUADS>(args.q.source, task.head_index(warp_index()), args.head_size);
        store_entry(own_key, task.place.position, entry);
        store_query(q);
        __syncthreads();
        for (; others; others &= others - 1) {
            int row = __ffsll(others) - 1;
            uint64_t key =
                find_key(args, task.place.table, args.pages.positions[row], task.key_head);
            find_row_turns(args, row, shared.turns);
            __syncthreads();
            store_entry(key, args.pages.positions[row], load_entry(row, key));
            __syncthreads();
        }
    }
};

/* Scores are kept times log2(e). What a result with peak `from` counts for under peak `to`. */
DEVICE float rescaling(float from, float to) {
    return from == -INFINITY ? 0.0f : exp2f(from - to);
}

/* Eight columns of a 16-bit key or value, as EightCodes is of a quantised one. */
struct EightHalves {
    uint4 words;

    /* Of the entry that is `offset` on from the one at `entries` and `start`. Streamed, so that a
     * long sequence does not push code and weights out of L2. */
    DEVICE void load(const Task &task, uint64_t entries, int start, int offset, int column) {
        words = {};
        if (!task.sees(start + offset) || column >= task.args.head_size)
            return;
        words = __ldcs(
            reinterpret_cast<const uint4 *>(entries + 2 * (offset * task.args.head_size + column)));
    }

    DEVICE uint4 halves() const {
        return words;
    }
};

/* A warp's running attention. Lanes of one fragment row share a head's peak. The sums are the
 * transposed output: sums[4 * i + w][c] is column 64 * i + 8 * fragment_row() + 2 * w + c / 2 of
 * head 2 * fragment_pair() + c % 2. */
template <pln_dtype DTYPE, int SIZE>
struct Attention {
    float peak = -INFINITY, total = 0.0f;
    float sums[SIZE / 16][4] = {};

    /* Which of the warp's positions a lane's score i, and its value i, belong to. */
    static DEVICE int offset_of(int i) {
        return i / 2 * 8 + 2 * fragment_pair() + i % 2;
    }

    /* Columns may meet in any order, so a lane takes eight neighbours of q and of a key. */
    template <typename Eight>
    static DEVICE void score(const uint16_t (*q)[SIZE], const Eight (&keys)[2][SIZE / 32],
                             float (&scores)[2][4]) {
#pragma unroll
        for (int i = 0; i < SIZE / 32; i++) {
            uint4 x =
                *reinterpret_cast<const uint4 *>(&q[fragment_row()][32 * i + 8 * fragment_pair()]);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                uint4 key = keys[half][i].halves();
                multiply_add<DTYPE>(scores[half], {x.x, 0, x.y, 0}, key.x, key.y);
                multiply_add<DTYPE>(scores[half], {x.z, 0, x.w, 0}, key.z, key.w);
            }
        }
    }

    /* Turns scores into weights under a new peak, and returns the rescaling of the old sums. */
    DEVICE float weigh(const Task &task, int start, const float (&scores)[2][4],
                       float (&weights)[4]) {
        float highest = peak;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float x = scores[i / 2][i % 2] * task.args.scale;
            if (task.args.soft_cap > 0.0f)
                x = soft_cap(x, task.args.soft_cap);
            weights[i] = task.sees(start + offset_of(i)) ? x * LOG2_E : -INFINITY;
            highest = fmaxf(highest, weights[i]);
        }
        highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 1));
        highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 2));
        float factor = rescaling(peak, highest);
        peak = highest, total *= factor;
#pragma unroll
        for (int i = 0; i < 4; i++)
            total += weights[i] = rescaling(weights[i], highest);
        return factor;
    }

    template <typename Eight>
    DEVICE void add_values(const Eight (&values)[4][SIZE / 64], const float (&weights)[4],
                           float factor) {
        float factors[2] = {__shfl_sync(ALL_LANES, factor, 8 * fragment_pair()),
                            __shfl_sync(ALL_LANES, factor, 8 * fragment_pair() + 4)};
        uint32_t b0 = pack_pair(DTYPE, weights[0], weights[1]),
                 b1 = pack_pair(DTYPE, weights[2], weights[3]);
#pragma unroll
        for (int tile = 0; tile < SIZE / 16; tile++) {
            auto word = [&](int i) {
                uint4 halves = values[i][tile / 4].halves();
                return (&halves.x)[tile % 4];
            };
            uint32_t a[4];
#pragma unroll
            for (int c = 0; c < 4; c++) {
                a[c] = __byte_perm(word(c / 2 * 2), word(c / 2 * 2 + 1), c % 2 ? 0x7632 : 0x5410);
                sums[tile][c] *= factors[c % 2];
            }
            multiply_add<DTYPE>(sums[tile], a, b0, b1);
        }
    }

    /* Takes in the positions from `start`, and returns the keys of the warp's next ones. */
    DEVICE uint64_t add_positions(const Task &task, const uint16_t (*q)[SIZE], int start,
                                  uint64_t entries) {
        EightHalves keys[2][SIZE / 32], values[4][SIZE / 64];
#pragma unroll
        for (int i = 0; i < SIZE / 16; i++)
            keys[i % 2][i / 2].load(task, entries, start, i % 2 * 8 + fragment_row(),
                                    i / 2 * 32 + 8 * fragment_pair());
        float scores[2][4] = {}, weights[4];
        score(q, keys, scores);
        entries += value_distance(task.args.pages);
#pragma unroll
        for (int i = 0; i < SIZE / 16; i++)
            values[i % 4][i / 4].load(task, entries, start, offset_of(i % 4),
                                      i / 4 * 64 + 8 * fragment_row());
        uint64_t next = task.find_keys(start + SPLIT_STRIDE);
        float factor = weigh(task, start, scores, weights);
        add_values(values, weights, factor);
        return next;
    }

    /* The same from a quantised cache. The codes go to the tensor cores as they are: a key's scale
     * multiplies its score, and a value's its weight. */
    template <int BITS>
    DEVICE uint64_t add_codes(const Task &task, const uint16_t (*q)[SIZE], int start,
                              uint64_t entries) {
        int size = task.args.head_size, pitch = size * BITS / 8;
        uint64_t value_entries = entries + value_distance(task.args.pages);
        EightCodes<BITS> keys[2][SIZE / 32], values[4][SIZE / 64];
        float key_scales[4], value_scales[4];
#pragma unroll
        for (int i = 0; i < SIZE / 16; i++)
            keys[i % 2][i / 2].fetch(entries + (i % 2 * 8 + fragment_row()) * pitch, size,
                                     i / 2 * 32 + 8 * fragment_pair());
#pragma unroll
        for (int i = 0; i < SIZE / 16; i++)
            values[i % 4][i / 4].fetch(value_entries + offset_of(i % 4) * pitch, size,
                                       i / 4 * 64 + 8 * fragment_row());
#pragma unroll
        for (int i = 0; i < 4; i++) {
            key_scales[i] = scale_of(task.args.pages, entries, 0)[offset_of(i)];
            value_scales[i] = scale_of(task.args.pages, value_entries, 0)[offset_of(i)];
        }
        uint64_t next = task.find_keys(start + SPLIT_STRIDE);

        float scores[2][4] = {}, weights[4];
        score(q, keys, scores);
#pragma unroll
        for (int i = 0; i < 4; i++)
            scores[i / 2][i % 2] *= key_scales[i];
        float factor = weigh(task, start, scores, weights);
#pragma unroll
        for (int i = 0; i < 4; i++)
            weights[i] *= task.sees(start + offset_of(i)) ? value_scales[i] : 0.0f;
        add_values(values, weights, factor);
        return next;
    }

    template <bool CODES>
    DEVICE uint64_t add(const Task &task, const uint16_t (*q)[SIZE], int start, uint64_t entries) {
        if constexpr (!CODES)
            return add_positions(task, q, start, entries);
        else if (task.args.pages.bits == 8)
            return add_codes<8>(task, q, start, entries);
        else
            return add_codes<4>(task, q, start, entries);
    }

    /* Leaves a partial result a head, SIZE + PLN_PARTIAL_EXTRA floats apart. */
    DEVICE void save(const Task &task, float *partials) {
        constexpr int PITCH = SIZE + PLN_PARTIAL_EXTRA;
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        if (fragment_pair() == 0 && fragment_row() < task.head_count)
            *reinterpret_cast<float2 *>(partials + fragment_row() * PITCH + SIZE) = {peak, total};
#pragma unroll
        for (int i = 0; i < SIZE / 16; i++) {
            int tile = i / 2 * 2, c = i % 2, head = 2 * fragment_pair() + c;
            int column = tile / 4 * 64 + 8 * fragment_row() + tile % 4 * 2;
            if (head < task.head_count)
                *reinterpret_cast<float4 *>(partials + head * PITCH + column) = {
                    sums[tile][c], sums[tile][c + 2], sums[tile + 1][c], sums[tile + 1][c + 2]};
        }
    }
};

/* Four columns of a partial result. */
struct Partial {
    Quad sums;
    float peak, total;
};

/* Merges `count` partial results of `size` columns, `pitch` floats apart, first to last. */
template <int MOST>
DEVICE Partial merge(const float *first, int count, int pitch, int size, int column) {
    float4 sums[MOST];
    float2 extras[MOST];
    Partial result = {{}, -INFINITY, 0.0f};
#pragma unroll
    for (int i = 0; i < MOST; i++) {
        sums[i] =
            i < count ? *reinterpret_cast<const float4 *>(first + i * pitch + column) : float4{};
        extras[i] = i < count ? *reinterpret_cast<const float2 *>(first + i * pitch + size)
                              : float2{-INFINITY, 0.0f};
    }
#pragma unroll
    for (int i = 0; i < MOST; i++)
        result.peak = fmaxf(result.peak, extras[i].x);
#pragma unroll
    for (int i = 0; i < MOST; i++) {
        float factor = rescaling(extras[i].x, result.peak);
        result.total = fmaf(extras[i].y, factor, result.total);
#pragma unroll
        for (int c = 0; c < 4; c++)
            result.sums.at[c] = fmaf((&sums[i].x)[c], factor, result.sums.at[c]);
    }
    return result;
}

/* Calls work(head, column) for every quad of the block's output, a warp a head. */
template <typename Work>
DEVICE void for_each_quad(const Task &task, Work work) {
    if (warp_index() >= task.head_count)
        return;
#pragma unroll 1
    for (int column = 4 * lane_index(); column < task.args.head_size; column += 4 * WARP)
        work(warp_index(), column);
}

DEVICE float *split_partial(const Task &task, int head, int split) {
    return task.all.partials + (task.head_index(head) * PLN_ATTEND_SPLITS + split) *
                                   (task.args.head_size + PLN_PARTIAL_EXTRA);
}

/* Stores the block's output, of which result(head, column) gives each Partial. */
template <int SIZE, bool CODES, typename Result>
DEVICE void store_results(const Task &task, Result result) {
    if constexpr (CODES) {
        if (warp_index() >= task.head_count)
            return;
        constexpr int QUADS = SIZE > 128 ? 2 : 1;
        Head<QUADS> head = {};
        float total = 0.0f;
#pragma unroll
        for (int q = 0; q < QUADS && head_column(q) < task.args.head_size; q++) {
            Partial merged = result(warp_index(), head_column(q));
            head.quads[q] = merged.sums, total = merged.total;
        }
        turn_for_codes(task.args.head_size, head);
#pragma unroll
        for (int q = 0; q < QUADS && head_column(q) < task.args.head_size; q++)
            task.store_output(warp_index(), head_column(q), head.quads[q], total);
    } else {
        for_each_quad(task, [&](int head, int column) {
            Partial merged = result(head, column);
            task.store_output(head, column, merged.sums, merged.total);
        });
    }
}

template <int SIZE, bool CODES>
DEVICE void merge_warps(const Task &task, int split, const float *partials) {
    constexpr int PITCH = SIZE + PLN_PARTIAL_EXTRA;
    auto result = [&](int head, int column) {
        return merge<PLN_ATTEND_WARPS>(partials + head * PITCH, PLN_ATTEND_WARPS,
                                       task.head_count * PITCH, SIZE, column);
    };
    if (task.splits == 1)
        return store_results<SIZE, CODES>(task, result);
    for_each_quad(task, [&](int head, int column) {
        Partial merged = result(head, column);
        float *saved = split_partial(task, head, split);
        const float *x = merged.sums.at;
        *reinterpret_cast<float4 *>(saved + column) = {x[0], x[1], x[2], x[3]};
        if (column == 0)
            *reinterpret_cast<float2 *>(saved + task.args.head_size) = {merged.peak, merged.total};
    });
}

/* Whether the team's other blocks have all saved their splits. A barrier must come before. */
DEVICE bool is_last_block(const Task &task) {
    uint32_t blocks = min(task.splits, task.all.team_blocks);
    bool is_last = blocks == 1;
    if (threadIdx.x == 0 && !is_last) {
        uint32_t *counter = task.all.counters + task.row * gridDim.y + blockIdx.y, before;
        /* The last arrival wraps the counter back to zero. */
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(blocks - 1)
                     : "memory");
        is_last = before == blocks - 1;
    }
    return __syncthreads_or(is_last);
}

template <int SIZE, bool CODES>
DEVICE void merge_splits(const Task &task) {
    int size = task.args.head_size;
    store_results<SIZE, CODES>(task, [&](int head, int column) {
        return merge<PLN_ATTEND_SPLITS>(split_partial(task, head, 0), task.splits,
                                        size + PLN_PARTIAL_EXTRA, size, column);
    });
}

template <pln_dtype DTYPE, int SIZE, bool CODES = false>
DEVICE void attend(const Arguments &arguments) {
    __shared__ typename Prologue<SIZE, CODES>::Shared prepared;
    extern __shared__ __align__(16) float partials[]; /* the prologue borrows it */
    let_next_kernel_start();
    if (!arguments.is_steady)
        wait_for_inputs();
    const Task task(arguments);
    if (task.first_split >= task.splits) {
        if (task.first_split == 0) {
            wait_for_inputs();
            for_each_quad(task,
                          [&](int head, int column) { task.store_output(head, column, {}, 0.0f); });
        }
        return;
    }

    uint64_t keys = task.find_keys(task.warp_start(task.first_split));
    Prologue<SIZE, CODES> prologue = {task, prepared, partials + warp_index() * max(SIZE, 128)};
    prologue.start();
    wait_for_inputs();
    prologue.finish();

    for (int split = task.first_split; split < task.splits; split += arguments.team_blocks) {
        Attention<DTYPE, SIZE> attention;
        for (int start = task.warp_start(split); start <= task.place.position;
             start += SPLIT_STRIDE)
            keys = keys ? attention.template add<CODES>(task, prepared.q, start, keys)
                        : task.find_keys(start + SPLIT_STRIDE);
        if (split + arguments.team_blocks < task.splits)
            keys = task.find_keys(task.warp_start(split + arguments.team_blocks));
        attention.save(task,
                       partials + warp_index() * task.head_count * (SIZE + PLN_PARTIAL_EXTRA));
        __syncthreads();
        merge_warps<SIZE, CODES>(task, split, partials);
        __syncthreads();
    }
    if (task.splits > 1 && is_last_block(task))
        merge_splits<SIZE, CODES>(task);
}

/* The arguments with what is usual in a model written in, for the compiler to fold. At short
 * lengths the kernel's time is that of its instructions, one after another. */
template <int SIZE>
DEVICE Arguments with_usual_constants(Arguments arguments) {
    pln_cuda_heads &args = arguments.heads;
    auto fix = [](pln_cuda_array &array, pln_dtype dtype) {
        array = {array.address & ~uint64_t{15}, dtype};
    };
    fix(args.q.source, PLN_F32), fix(args.k.source, PLN_F32), fix(args.v, PLN_F32);
    fix(args.pages.layer, PLN_F16);
    args.output.address &= ~uint64_t{15};
    args.pages.page_bytes &= ~int64_t{15};
    args.q_dtype = PLN_F16, args.attention_dtype = PLN_F32, args.soft_cap = 0.0f;
    args.head_size = args.pages.head_size = SIZE, args.pages.bits = 0;
    return arguments;
}

/* 112 registers are what a block of decode_linear_few leaves, so the two can overlap. */
#define ATTEND_KERNEL(NAME, DTYPE, SIZE, CODES)                                                    \
    KERNEL __maxnreg__(SIZE > 128 ? 255 : 112) NAME(ARGUMENTS Arguments arguments) {               \
        attend<DTYPE, SIZE, CODES>(arguments);                                                     \
    }
#define USUAL_KERNEL(NAME, SIZE)                                                                   \
    KERNEL __maxnreg__(SIZE > 128 ? 255 : 112) NAME(ARGUMENTS Arguments arguments) {               \
        attend<PLN_F16, SIZE>(with_usual_constants<SIZE>(arguments));                              \
    }

USUAL_KERNEL(attend_usual_64, 64)
USUAL_KERNEL(attend_usual_128, 128)
USUAL_KERNEL(attend_usual_256, 256)
ATTEND_KERNEL(attend_f16_128, PLN_F16, 128, false)
ATTEND_KERNEL(attend_f16_256, PLN_F16, 256, false)
ATTEND_KERNEL(attend_bf16_128, PLN_BF16, 128, false)
ATTEND_KERNEL(attend_bf16_256, PLN_BF16, 256, false)
ATTEND_KERNEL(attend_codes_128, PLN_BF16, 128, true)
ATTEND_KERNEL(attend_codes_256, PLN_BF16, 256, true)
