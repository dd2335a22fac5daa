/* Attention for a pass of one row, with its heads' norms and RoPE and its cache write, in the order
 * of order.h.
 *
 * With so little to do, what counts is the time from the end of the kernel before. So the pages
 * are in shared memory by then, all of a round's keys are scored at once, and the sizes and dtypes
 * are constants. A block, or a cluster, takes up to eight query heads through the segments that
 * fall to it. A query is a fragment's row, and the other eight rows are zeros. */
#include "backends/cuda/attention/lone_result.cuh"
#include "backends/cuda/attention/lone_task.cuh"
#include "backends/cuda/device/ring.cuh"

DEVICE uint32_t address_in_block(const void *own, int rank) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(own)), "r"(rank));
    return address;
}

template <typename S>
struct Attention {
    /* The warps that add up values, and the sets of 16 columns that each has. */
    static constexpr int ADDERS = S::IS_WIDE ? 8 : 4, PARTS = S::OWN_COLUMNS / 16 / ADDERS;

    const Task<S> &task;
    Shared<S> &shared;
    float sums[PARTS][4] = {};
    Softmax softmax;

    DEVICE bool has_head() const {
        return fragment_row() < task.head_count;
    }

    /* Rounds use a cluster's two sets of scores in turn, as a block may be a round ahead. */
    DEVICE float *scores_of(int turn) const {
        return shared.scores[S::BLOCKS > 1 ? turn % 2 : 0][fragment_row()] + 2 * fragment_pair();
    }

    DEVICE void publish(int turn, int key, float first, float second) const {
        if (S::BLOCKS == 1)
            *reinterpret_cast<float2 *>(scores_of(turn) + key) = {first, second};
#pragma unroll
        for (int rank = 0; S::BLOCKS > 1 && rank < S::BLOCKS && has_head(); rank++)
            asm volatile(
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 "
                "[%0], {%1, %2}, [%3];" ::"r"(address_in_block(scores_of(turn) + key, rank)),
                "f"(first), "f"(second), "r"(address_in_block(&shared.scored[turn % 2], rank))
                : "memory");
    }

    /* A warp takes eight keys of each page. Latent values follow the keys as their queries follow
     * the others, so all are one product. */
    DEVICE void score(const Round &round, int turn) const {
        int lane = lane_index(), key = 8 * warp_index();
        uint32_t query = shared_address(&shared.queries[lane % 8][lane / 8 * 8]);
        constexpr int PAGES = S::OWN_KEYS / KEYS;
        float scores[PAGES][4] = {};
#pragma unroll
        for (int chunk = 0; chunk < S::DEPTH / 8; chunk += 4) {
            uint32_t a[4], b[4];
            uint32_t keys = task.keys() + chunk / 8 * S::OWN_KEYS * 128 +
                            swizzled_offset(0, key + lane % 8, chunk % 8 + lane / 8);
            load_matrices(a, query + 16 * chunk);
#pragma unroll
            for (int i = 0; i < PAGES; i++) {
                load_matrices(b, keys + i * KEYS * 128);
                multiply_add<PLN_F16>(scores[i], {a[0], 0, a[1], 0}, b[0], b[1]);
                multiply_add<PLN_F16>(scores[i], {a[2], 0, a[3], 0}, b[2], b[3]);
            }
        }
#pragma unroll
        for (int i = 0; i < PAGES; i++) {
            int first = task.rank * S::OWN_KEYS + i * KEYS + key;
            int position = round.page * KEYS + first + 2 * fragment_pair();
            publish(turn, first, round.range.has(position) ? scores[i][0] : -INFINITY,
                    round.range.has(position + 1) ? scores[i][1] : -INFINITY);
        }
    }

