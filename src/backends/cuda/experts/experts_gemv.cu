/* Expert linears for a few rows, at the speed that the chosen weights can be read.
 *
 * Each consumer warp has one panel of one choice as its chain. A block takes a few panels, either
 * of one choice, or of all the choices that it will then combine.
 *
 * The last consumer finds out which experts those are. Where the producer can make a good guess
 * ahead of the wait, it fetches by that. After a wrong one it fetches again. */
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/linear/gemv.cuh"

struct Task {
    const pln_cuda_experts &args;
    const pln_cuda_part &part;
    int row, first_choice, first_panel; /* the choice counts within the row */
    int panels, panel_chains;

    DEVICE explicit Task(const pln_cuda_experts &all) : args(all), part(all.gemv.linear.parts[0]) {
        int k = args.routing.k;
        row = args.combines ? blockIdx.y : blockIdx.y / k;
        first_choice = args.combines ? 0 : blockIdx.y % k;
        first_panel = blockIdx.x * part.block_panels;
        panels = min(part.block_panels, part.panels - first_panel);
        panel_chains = args.combines ? k : 1 << is_gated(part);
    }

    DEVICE int chains() const {
        return panels * panel_chains;
    }

    DEVICE int first_index() const {
        return row * args.routing.k + first_choice;
    }

    DEVICE int output_row() const {
        return args.combines ? row : first_index();
    }

    DEVICE int output_column() const {
        return first_panel * PLN_PANEL_ROWS + threadIdx.x;
    }

    /* The rows of x that the block keeps in shared memory, unless a norm leaves them all there. */
    DEVICE int x_rows() const {
        return args.combines && args.x_sharing == 1 ? panel_chains : 1;
    }
};

/* What a chain multiplies, whichever expert it turns out to be. */
struct Assignment {
    int choice, panel; /* the choice counts from the block's first */
    bool is_up;

    DEVICE Assignment(const Task &task, int chain) {
        chain = min(chain, task.chains() - 1);
        int within = chain % task.panel_chains;
        choice = task.args.combines ? within : 0, is_up = !task.args.combines && within;
        panel = task.first_panel + chain / task.panel_chains;
    }
};

/* What the warps tell each other, for each chain. */
struct Chosen {
    int experts[WARP], guesses[WARP];
    alignas(16) float shares[WARP];
    alignas(8) float sums[PLN_LINEAR_WARPS * PLN_PANEL_ROWS];

    DEVICE bool was_guessed_wrong() const {
        return __any_sync(ALL_LANES, max(experts[lane_index()], 0) != guesses[lane_index()]);
    }
};

/* A barrier that some warps only arrive at, and others wait at. */
template <int NUMBER, int WARPS>
struct Signal {
    static DEVICE void give() {
        asm volatile("bar.arrive %0, %1;" ::"n"(NUMBER), "n"(WARPS * WARP) : "memory");
    }

    static DEVICE void await() {
        asm volatile("bar.sync %0, %1;" ::"n"(NUMBER), "n"(WARPS * WARP) : "memory");
    }
};
using GuessesMade = Signal<3, PLN_LINEAR_WARPS + PRODUCER_WARPS>;
using ExpertsFound = Signal<4, 1 + PRODUCER_WARPS>;

DEVICE int guess_expert(const Task &task, const Assignment &own) {
    const pln_cuda_routing &routing = task.args.routing;
    int expert = __ldcg(&routing.experts[task.first_index() + own.choice]);
    if (task.args.combines)
        prefetch_line(reinterpret_cast<uint64_t>(&routing.shares[task.first_index()]));
    return min(max(expert, 0), routing.expert_count - 1);
}

