/* The gated delta rule, row by row in f32, for a step and for a prompt alike.
 *
 * The columns of a head's state do not meet, so a block takes 32 of them and holds them in
 * registers for a whole run: eight lanes share two columns. Four warps do nothing but advance them.
 * The others meanwhile prepare the next batch of rows in shared memory, and store the results
 * of the last. */
#include "backends/cuda/attention/heads.cuh"
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/recurrent/slots.cuh"

using Arguments = pln_cuda_delta;

constexpr int COLUMNS = PLN_DELTA_COLUMNS, PAIR_LANES = 8, ADVANCERS = COLUMNS / 2 * PAIR_LANES;
static_assert(COLUMNS == WARP, "a helper's lane looks after one column");

/* A barrier for the whole block, which its two kinds of warp reach in different places. */
DEVICE void sync_roles() {
    asm volatile("bar.sync 1, %0;" ::"r"(blockDim.x) : "memory");
}

DEVICE Quad quad_of(float4 x) {
    return {{x.x, x.y, x.z, x.w}};
}

/* A row as the block needs it, for keys of up to 128 * QUADS elements, padded with zeros. */
template <int QUADS>
struct Row {
    float4 q[QUADS * WARP], k[QUADS * WARP];
    float v[COLUMNS];
    float decay, beta;
};

template <int QUADS_, int THREADS, int ROWS_>
struct Batch {
    static constexpr int QUADS = QUADS_, ROWS = ROWS_, HELPERS = (THREADS - ADVANCERS) / WARP;
    Row<QUADS> rows[ROWS];
    alignas(8) float results[ROWS][COLUMNS];
};

struct Task {
    const Arguments &args;
    int head, first_column;

    DEVICE int column_quads() const {
        return (args.key_size + 3) / 4;
    }

    /* The block's part of a slot's state. */
    DEVICE float4 *columns(uint64_t state) const {
        return reinterpret_cast<float4 *>(state) +
               (int64_t{head} * args.value_size + first_column) * column_quads();
    }

    /* By a warp, for its lane's column. */
    DEVICE void store_result(int row, float result) const {
        int column = first_column + lane_index();
        if (column < args.value_size)
            store(args.output, (int64_t{row} * args.v.from.heads + head) * args.value_size + column,
                  result);
    }
};

/* A warp's loads for one row. */
template <int QUADS>
struct Inputs {
    Head<QUADS> q, k;
    float v, log_decay, beta;

    DEVICE void fetch(const Task &task, int64_t row) {
        const Arguments &args = task.args;
        int heads = args.v.from.heads, key_heads = args.k.from.heads;
        int key_head = args.tiled_heads ? task.head % key_heads : task.head / (heads / key_heads);
        int column = min(task.first_column + lane_index(), args.value_size - 1);
        q = load_head<QUADS>(advanced(args.q.from.source, row * args.q.pitch), key_head,
                             args.key_size);
        k = load_head<QUADS>(advanced(args.k.from.source, row * args.k.pitch), key_head,
                             args.key_size);
        v = load(args.v.from.source, row * args.v.pitch + task.head * args.value_size + column);
        log_decay = load(args.log_decay, row * heads + task.head);
        beta = load(args.beta, row * heads + task.head);
    }

    static DEVICE void put_head(const pln_cuda_delta_heads &heads, int size, Head<QUADS> head,
                                float4 *target) {
        if (heads.from.norm.op != PLN_OP_NONE)
            normalise_head(heads.from.norm, heads.from.source.dtype, size,
                           load_head_weights<QUADS>({}, size), head);
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            float(&x)[4] = head.quads[i].at;
            apply_op(PLN_OP_SCALE, x, x, heads.scale, heads.from.source.dtype);
            target[i * WARP + lane_index()] = {x[0], x[1], x[2], x[3]};
        }
    }

    DEVICE void put(const Arguments &args, Row<QUADS> &row) const {
        put_head(args.q, args.key_size, q, row.q);
        put_head(args.k, args.key_size, k, row.k);
        row.v[lane_index()] = v;
        if (lane_index() == 0)
            row.decay = expf(log_decay), row.beta = beta;
    }
};

