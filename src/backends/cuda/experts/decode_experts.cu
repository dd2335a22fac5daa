/* Expert linears for a few rows, at the speed that the chosen weights can be read.
 *
 * A block has a list of jobs, each a strip of one choice: a few strips of one expert, in pairs if
 * there is a gate, or one strip of all the experts that it will combine. One warp routes, and
 * streams two jobs' records at a time through a ring of stages. Each of the eight others multiplies
 * one record of each job in a stage. Their sums are added in warp order, so a result depends only
 * on its own row and on the weight. */
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/linear/decode_prologue.cuh"
#include "backends/cuda/linear/linear_parts.cuh"
#include "backends/cuda/linear/ring.cuh"

constexpr int WARPS = PLN_EXPERTS_WARPS, THREADS = WARPS * WARP;
static_assert(THREADS == NORM_LANES, "the prologue sums a row as the norm kernels do");
static_assert(PLN_EXPERTS_JOBS == WARP, "a lane of the fetching warp looks after each job");

struct Task {
    const pln_cuda_experts &args;
    const pln_cuda_part &part;
    int row, first_choice, first_strip, jobs; /* the choice counts within the row */

    DEVICE explicit Task(const pln_cuda_experts &all) : args(all), part(all.linear.parts[0]) {
        int k = args.routing.k, unit = blockIdx.x / part.blocks;
        row = args.combines ? unit : unit / k;
        first_choice = args.combines ? 0 : unit % k;
        first_strip = blockIdx.x % part.blocks * args.block_strips;
        jobs = args.combines ? k : min(args.block_strips, part.strips - first_strip) << is_gated();
    }

    DEVICE bool is_gated() const {
        return part.gate != PLN_OP_NONE;
    }

    DEVICE bool saves_routing() const {
        return first_choice == 0 && first_strip == 0;
    }

    DEVICE int choice_of(int job) const {
        return args.combines ? job : first_choice;
    }

    DEVICE int64_t choice_index(int job) const {
        return int64_t{row} * args.routing.k + choice_of(job);
    }

    DEVICE uint64_t strip_of(int job, int expert) const {
        int strip = args.combines ? first_strip : first_strip + (job >> is_gated());
        return (is_gated() && job % 2 ? part.up_address : part.weight.address) +
               expert_offset(part, expert) + strip * part.weight.strip_bytes;
    }

    /* The rows of x that the block keeps in shared memory, unless a prologue has left them all. */
    DEVICE int x_rows() const {
        return args.combines && args.x_sharing == 1 ? jobs : 1;
    }

    DEVICE int x_row_of(int job) const {
        return args.linear.norm.op != PLN_OP_NONE ? row : min(job, x_rows() - 1);
    }
};

/* What the fetching warp tells the others, before the first stage is filled. */
struct Job {
    float share;
    bool has_expert;
};

/* The job's expert. A kernel that routes lets the next one start only when the choices are stored,
 * so the next can read them early, and bring its weights into L2 meanwhile. As nothing promises
 * that, what it reads early is only a hint. */
DEVICE int choose_expert(const Task &task, int job) {
    const pln_cuda_routing &routing = task.args.routing;
    if (!routing.logits.address) {
        let_next_kernel_start();
        unsigned hint = __ldcg(&routing.experts[task.choice_index(job)]);
        if (task.args.combines && hint < routing.expert_count && job == lane_index())
            prefetch_bytes(task.strip_of(job, hint), task.part.weight.strip_bytes);
        wait_for_inputs();
        return checked_expert(task.args, task.choice_index(job));
    }
    wait_for_inputs();
    Choice choice = route_row(routing, task.row);
    if (task.saves_routing())
        save_choice(routing, task.row, choice);
    return __shfl_sync(ALL_LANES, choice.expert, task.first_choice);
}

