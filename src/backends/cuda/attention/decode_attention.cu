/* Attention for rows that each have keys of their own to read, as a step's do: flash-decoding, in
 * the order of order.h.
 *
 * A block takes one item of the work list for the query heads of one key head. Its second warpgroup
 * copies pages into a ring, and its first multiplies them: each warp scores 16 of a page's keys,
 * and then, having seen all the scores, adds up a quarter of the values' columns. Turn t scores
 * page t and adds page t - 1, so one barrier a turn serves both. */
#include "backends/cuda/attention/decode_prologue.cuh"
#include "backends/cuda/attention/softmax.cuh"

/* The two warpgroups reach it in different places. */
DEVICE void sync_turn() {
    asm volatile("bar.sync 1, %0;" ::"n"(2 * WARPGROUP) : "memory");
}

/* A stage holds a turn's keys and then its values. */
template <int SIZE>
struct Stages {
    static constexpr int TILE_BYTES = KEYS * SIZE * 2;
    uint32_t first;
    int count, index = 0;

    DEVICE uint32_t keys() const {
        return first + index * 2 * TILE_BYTES;
    }

    DEVICE uint32_t values() const {
        return keys() + TILE_BYTES;
    }

    DEVICE void advance() {
        index = index + 1 == count ? 0 : index + 1;
    }
};

template <int SIZE, bool CODES>
struct Copier {
    static constexpr int EARLY_PAGES = 2; /* brought into L2 before the wait */
    using Tiles = PageCopier<SIZE, CODES, WARPGROUP, true>;

    const Task &task;
    const Prologue<SIZE, CODES> &prologue;
    Stages<SIZE> filling;
    uint64_t lane_keys;     /* lane i has those of page i, counting from a multiple of 32 */
    uint64_t last_keys = 0; /* of the latest page */
    int next = 0;
    Head<Shared<SIZE>::QUADS> own_entry;

    DEVICE Tiles tiles() const {
        return {task.args, task.all.key_pitch, threadIdx.x % WARPGROUP};
    }

    DEVICE bool keeps_own_entry() const {
        return !CODES && task.writes_own_entry();
    }

    DEVICE void find_pages(int first) {
        int page = first + lane_index();
        lane_keys = page < task.pages() ? find_key(task.args, task.table(),
                                                   (task.first_page() + page) * KEYS, task.key_head)
                                        : 0;
    }

    /* Brings the lane's page into L2. */
    DEVICE void prefetch(int page) const {
        int keys = min(task.item.last_key - (task.first_page() + page) * KEYS + 1, KEYS);
        int bytes = (keys + PLN_CODE_ROWS - 1) / PLN_CODE_ROWS * PLN_CODE_ROWS * task.all.key_pitch;
        if (lane_keys && warp_index() < VALUE_WARP)
            prefetch_bytes(lane_keys + warp_index() % 2 * value_distance(task.args.pages), bytes);
    }

    DEVICE void start_next_turn() {
        int page_start = (task.first_page() + next) * KEYS;
        KeyRange range = {task.item.first_key, task.item.last_key - keeps_own_entry()};
        if (next <= task.pages()) {
            if (next % WARP == 0 && next)
                find_pages(next);
            /* Codes pass through registers, so only L2 can take them far ahead. */
            if (CODES && lane_index() == next % WARP + EARLY_PAGES)
                prefetch(next + EARLY_PAGES);
            uint64_t keys = __shfl_sync(ALL_LANES, lane_keys, next % WARP);
            if (next < task.pages())
                tiles().copy(filling.keys(), keys, page_start, range);
            tiles().copy(filling.values(),
                         last_keys ? last_keys + value_distance(task.args.pages) : 0,
                         page_start - KEYS, range);
            last_keys = next < task.pages() ? keys : last_keys;
        }
        end_copy_group();
        next++, filling.advance();
    }