/* Turn n of a run prepares batch n, advances through batch n - 1, and stores batch n - 2. */
template <typename B>
DEVICE void help(const Task &task, int first, int end, B (&batches)[2]) {
    constexpr int ROWS = B::ROWS, HELPERS = B::HELPERS, OWN = ROWS / HELPERS;
    int helper = warp_index() - ADVANCERS / WARP;
#pragma unroll 1
    for (int turn = 0, start = first; start < end + 2 * ROWS; turn++, start += ROWS) {
        B &batch = batches[turn % 2];
        Inputs<B::QUADS> inputs[OWN];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (start + i * HELPERS + helper < end)
                inputs[i].fetch(task, start + i * HELPERS + helper);
        }
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            int place = i * HELPERS + helper, finished = start - 2 * ROWS + place;
            if (finished >= first && finished < end)
                task.store_result(finished, batch.results[place][lane_index()]);
            if (start + place < end)
                inputs[i].put(task.args, batch.rows[place]);
        }
        if (start < end + ROWS)
            sync_roles();
    }
}

/* A lane's share of two columns: every eighth quad. */
template <int QUADS>
struct State {
    static constexpr int HELD = QUADS * WARP / PAIR_LANES;
    Quad quads[2][HELD];

    static DEVICE int first_column() {
        return threadIdx.x / PAIR_LANES * 2;
    }

    /* Calls work(quad, its place in the slot) on those that exist. */
    template <typename Work>
    DEVICE void for_each_quad(const Task &task, int slot, Work work) {
        int column_quads = task.column_quads(), own = threadIdx.x % PAIR_LANES;
        float4 *first = task.columns(state_of(task.args.slots, slot).address) +
                        first_column() * column_quads + own;
#pragma unroll
        for (int i = 0; i < 2 * HELD; i++) {
            int column = i / HELD, quad = i % HELD * PAIR_LANES;
            if (task.first_column + first_column() + column < task.args.value_size &&
                own + quad < column_quads)
                work(quads[column][i % HELD], first[column * column_quads + quad]);
        }
    }

    static DEVICE void load_own(const float4 *head, Quad (&own)[HELD]) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            own[i] = quad_of(head[i * PAIR_LANES + threadIdx.x % PAIR_LANES]);
    }

    /* The lane's part of a column's product with a head, in two chains. */
    DEVICE float dot(int column, const Quad (&head)[HELD]) const {
        float sums[2] = {};
#pragma unroll
        for (int i = 0; i < 4 * HELD; i++)
            sums[i % 2] = fmaf(quads[column][i / 4].at[i % 4], head[i / 4].at[i % 4], sums[i % 2]);
        return sums[0] + sums[1];
    }

    /* Takes in a row, and returns the lane's parts of the two results. */
    DEVICE float2 advance(const Row<QUADS> &row) {
        Quad k[HELD], q[HELD];
        load_own(row.k, k), load_own(row.q, q);
        float recalled[2] = {dot(0, k), dot(1, k)}, decay = row.decay;
#pragma unroll
        for (int i = 0; i < 6; i++)
            recalled[i % 2] += __shfl_xor_sync(ALL_LANES, recalled[i % 2], 1 << i / 2);
#pragma unroll
        for (int column = 0; column < 2; column++) {
            float change =
                row.beta * fmaf(-decay, recalled[column], row.v[first_column() + column]);
#pragma unroll
            for (int i = 0; i < 4 * HELD; i++) {
                float &x = quads[column][i / 4].at[i % 4];
                x = fmaf(k[i / 4].at[i % 4], change, x * decay);
            }
        }
        return {dot(0, q), dot(1, q)};
    }

    /* Even lanes sum the first column's parts, and odd lanes the second's. */
    static DEVICE float sum_parts(float2 parts) {
        bool is_odd = threadIdx.x % 2;
        float sum = (is_odd ? parts.y : parts.x) +
                    __shfl_xor_sync(ALL_LANES, is_odd ? parts.x : parts.y, 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        return sum + __shfl_xor_sync(ALL_LANES, sum, 4);
    }

    /* Several rows at once, so that one's results are summed while the next waits. */
    template <int COUNT, typename B>
    DEVICE void advance_rows(B &batch, int first) {
        float2 parts[COUNT];
        float results[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            parts[i] = advance(batch.rows[first + i]);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            results[i] = sum_parts(parts[i]);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (threadIdx.x % PAIR_LANES < 2)
                batch.results[first + i][first_column() + threadIdx.x % 2] = results[i];
        }
    }
};