DEVICE void fetch(const Task &task, Ring ring, Job *jobs) {
    const pln_cuda_weight &weight = task.part.weight;
    int own = min(lane_index(), task.jobs - 1), expert = choose_expert(task, own);
    uint64_t own_strip = task.strip_of(own, max(expert, 0));
    float share = task.args.combines ? task.args.routing.shares[task.choice_index(own)] : 0.0f;
    bool is_read_once = task.args.routing.rows == 1;
    for (int job = 0; job < task.jobs; job += 2) {
        uint64_t first = __shfl_sync(ALL_LANES, own_strip, job);
        uint64_t second = __shfl_sync(ALL_LANES, own_strip, job + 1);
        for (int record = 0; record < record_count(weight); record += WARPS, ring.advance()) {
            int bytes = weight.record_bytes, records = min(record_count(weight) - record, WARPS);
            ring.wait_until_emptied();
            ring.start_copy(0, first + record * bytes, records * bytes, is_read_once);
            ring.start_copy(ring.stage_bytes / 2, second + record * bytes, records * bytes,
                            is_read_once);
            if (job == 0 && record == 0)
                jobs[lane_index()] = {share, expert >= 0};
            ring.finish_filling();
        }
    }
    if (task.args.routing.logits.address) {
        if (task.saves_routing())
            __threadfence();
        let_next_kernel_start();
    }
#if __CUDA_ARCH__ < 900
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* Copies the block's rows of x to shared memory, padded with zeros to whole records. */
DEVICE void copy_x(const Task &task, uint8_t *resident) {
    const pln_cuda_linear &linear = task.args.linear;
    int first_row = task.choice_index(0) / task.args.x_sharing;
    int runs = (linear.resident_pitch - PLN_ROW_PADDING) / 16;
    wait_for_inputs();
#pragma unroll 1
    for (int i = threadIdx.x; i < task.x_rows() * runs; i += THREADS)
        start_x_copy(linear, resident + i / runs * linear.resident_pitch + i % runs * 16,
                     first_row + i / runs, i % runs * 8);
    end_copy_group();
    wait_for_copies<0>();
    sync_lanes();
}

/* With one row of x, the product's eight columns are free to keep a record's steps of 16 apart:
 * column s gets x at step s, and zeros at the others. So a lane scales the sums of two steps only,
 * for its two rows of the strip, and adds them to `sums`. */
template <typename F>
DEVICE void multiply_record(const pln_cuda_weight &weight, const uint8_t *record, const uint8_t *x,
                            float (&sums)[2]) {
    constexpr int STEPS = F::RECORD_TILES * TILE_STEPS;
    const uint32_t *own = reinterpret_cast<const uint32_t *>(x) + fragment_row() % STEPS * 8;
    uint32_t b0 = own[fragment_pair()], b1 = own[fragment_pair() + 4];
    float products[4] = {}, x_sums[4] = {};
#pragma unroll
    for (int index = 0; index < F::RECORD_TILES; index++) {
        Tile<F> tile;
        tile.load(weight, record, index);
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step++) {
            uint32_t a[4];
            bool is_own = fragment_row() == index * TILE_STEPS + step;
            tile.fragment(weight, step, a);
            multiply_add<PLN_BF16>(products, a, is_own ? b0 : 0, is_own ? b1 : 0);
        }
    }
    if constexpr (F::IS_DENSE) {
        sums[0] += products[0] + products[1], sums[1] += products[2] + products[3];
    } else {
        multiply_add<PLN_BF16>(x_sums, {BF16_ONES, BF16_ONES, BF16_ONES, BF16_ONES}, b0, b1);
        float excess = F::EXCESS + weight.zero_point;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            Scales<Format<F::CODE, F::BITS, 1>> scales;
            scales.load_from_step(weight, record,
                                  2 * fragment_pair() + (weight.group_shift ? 0 : i));
            float2 scale = scales.scale[0], bias = scales.bias[0];
            sums[0] = fmaf(scale.x, fmaf(-excess, x_sums[i], products[i]), sums[0]);
            sums[1] = fmaf(scale.y, fmaf(-excess, x_sums[i], products[2 + i]), sums[1]);
            if (weight.has_bias)
                sums[0] = fmaf(bias.x, x_sums[i], sums[0]),
                sums[1] = fmaf(bias.y, x_sums[i], sums[1]);
        }
    }
}

using Partials = float[WARPS][PLN_STRIP_ROWS]; /* of one job */