    /* By the thread whose copy left zeros there. */
    DEVICE void insert_own_entry(uint32_t tile, const uint16_t *entry) const {
        int row = task.item.position % KEYS, chunk = tiles().chunk();
        if (row % Tiles::ROWS_AT_ONCE == tiles().row(0))
            store_shared(tile + swizzled_offset(KEYS, row, chunk),
                         reinterpret_cast<const uint4 *>(entry)[chunk]);
    }

    DEVICE void look_ahead() {
        find_pages(0);
        if (lane_index() < EARLY_PAGES)
            prefetch(lane_index());
    }

    /* The first copies are under way while the row's own entry is prepared. */
    DEVICE void start() {
        bool has_entry = keeps_own_entry() && warp_index() >= VALUE_WARP;
        wait_for_inputs();
        Head<Shared<SIZE>::QUADS> entry = {};
        if (has_entry)
            entry = prologue.load_entry(warp_index() == KEY_WARP, task.item.row);
#pragma unroll 1
        while (next < filling.count - 1)
            start_next_turn();
        sync_turn(); /* for the turns of RoPE */
        if (!has_entry)
            return;
        prologue.prepare_entry(warp_index() == KEY_WARP, prologue.weights, prologue.shared.turns,
                               entry);
        prologue.store_halves(prologue.shared.own_entry[warp_index() == VALUE_WARP], entry);
        own_entry = entry;
    }

    /* This waits until the last page has been found. */
    DEVICE void store_own_entry() const {
        if (keeps_own_entry() && warp_index() >= VALUE_WARP && last_keys)
            prologue.store_entry(warp_index() == KEY_WARP,
                                 last_keys +
                                     slot_offset(task.args.pages, task.item.position % KEYS),
                                 task.item.position, own_entry);
    }

    DEVICE void run() {
        Stages<SIZE> landing = filling;
        start();
        sync_turn();
#pragma unroll 1
        for (int turn = 0; turn <= task.pages(); turn++, landing.advance()) {
            if (filling.count == 1)
                start_next_turn();
            filling.count == PLN_ATTEND_MOST_STAGES ? wait_for_copies<1>() : wait_for_copies<0>();
            if (keeps_own_entry() && turn + 1 >= task.pages())
                insert_own_entry(turn == task.pages() ? landing.values() : landing.keys(),
                                 prologue.shared.own_entry[turn == task.pages()]);
            sync_turn();
            filling.count == 1 ? sync_turn() : start_next_turn();
        }
        store_own_entry();
        sync_turn();
    }
};

/* A query is a fragment's row, so the products are prefill attention's with half their rows zeros.
 */
template <pln_dtype DTYPE, int SIZE>
struct Multiplier {
    static constexpr int STEPS = SIZE / 16, FRAGMENTS = SIZE / 4 / 8;

    const Task &task;
    Shared<SIZE> &shared;
    uint32_t q[STEPS][2];
    float sums[FRAGMENTS][4] = {}, folded[FRAGMENTS][2] = {};
    Softmax softmax, whole;

    DEVICE void load_queries() {
        auto *pairs =
            reinterpret_cast<const uint32_t *>(shared.q[fragment_row()]) + fragment_pair();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            q[step][0] = pairs[8 * step], q[step][1] = pairs[8 * step + 4];
    }