/* Lane i has chain i. */
DEVICE void produce(const Task &task, Ring ring, Chosen &chosen) {
    const pln_cuda_part &part = task.part;
    const Assignment own = {task, lane_index()};
    uint64_t panel = panel_address(part, (own.panel << is_gated(part)) + own.is_up);
    int kblocks = lane_index() < task.chains() ? part.kblocks : 0, stages = stages_of_a_round(part);
    Feeder feeder = {task.args.gemv, ring};
    bool is_guess = HAS_TMA && task.args.guesses;
    int expert = is_guess ? chosen.guesses[lane_index()] = guess_expert(task, own) : 0;
    settle(kblocks, stages);
    GuessesMade::give();
#pragma unroll 1
    for (;; is_guess = false) {
        if (!is_guess) {
            ExpertsFound::await();
            if (feeder.stage > 0 && !chosen.was_guessed_wrong())
                break;
            expert = max(chosen.experts[lane_index()], 0);
        }
        feeder.feed(part, {panel + expert_offset(part, expert), kblocks}, stages,
                    task.args.routing.rows == 1);
        if (!is_guess)
            break;
    }
    if (!HAS_TMA)
        wait_for_all_copies();
}

/* The last consumer's further job. Lane i has chain i. */
struct Finder {
    const Task &task;
    const pln_cuda_routing &routing = task.args.routing;
    int index = task.first_index() + Assignment(task, lane_index()).choice;
    float share;

    static DEVICE void tell(Chosen &chosen, int expert) {
        chosen.experts[lane_index()] = expert;
        ExpertsFound::give();
    }

    DEVICE bool routes_at_length() const {
        return routing.logits.address && !QuickRouter::can_take(routing);
    }

    DEVICE void find_quickly(Chosen &chosen) {
        share = task.args.combines ? routing.shares[index] : 0.0f;
        if (!routing.logits.address)
            tell(chosen, checked_expert(task.args, index));
        else if (!routes_at_length())
            tell(chosen, QuickRouter(routing, task.row).find(routing, task.first_choice));
    }

    /* Takes the warp's place at the barrier before the products. One block of each row routes in
     * full, for the kernels after it, and lets its other consumers start meanwhile. */
    DEVICE void meet_consumers(Chosen &chosen) const {
        bool saves = routing.logits.address && task.first_choice == 0 && task.first_panel == 0;
        bool is_idle = task.chains() < PLN_LINEAR_WARPS;
        bool leaves_early = saves && is_idle && !routes_at_length();
        if (leaves_early)
            GuessesMade::give();
        if (saves || routes_at_length()) {
            Choice choice = route_row<PLN_GEMV_ROUTED_MOST>(routing, task.row);
            if (saves)
                save_choice(routing, task.row, choice);
            if (routes_at_length())
                tell(chosen, __shfl_sync(ALL_LANES, choice.expert, task.first_choice));
        }
        if (!leaves_early)
            GuessesMade::await();
    }
};

/* The lane's two sums of the warp's chain, with their biases, and rounded. */
template <int FORMAT>
DEVICE float2 multiply(const Task &task, ChainReader &reader, const Chosen &chosen, uint32_t x,
                       const float *biases) {
    const pln_cuda_part &part = task.part;
    int expert = chosen.experts[warp_index()];
    if (HAS_TMA && task.args.guesses && chosen.was_guessed_wrong())
        reader.skip();
    float2 bias = {-0.0f, -0.0f}; /* which changes no sum */
    if (biases && expert >= 0) {
        biases += int64_t{expert} * part.columns;
        bias = {biases[0], biases[1]};
    }
    float sums[4] = {};
    with_gemv_format<FORMAT>(part, [&](auto format, const pln_cuda_weight &weight) {
        reader.multiply<decltype(format)>(weight, part.kblocks, x, sums);
    });
    float2 pair = expert < 0 ? float2{} : float2{sums[0] + bias.x, sums[2] + bias.y};
    return part.dtype == PLN_F32 ? pair
                                 : unpack_pair(part.dtype, pack_pair(part.dtype, pair.x, pair.y));
}