    DEVICE void add_page(const float *scores, uint32_t values) {
        float2 weights[KEYS / 8];
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            weights[i] = *reinterpret_cast<const float2 *>(scores + 8 * i);
        auto each = [&](auto visit) {
#pragma unroll
            for (float2 &pair : weights)
                visit(pair.x), visit(pair.y);
        };
        float kept = softmax.weigh(task.args, highest_score(each), each);
        uint32_t a[KEYS / 8];
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            a[i] = pack_pair(PLN_F16, weights[i].x, weights[i].y);
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            float(&x)[4] = sums[part];
            float low[4] = {x[0] * kept, x[1] * kept}, high[4] = {x[2] * kept, x[3] * kept};
            int chunk = 2 * (warp_index() * PARTS + part) + lane_index() / 16;
#pragma unroll
            for (int step = 0; step < KEYS / 16; step++) {
                uint32_t b[4];
                load_matrices_transposed(b, values + step * 16 * 128 +
                                                swizzled_offset(KEYS, lane_index() % 16, chunk));
                multiply_add<PLN_F16>(low, {a[2 * step], 0, a[2 * step + 1], 0}, b[0], b[1]);
                multiply_add<PLN_F16>(high, {a[2 * step], 0, a[2 * step + 1], 0}, b[2], b[3]);
            }
            x[0] = low[0], x[1] = low[1], x[2] = high[0], x[3] = high[1];
        }
    }

    DEVICE void add_values(int turn) {
        if (S::BLOCKS > 1)
            wait_for_phase(&shared.scored[turn % 2], turn / 2 % 2);
#pragma unroll
        for (int page = 0; page < S::PAGES; page++)
            add_page(scores_of(turn) + page * KEYS, task.values() + page * KEYS * 128);
    }

    /* `part` counts a head's columns by sixteens. */
    DEVICE pln_cuda_lone_mailbox *mailbox(int segment, int part) const {
        return task.all.mailboxes + segment * mailbox_pitch() + task.set * (S::VALUE_SIZE / 16) +
               part;
    }

    static DEVICE int mailbox_pitch() {
        return gridDim.x * (S::OWN_COLUMNS / 16);
    }

    /* Folds the first `count` segments' results, and then `last`. */
    DEVICE void finish(int part, int count, const LoneResult &last) const {
        LoneResult whole;
        whole.collect(mailbox(0, part), mailbox_pitch(), count,
                      ALL_LANES >> (WARP - 4 * task.head_count));
        whole.fold_in(last);
        whole.store_output(task.args, task.first_head + fragment_row(), 16 * part);
#pragma unroll 1
        for (int segment = 0; segment < count; segment++)
            LoneResult::empty().post(mailbox(segment, part));
    }

    template <bool FOLDS>
    DEVICE void end_segment(int segment) {
        softmax.end_segment();
#pragma unroll
        for (int i = 0; i < PARTS; i++) {
            LoneResult result = {{sums[i][0], sums[i][1], sums[i][2], sums[i][3]}, softmax};
            int part = (task.rank * ADDERS + warp_index()) * PARTS + i;
            if (has_head() && S::IS_WIDE)
                result.save(task.all, task.first_head + fragment_row(), segment, 16 * part);
            else if (has_head() && FOLDS)
                finish(part, segment, result);
            else if (has_head())
                result.unlike_empty().post(mailbox(segment, part));
            sums[i][0] = sums[i][1] = sums[i][2] = sums[i][3] = 0.0f;
        }
        softmax = {};
    }

    /* No block may be sent scores before it has started and made its barriers. */
    DEVICE void meet() const {
        if (S::BLOCKS > 1 && threadIdx.x < 2) {
            init_barrier(&shared.scored[threadIdx.x], 1);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        __syncthreads();
        if (S::BLOCKS > 1)
            asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    }

    DEVICE void expect_scores(int turn) const {
        expect_bytes(&shared.scored[turn % 2], task.head_count * S::PAGES * KEYS * sizeof(float));
        arrive(&shared.scored[turn % 2]);
    }

    DEVICE void start(Round &round, bool has_last_segment) const {
        task.find_pages(round);
        if (!task.all.is_past_steady) {
            task.prefetch(round);
            wait_for_inputs();
        }
        task.start_key_copies(round);
        task.start_value_copies(round);
        if (task.args.sinks && threadIdx.x == 0)
            prefetch_line(reinterpret_cast<uint64_t>(task.args.sinks + task.first_head));
        find_row_turns(task.args, 0, shared.turns);
        meet();
        task.prepare_heads(has_last_segment && task.own_position() >= 0);
        task.place_own_key(round);
        task.place_own_value(round);
        wait_for_all_copies();
    }

    /* Afterwards the round's values are there, and its keys' place is free. */
    DEVICE void score_round(const Round &round, int turn) const {
        wait_for_copies<S::IS_LATENT ? 0 : 1>();
        __syncthreads();
        score(round, turn);
        if (S::BLOCKS > 1 && threadIdx.x == KEY_WARP * WARP)
            expect_scores(turn);
        wait_for_copies<0>();
        __syncthreads();
    }

    /* The next round's keys are copied while this one's values are added, and its values while
     * its keys are scored. */
    DEVICE Round take_round(const Round &round, int turn, int splits) {
        bool ends = task.ends_segment(round);
        Round next = ends ? task.start_of(round.segment + splits)
                          : Round{round.segment, round.range, round.page + S::PAGES};
        task.find_pages(next);
        task.prefetch(next);
        score_round(round, turn);
        task.start_key_copies(next);
        task.place_own_key(next);
        if (warp_index() < ADDERS) {
            add_values(turn);
            if (ends)
                end_segment<false>(round.segment);
        }
        __syncthreads();
        task.start_value_copies(next);
        task.place_own_value(next);
        return next;
    }

    /* The last block has the last segment, and folds them all. Wide results are too many for one
     * block, and are left to a second launch. */
    DEVICE void run() {
        int splits = min(task.all.splits, task.segments), turn = 0;
        Round round = task.start_of((task.segments + blockIdx.y) % splits);
        start(round, blockIdx.y == splits - 1);
#pragma unroll 1
        for (; !task.ends_segment(round) || round.segment + splits < task.segments; turn++)
            round = take_round(round, turn, splits);
        score_round(round, turn);
        if (warp_index() >= ADDERS)
            return;
        add_values(turn);
        if (!S::IS_WIDE && blockIdx.y == splits - 1)
            end_segment<true>(round.segment);
        else
            end_segment<false>(round.segment);
    }
};