    DEVICE void score(uint32_t keys, float (&scores)[2][4]) const {
        int lane = lane_index(), row = 16 * warp_index() + lane / 16 * 8 + lane % 8;
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            uint32_t b[4];
            load_matrices(b, keys + swizzled_offset(KEYS, row, 2 * step + lane / 8 % 2));
            multiply_add<DTYPE>(scores[0], {q[step][0], 0, q[step][1], 0}, b[0], b[1]);
            multiply_add<DTYPE>(scores[1], {q[step][0], 0, q[step][1], 0}, b[2], b[3]);
        }
    }

    /* Publishes the warp's scores, capped and masked, and the highest of them. */
    DEVICE void save_scores(int page_start, float (&scores)[2][4], float *saved) const {
        auto each = [&](auto visit) {
            visit(scores[0][0]), visit(scores[0][1]), visit(scores[1][0]), visit(scores[1][1]);
        };
        if (task.args.soft_cap > 0.0f)
            cap_scores(task.args, each);
#pragma unroll
        for (int n = 0; n < 2; n++) {
            int key = 16 * warp_index() + 8 * n + 2 * fragment_pair();
#pragma unroll
            for (int i = 0; i < 2; i++)
                scores[n][i] = task.keys().has(page_start + key + i) ? scores[n][i] : -INFINITY;
            *reinterpret_cast<float2 *>(saved + key) = {scores[n][0], scores[n][1]};
        }
        float highest = highest_score(each);
        if (fragment_pair() == 0)
            saved[KEYS + warp_index()] = highest;
    }

    DEVICE void weigh(const float *saved, float2 (&weights)[KEYS / 8]) {
        float4 highest = *reinterpret_cast<const float4 *>(saved + KEYS);
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            weights[i] = reinterpret_cast<const float2 *>(saved)[4 * i + fragment_pair()];
        float kept = softmax.weigh(task.args,
                                   fmaxf(fmaxf(highest.x, highest.y), fmaxf(highest.z, highest.w)),
                                   [&](auto visit) {
#pragma unroll
                                       for (float2 &pair : weights)
                                           visit(pair.x), visit(pair.y);
                                   });
#pragma unroll
        for (auto &sum : sums)
            sum[0] *= kept, sum[1] *= kept;
    }

    DEVICE void add_values(uint32_t values, const float2 (&weights)[KEYS / 8]) {
        int lane = lane_index();
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
            float2 low = weights[2 * step], high = weights[2 * step + 1];
            uint32_t a[4] = {pack_pair(DTYPE, low.x, low.y), 0, pack_pair(DTYPE, high.x, high.y),
                             0},
                     b[4];
#pragma unroll
            for (int n = 0; n < FRAGMENTS; n += 2) {
                int chunk = FRAGMENTS * warp_index() + n + lane / 16;
                load_matrices_transposed(b, values + swizzled_offset(KEYS, lane % 16, chunk) +
                                                step * 16 * 128);
                multiply_add<DTYPE>(sums[n], a, b[0], b[1]);
                multiply_add<DTYPE>(sums[n + 1], a, b[2], b[3]);
            }
        }
    }

    DEVICE void fold_segment() {
        softmax.end_segment();
        Fold fold(whole, softmax);
#pragma unroll
        for (int i = 0; i < 2 * FRAGMENTS; i++) {
            folded[i / 2][i % 2] = fold(folded[i / 2][i % 2], sums[i / 2][i % 2]);
            sums[i / 2][i % 2] = 0.0f;
        }
        softmax = {};
    }

    /* The first turn adds a page that is all masked, and the last scores one that nothing reads:
     * without a branch, the two halves of a turn hide each other's latency. */
    DEVICE void take_turn(const Stages<SIZE> &stages, int turn) {
        float2 weights[KEYS / 8];
        float scores[2][4] = {};
        weigh(shared.scores[1 - turn % 2][fragment_row()], weights);
        score(stages.keys(), scores);
        add_values(stages.values(), weights);
        save_scores((task.first_page() + turn) * KEYS, scores,
                    shared.scores[turn % 2][fragment_row()]);
    }

    DEVICE void run(Stages<SIZE> stages) {
        sync_turn();
        load_queries();
        float none[2][4] = {};
        save_scores((task.first_page() - 1) * KEYS, none, shared.scores[1][fragment_row()]);
        int window = task.args.window,
            segment_end = pln_segment_end(task.item.first_key, window, PLN_FIRST_SEGMENT_SHIFT);
#pragma unroll 1
        for (int turn = 0; turn <= task.pages(); turn++, stages.advance()) {
            sync_turn();
            take_turn(stages, turn);
            if (stages.count == 1)
                sync_turn();
            int last_added = (task.first_page() + turn - 1) * KEYS + (KEYS - 1);
            if (last_added == segment_end || turn == task.pages())
                fold_segment(),
                    segment_end = pln_segment_end(last_added + 1, window, PLN_FIRST_SEGMENT_SHIFT);
        }
        sync_turn(); /* the results take the scores' place */
        auto *results =
            reinterpret_cast<float2 *>(&shared.results[fragment_row()][SIZE / 4 * warp_index()]);
#pragma unroll
        for (int n = 0; n < FRAGMENTS; n++)
            results[4 * n + fragment_pair()] = {folded[n][0], folded[n][1]};
        if (warp_index() == 0 && fragment_pair() == 0)
            shared.softmaxes[fragment_row()] = {whole.peak, whole.total};
    }
};