template <typename B>
DEVICE void advance_run(const Task &task, int slot, int first, int end, B (&batches)[2]) {
    constexpr int ROWS = B::ROWS, AT_ONCE = ROWS >= 16 ? 4 : 1;
    State<B::QUADS> state = {};
    if (task.args.slots.positions[first] != 0)
        state.for_each_quad(task, slot, [](Quad &quad, float4 saved) { quad = quad_of(saved); });
    sync_roles();
#pragma unroll 1
    for (int turn = 0, start = first; start < end; turn++, start += ROWS) {
        int count = min(end - start, ROWS), done = 0;
#pragma unroll 1
        for (; AT_ONCE > 1 && done + AT_ONCE <= count; done += AT_ONCE)
            state.template advance_rows<AT_ONCE>(batches[turn % 2], done);
#pragma unroll 1
        for (; done < count; done++)
            state.template advance_rows<1>(batches[turn % 2], done);
        sync_roles();
    }
    state.for_each_quad(task, slot, [](const Quad &x, float4 &saved) {
        saved = {x.at[0], x.at[1], x.at[2], x.at[3]};
    });
}

/* Whether a run that is this kernel's starts at the row. Each row of padding is a run. */
DEVICE bool starts_own_run(const Arguments &args, int row) {
    int before = slot_of(args.slots, row - 1), after = slot_of(args.slots, row + 1);
    int slot = slot_of(args.slots, row);
    if (row >= args.slots.rows || (slot >= 0 && slot == before))
        return false;
    return slot >= 0 && slot != after ? args.takes_steps : args.takes_prompts;
}

template <typename B>
DEVICE void take_run(const Task &task, int row, B (&batches)[2]) {
    int slot = checked_slot(task.args.slots, row);
    if (slot < 0) {
        if (warp_index() == 0)
            task.store_result(row, 0.0f);
    } else if (threadIdx.x < ADVANCERS) {
        advance_run(task, slot, row, run_end(task.args.slots, row, slot), batches);
    } else {
        help(task, row, run_end(task.args.slots, row, slot), batches);
    }
}

/* The rows are dealt out along the grid's y, and a block advances the runs that start at its own.
 */
template <typename B>
DEVICE void apply_delta_rule(const Arguments &args) {
    __shared__ B batches[2];
    int spans = (args.value_size + COLUMNS - 1) / COLUMNS;
    const Task task = {args, static_cast<int>(blockIdx.x / spans),
                       static_cast<int>(blockIdx.x % spans * COLUMNS)};
    let_next_kernel_start();
    if (uint64_t state = args.takes_steps ? likely_state(args.slots, blockIdx.y) : 0) {
        int quads = min(args.value_size - task.first_column, COLUMNS) * task.column_quads();
        if (threadIdx.x == 0)
            prefetch_bytes(reinterpret_cast<uint64_t>(task.columns(state)), quads * sizeof(float4));
    }
    wait_for_inputs();
#pragma unroll 1
    for (int first = blockIdx.y; first < args.slots.rows; first += WARP * gridDim.y) {
        unsigned starts =
            __ballot_sync(ALL_LANES, starts_own_run(args, first + lane_index() * gridDim.y));
#pragma unroll 1
        for (; starts; starts &= starts - 1)
            take_run(task, first + (__ffs(starts) - 1) * gridDim.y, batches);
    }
}

KERNEL __launch_bounds__(PLN_DELTA_PROMPT_THREADS, 1) delta_prompt(ARGUMENTS Arguments args) {
    apply_delta_rule<Batch<1, PLN_DELTA_PROMPT_THREADS, 16>>(args);
}

/* A step waits on memory, so its blocks are small enough for several to share an SM. */
KERNEL __launch_bounds__(PLN_DELTA_THREADS, 4) delta_step(ARGUMENTS Arguments args) {
    apply_delta_rule<Batch<1, PLN_DELTA_THREADS, 1>>(args);
}

KERNEL __launch_bounds__(PLN_DELTA_THREADS, 1) delta_long_keys(ARGUMENTS Arguments args) {
    apply_delta_rule<Batch<2, PLN_DELTA_THREADS, 2>>(args);
}