template <typename F>
DEVICE void multiply_jobs(const Task &task, const pln_cuda_weight &weight, Ring ring,
                          const uint8_t *resident, Partials *partials) {
    constexpr int X_BYTES = 2 * F::RECORD_TILES * PLN_TILE_COLUMNS;
    int pitch = task.args.linear.resident_pitch;
#pragma unroll 1
    for (int job = 0; job < task.jobs; job += 2) {
        float sums[2][2] = {};
#pragma unroll 1
        for (int first = 0; first < record_count(weight); first += WARPS, ring.advance()) {
            int record = first + warp_index();
            ring.wait_until_filled();
            if (record < record_count(weight)) {
#pragma unroll
                for (int i = 0; i < 2; i++)
                    multiply_record<F>(weight,
                                       ring.stage() + i * (ring.stage_bytes / 2) +
                                           warp_index() * weight.record_bytes,
                                       resident + task.x_row_of(job + i) * pitch + record * X_BYTES,
                                       sums[i]);
            }
            arrive(ring.emptied());
        }
        /* Each of a fragment row's four lanes ends with one of the four sums. */
        bool is_second = fragment_pair() / 2, is_odd = fragment_pair() % 2;
        float kept[2];
#pragma unroll
        for (int i = 0; i < 2; i++)
            kept[i] = (is_second ? sums[1][i] : sums[0][i]) +
                      __shfl_xor_sync(ALL_LANES, is_second ? sums[0][i] : sums[1][i], 2);
        partials[job + is_second][warp_index()][2 * fragment_row() + is_odd] =
            (is_odd ? kept[1] : kept[0]) +
            __shfl_xor_sync(ALL_LANES, is_odd ? kept[0] : kept[1], 1);
    }
}

/* A thread's output, with what it can fetch before the sums are ready. */
struct Output {
    bool exists;
    int64_t row;
    int column;
    float addend = -0.0f; /* which changes no sum, not even the sign of a zero */

    DEVICE explicit Output(const Task &task) {
        const pln_cuda_part &part = task.part;
        int strips = task.args.combines ? 1 : task.jobs >> task.is_gated();
        exists = threadIdx.x < strips * PLN_STRIP_ROWS;
        row = task.args.combines ? task.row : task.choice_index(0);
        column = task.first_strip * PLN_STRIP_ROWS + threadIdx.x;
        if (exists && part.has_addend)
            addend = load({addend_at(part, row, column, element_bytes(part.dtype)), part.dtype}, 0);
    }

    DEVICE void finish(const Task &task, const Job *jobs, const Partials *partials) const {
        const pln_cuda_part &part = task.part;
        auto sum_of = [&](int job) {
            float sum = 0.0f;
#pragma unroll
            for (int warp = 0; warp < WARPS; warp++)
                sum += partials[job][warp][threadIdx.x % PLN_STRIP_ROWS];
            return jobs[job].has_expert ? sum : 0.0f;
        };
        float sum = 0.0f, up = 0.0f;
        if (task.args.combines) {
#pragma unroll 4
            for (int job = 0; job < task.jobs; job++)
                sum = fmaf(jobs[job].share, round_to(part.dtype, sum_of(job)), sum);
        } else {
            int job = threadIdx.x / PLN_STRIP_ROWS << task.is_gated();
            sum = sum_of(job), up = sum_of(job + task.is_gated());
        }
        if (!part.is_common)
            return finish_output(part, sum, up, row, column);
        if (task.is_gated())
            sum = silu(sum) * up;
        store(part.output, row * part.columns + column, round_to(part.dtype, sum) + addend);
    }
};

/* Any warps after the fetching one only take up room: see pln_cuda_half_shared. */
KERNEL __maxnreg__(96) decode_experts(ARGUMENTS pln_cuda_experts args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    __shared__ Job jobs[PLN_EXPERTS_JOBS];
    __shared__ float norm_partials[WARPS];
    const pln_cuda_linear &linear = args.linear;
    const Task task(args);
    Ring ring = {shared, &barriers, linear.stages, linear.stage_bytes};
    barriers.init(WARPS);
    if (warp_index() == WARPS)
        fetch(task, ring, jobs);
    if (warp_index() >= WARPS)
        return;

    Partials *partials = reinterpret_cast<Partials *>(shared + linear.stages * linear.stage_bytes);
    uint8_t *resident = reinterpret_cast<uint8_t *>(partials + (task.jobs + 1) / 2 * 2);
    if (linear.norm.op != PLN_OP_NONE)
        Prologue{linear, resident, norm_partials}.run();
    else
        copy_x(task, resident);
    const Output output(task);
    with_format(task.part.format, task.part.weight,
                [&](auto format, const pln_cuda_weight &weight) {
                    multiply_jobs<decltype(format)>(task, weight, ring, resident, partials);
                });
    sync_lanes();
    if (output.exists)
        output.finish(task, jobs, partials);
}