/* One head's result before it is normalised, held by a warp. */
template <int QUADS>
struct Result {
    Head<QUADS> sums;
    Softmax softmax;

    static DEVICE float *partial_of(const Task &task, int partial) {
        int64_t head = int64_t{task.item.first_partial + partial} * task.args.q.heads +
                       task.first_head + warp_index();
        return task.all.partials + head * (task.args.head_size + PLN_PARTIAL_EXTRA);
    }

    DEVICE void load(const float *columns, const void *peak_and_total, int size) {
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            float4 x = head_column(i) < size
                           ? *reinterpret_cast<const float4 *>(columns + head_column(i))
                           : float4{};
            sums.quads[i] = {{x.x, x.y, x.z, x.w}};
        }
        float2 pair = *static_cast<const float2 *>(peak_and_total);
        softmax = {pair.x, pair.y};
    }

    DEVICE void save_partial(const Task &task) const {
        float *saved = partial_of(task, task.item.partial);
        store_head({reinterpret_cast<uint64_t>(saved), PLN_F32}, 0, task.args.head_size, sums);
        if (lane_index() == 0)
            *reinterpret_cast<float2 *>(saved + task.args.head_size) = {softmax.peak,
                                                                        softmax.total};
    }

    DEVICE void fold_partials(const Task &task) {
        constexpr int AT_ONCE = 8 / QUADS;
        int size = task.args.head_size, count = task.item.partials;
        *this = {};
#pragma unroll 1
        for (int first = 0; first < count; first += AT_ONCE) {
            Result segments[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const float *saved = partial_of(task, min(first + i, count - 1));
                segments[i].load(saved, saved + size, size);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE && first + i < count; i++) {
                Fold fold(softmax, segments[i].softmax);
#pragma unroll
                for (int c = 0; c < 4 * QUADS; c++) {
                    float &sum = sums.quads[c / 4].at[c % 4];
                    sum = fold(sum, segments[i].sums.quads[c / 4].at[c % 4]);
                }
            }
        }
    }

    template <bool CODES>
    DEVICE void store(const Task &task) {
        float inverse = softmax.inverse(task.args, task.first_head + warp_index());
#pragma unroll
        for (int c = 0; c < 4 * QUADS; c++)
            sums.quads[c / 4].at[c % 4] = normalised(sums.quads[c / 4].at[c % 4], inverse);
        if constexpr (CODES)
            turn_for_codes(task.args.head_size, sums);
#pragma unroll
        for (Quad &quad : sums.quads)
            apply_op(PLN_OP_CAST, quad.at, quad.at, 0.0f, task.args.attention_dtype);
        store_head(task.args.output, task.head_index(warp_index()), task.args.head_size, sums);
    }
};

/* Leaves the item's results in shared memory. */
template <pln_dtype DTYPE, int SIZE, bool CODES>
DEVICE void attend_to_keys(const Task &task, Shared<SIZE> &shared) {
    extern __shared__ __align__(128) uint8_t ring[];
    Stages<SIZE> stages = {shared_address(ring), task.all.stages};
    Prologue<SIZE, CODES> prologue = {task, shared};
    prologue.load_weights();
    Copier<SIZE, CODES> copier = {task, prologue, stages};
    bool is_copier = uniform_warp_index() >= WARPGROUP / WARP;
    if (is_copier)
        copier.look_ahead();
    else
        find_row_turns(task.args, task.item.row, shared.turns, WARPGROUP);
    prologue.write_entries_to_read_back(reinterpret_cast<Turn *>(ring));
    if (is_copier) {
        copier.run();
    } else {
        wait_for_inputs();
        auto first_query = prologue.load_query(warp_index());
        sync_turn();
        prologue.prepare_queries(first_query);
        Multiplier<DTYPE, SIZE>{task, shared}.run(stages);
    }
    __syncthreads();
}