/* A block that folds comes later in the grid than those that it waits for, so they have started. */
template <int KEY_SIZE, int VALUE_SIZE>
DEVICE void attend(Arguments all) {
    using S = Shape<KEY_SIZE, VALUE_SIZE>;
    __shared__ Shared<S> shared;
    pln_cuda_heads &args = all.heads;
    args.pages.layer.dtype = PLN_F16, args.pages.bits = 0, args.soft_cap = 0.0f, args.rows = 1;
    args.head_size = args.pages.head_size = KEY_SIZE;
    args.value_size = args.pages.value_size = VALUE_SIZE;
    let_next_kernel_start();
    if (!all.is_place_steady)
        wait_for_inputs();
    const Task<S> task = {all, args, shared};
    Attention<S> attention = {task, shared};
    if (blockIdx.y < min(all.splits, task.segments))
        attention.run();
}

/* With so few registers a block fits beside a GEMV's. */
#define LONE_KERNEL(NAME, KEY_SIZE, VALUE_SIZE, ...)                                               \
    KERNEL __maxnreg__(112) __VA_ARGS__ NAME(ARGUMENTS Arguments all) {                            \
        attend<KEY_SIZE, VALUE_SIZE>(all);                                                         \
    }

LONE_KERNEL(attend_64_64, 64, 64)
LONE_KERNEL(attend_128_128, 128, 128, __cluster_dims__(2))
LONE_KERNEL(attend_256_256, 256, 256, __cluster_dims__(4))
LONE_KERNEL(attend_512_512, PLN_LONE_WIDE, PLN_LONE_WIDE)
LONE_KERNEL(attend_64_512, PLN_LONE_LATENT_KEYS, PLN_LONE_WIDE)