/* `sums` is the thread's column of the first chain of its panel. */
DEVICE void finish(const Task &task, const Chosen &chosen, const float *sums,
                   const Finisher &finisher) {
    const pln_cuda_part &part = task.part;
    float sum = 0.0f, up = 0.0f;
    if (task.args.combines) {
#pragma unroll 1
        for (int first = 0; first < task.panel_chains; first += 4) {
#pragma unroll
            for (int chain = first, i = 0; i < 4; i++, chain++) {
                if (chain < task.panel_chains)
                    sum = fmaf(chosen.shares[chain], sums[chain * PLN_PANEL_ROWS], sum);
            }
        }
    } else {
        sum = sums[0], up = sums[is_gated(part) * PLN_PANEL_ROWS];
    }
    if (finisher.traits & Finisher::IS_USUAL)
        return finisher.finish(part, sum, up);
    finish_output(part, sum, up, task.output_row(), task.output_column());
}

template <int FORMAT>
DEVICE void consume(const Task &task, Ring ring, Chosen &given) {
    Chosen &chosen = *held_in_a_register(&given);
    const pln_cuda_gemv &gemv = task.args.gemv;
    const pln_cuda_part &part = task.part;
    int warp = uniform_warp_index();
    const Assignment own(task, warp);
    int x_row = gemv.norm.op != PLN_OP_NONE ? task.row : min(own.choice, task.x_rows() - 1);
    uint8_t *x_rows = ring.memory + ring.stages * ring.stage_bytes;
    uint32_t x = shared_address(x_rows) + x_row * gemv.x_pitch + lane_index() / 8 * 16;
    const float *biases = part.biases[own.is_up];
    biases += biases ? own.panel * PLN_PANEL_ROWS + 2 * fragment_row() : 0;
    int first_sum = threadIdx.x / PLN_PANEL_ROWS * task.panel_chains * PLN_PANEL_ROWS +
                    threadIdx.x % PLN_PANEL_ROWS;
    ChainReader reader(part, ring);
    Finisher finisher(part, threadIdx.x < task.panels * PLN_PANEL_ROWS, task.output_row(),
                      task.output_column());
    Finder finder = {task};
    settle(x, first_sum, finder.index);
    asm volatile("" : "+l"(biases));
    if (task.args.routing.bias && threadIdx.x * WARP < task.args.routing.expert_count)
        prefetch_line(reinterpret_cast<uint64_t>(task.args.routing.bias + threadIdx.x * WARP));
    stage_codebook<FORMAT>(part.weight, CONSUMERS);
    stage_x(gemv, x_rows, task.args.x_sharing == 1 ? task.first_index() : task.row, task.x_rows());
    bool is_finder = warp == PLN_LINEAR_WARPS - 1;
    if (is_finder)
        finder.find_quickly(chosen);
    finisher.fetch(part);
    wait_for_all_copies();
    is_finder ? finder.meet_consumers(chosen) : GuessesMade::await();
    if (warp < task.chains()) {
        float2 pair = multiply<FORMAT>(task, reader, chosen, x, biases);
        if (fragment_pair() == 0)
            reinterpret_cast<float2 *>(chosen.sums)[threadIdx.x / 4] = pair;
    }
    if (is_finder)
        chosen.shares[lane_index()] = finder.share;
    sync_consumers();
    if (finisher.traits)
        finish(task, chosen, chosen.sums + first_sum, finisher);
}

template <int FORMAT>
DEVICE void run_gemv(const pln_cuda_experts &args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    __shared__ Chosen chosen;
    const Task task(args);
    Ring ring = {shared, &barriers, args.gemv.linear.stages, args.gemv.linear.stage_bytes};
    barriers.init(task.chains(), PRODUCER_WARPS);
    int warp = uniform_warp_index();
    if (is_producer(warp))
        produce(task, ring, chosen);
    else if (warp < PLN_LINEAR_WARPS)
        consume<FORMAT>(task, ring, chosen);
    __syncthreads(); /* until here any further warps take up registers: see pln_cuda_overlap_bytes
                      */
}

#define GEMV_KERNEL(NAME, FORMAT, ...)                                                             \
    KERNEL __maxnreg__(PLN_OVERLAP_REGISTERS) gemv##NAME(ARGUMENTS pln_cuda_experts args) {        \
        run_gemv<FORMAT>(args);                                                                    \
    }
FOR_EACH_FORMAT(GEMV_KERNEL, )