/* Of a split row's blocks, the last to end folds their results. */
template <pln_dtype DTYPE, int SIZE, bool CODES>
DEVICE void attend_to_item(const Task &task) {
    __shared__ Shared<SIZE> shared;
    Result<Shared<SIZE>::QUADS> result = {};
    bool has_head = warp_index() < task.head_count;
    if (task.args.sinks && threadIdx.x == 0)
        prefetch_line(reinterpret_cast<uint64_t>(task.args.sinks + task.first_head));
    if (task.item.sequence < 0) {
        wait_for_inputs();
    } else {
        attend_to_keys<DTYPE, SIZE, CODES>(task, shared);
        result.load(shared.results[warp_index()], &shared.softmaxes[warp_index()],
                    task.args.head_size);
    }
    if (task.item.partials) {
        if (has_head)
            result.save_partial(task);
        uint32_t *counter = task.all.counters + task.item.split_row * gridDim.x + task.head_set;
        if (!is_last_to_arrive(counter, task.item.partials))
            return;
        if (has_head)
            result.fold_partials(task);
    }
    if (has_head)
        result.template store<CODES>(task);
}

/* The list is complete before this kernel can start, so it is read ahead of the wait. */
template <pln_dtype DTYPE, int SIZE, bool CODES = false>
DEVICE void attend(const Arguments &all) {
    let_next_kernel_start();
#pragma unroll 1
    for (int index = blockIdx.y;; index += gridDim.y) {
        /* Both are read at once, though the item may be none. */
        pln_cuda_attention_item item =
            all.list->items[min(index, PLN_LIST_ROWS + PLN_LIST_PARTIALS - 1)];
        int count = all.list->count;
        asm volatile(""
                     : "+r"(item.row), "+r"(item.sequence), "+r"(item.first_key),
                       "+r"(item.last_key));
        if (index < count)
            attend_to_item<DTYPE, SIZE, CODES>(Task(all, item, blockIdx.x));
        if (index + gridDim.y >= count)
            break;
    }
    if (blockIdx.y == 0)
        wait_for_inputs();
}

/* At short lengths the kernel's time is that of its instructions, one after another. */
template <int SIZE>
DEVICE Arguments with_usual_constants(Arguments all) {
    all.heads = with_usual_constants<SIZE>(all.heads);
    all.heads.attention_dtype = PLN_F32, all.heads.soft_cap = 0.0f, all.key_pitch = 2 * SIZE;
    return all;
}

/* 112 registers are what a GEMV's block leaves, so the two can overlap. */
#define ATTEND_KERNEL(NAME, DTYPE, SIZE, CODES)                                                    \
    KERNEL __maxnreg__(SIZE > 128 ? 255 : 112) NAME(ARGUMENTS Arguments all) {                     \
        attend<DTYPE, SIZE, CODES>(all);                                                           \
    }
#define USUAL_KERNEL(NAME, SIZE)                                                                   \
    KERNEL __maxnreg__(SIZE > 128 ? 128 : 112) NAME(ARGUMENTS Arguments all) {                     \
        attend<PLN_F16, SIZE>(with_usual_constants<SIZE>(all));                                    \
    }

USUAL_KERNEL(attend_usual_128, 128)
USUAL_KERNEL(attend_usual_64, 64)
USUAL_KERNEL(attend_usual_256, 256)
ATTEND_KERNEL(attend_f16_128, PLN_F16, 128, false)
ATTEND_KERNEL(attend_f16_256, PLN_F16, 256, false)
ATTEND_KERNEL(attend_bf16_128, PLN_BF16, 128, false)
ATTEND_KERNEL(attend_bf16_256, PLN_BF16, 256, false)
ATTEND_KERNEL(attend_codes_128, PLN_BF16, 128, true)
ATTEND_KERNEL(attend_codes_256, PLN_BF16, 256, true)
